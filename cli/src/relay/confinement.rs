//! What a relay can still do once it reads messages. Its helper does the rest.

use anyhow::Result;
use bulkhead_policy::ServerName;
use bulkhead_profiles::Dirs;
use bulkhead_shim::confinement::{Ability, Places, confine_thread};
use bulkhead_supervisor::create_private;

use super::{manifests, pins};

/// The process must have no other thread. It can then open only its own server's manifests and approved definitions.
pub fn confine(name: &ServerName, dirs: &Dirs) -> Result<()> {
    let write = vec![manifests::folder(name, dirs), pins::folder(name, dirs)];
    for folder in &write {
        // If that fails, so will storing anything there, and the user is told then.
        let _ = create_private(folder);
    }
    confine_thread(
        &[Ability::Helper, Ability::Accept, Ability::WriteFiles],
        Some(&Places { write, ..Places::default() }),
    )
}
