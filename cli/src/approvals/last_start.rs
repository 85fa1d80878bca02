//! Which server last went by a name. A hint gives only the name, and an approval needs the identity.

use std::path::{Path, PathBuf};

use bulkhead_policy::{Grantee, ServerName};
use bulkhead_profiles::{Dirs, Request};
use bulkhead_settings::record;
use bulkhead_supervisor::audit::{self, Step};
use bulkhead_supervisor::create_private;

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.state.join("last-starts")
}

fn path(name: &ServerName, dirs: &Dirs) -> PathBuf {
    folder(dirs).join(format!("{name}.json"))
}

/// A full disk is no reason not to start. `bulkhead allow` shows whom it has found.
pub fn remember(grantee: &Grantee, dirs: &Dirs) {
    let path = path(&grantee.name, dirs);
    if let Ok(bytes) = serde_json::to_vec(grantee)
        && std::fs::read(&path).ok().as_ref() != Some(&bytes)
        && create_private(&folder(dirs)).is_ok()
    {
        let _ = record::replace(&path, &bytes);
    }
}

/// The same for a request that has no plan, since its refusal or its install may give a hint too. That is also logged.
pub fn remember_unplanned(request: &Request, dirs: &Dirs) {
    if let Ok(grantee) = bulkhead_profiles::grantee(request, Path::new("."), dirs) {
        remember(&grantee, dirs);
        audit::record_failed_start(dirs, &grantee.name, Step::Plan);
    }
}

pub fn of(name: &ServerName, dirs: &Dirs) -> Option<Grantee> {
    serde_json::from_slice(&std::fs::read(path(name, dirs)).ok()?).ok()
}
