//! The escape hatch: `sandbox = false`.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use bulkhead_profiles::Identity;
use bulkhead_profiles::policy::ServerName;
use bulkhead_shim::program::CannotRun;

use crate::audit::{Event, Log};
use crate::stderr;

/// Becomes the server, but only once that is on record. It returns only if it fails.
pub fn exec(
    name: &ServerName,
    identity: &Identity,
    command: &[String],
    set: &BTreeMap<String, String>,
    audit: &Log,
) -> anyhow::Error {
    if let Err(error) = audit.record(Event::Unsandboxed { identity }) {
        return error;
    }
    stderr::say(&format!(
        "{name}: NOT SANDBOXED, because {} says `sandbox = false`\n  \
         it has all of the caller's variables, files and network, and can read /run/secrets",
        name.table()
    ));
    let error = Command::new(&command[0]).args(&command[1..]).envs(set).exec();
    CannotRun::after_exec(Path::new(&command[0]), &error).into()
}
