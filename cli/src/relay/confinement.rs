//! What a relay can still do once it reads messages. Its helper does the rest.

use anyhow::Result;
use bulkhead_policy::Grantee;
use bulkhead_profiles::Dirs;
use bulkhead_shim::confinement::{Ability, Places, confine_thread};
use bulkhead_supervisor::create_private;

use super::{manifests, pins};

/// The process must have no other thread. It can then open only the manifests and approved definitions of its server's name and trust.
pub fn confine(grantee: &Grantee, dirs: &Dirs) -> Result<()> {
    let write = vec![manifests::folder(grantee, dirs), pins::folder(grantee, dirs)];
    for folder in &write {
        // If that fails, so will storing anything there, and the user is told then.
        let _ = create_private(folder);
    }
    confine_thread(
        &[Ability::Helper, Ability::Accept, Ability::WriteFiles],
        Some(&Places { write, ..Places::default() }),
    )
}
