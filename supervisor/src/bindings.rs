//! Binds a policy entry to the identity that first used it, so that another program cannot borrow it by its name.

use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, Identity, Plan, digest};

use crate::state::create_private;

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.state.join("bindings")
}

fn file(name: &ServerName, policy: &Path, dirs: &Dirs) -> PathBuf {
    folder(dirs).join(format!("{name}-{}.json", digest([policy.as_os_str().as_bytes()])))
}

/// Fails if the plan's policy entry is bound to another identity. Otherwise says whether it is bound yet.
pub fn check(plan: &Plan, dirs: &Dirs) -> Result<bool> {
    if !plan.has_policy_entry {
        return Ok(false);
    }
    let policy = &plan.policy;
    let path = file(&plan.name, policy, dirs);
    let stored = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        other => other.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let rebind = format!("bulkhead rebind '{}' --policy '{}'", plan.name, policy.display());
    let bound: Identity = serde_json::from_slice(&stored)
        .ok()
        .with_context(|| format!("{} is damaged\n  run: {rebind}", path.display()))?;
    ensure!(
        bound.digest == plan.identity.digest,
        "{} in {} belongs to another command\n  it was first used by: {}\n  this one is:          {}\n  \
         if you made that change, run: {rebind}\n  if not, give this server another name with --name",
        plan.name.table(),
        policy.display(),
        bound.summary,
        plan.identity.summary,
    );
    Ok(true)
}

/// As [`check`], and binds an entry that is free, and a default name to its command.
pub fn claim(plan: &Plan, dirs: &Dirs) -> Result<()> {
    if let Some(record) = plan.name_record.as_ref().filter(|record| !record.is_symlink()) {
        record.parent().map(create_private).transpose()?;
        let made = std::os::unix::fs::symlink(plan.name.to_string(), record);
        ensure!(made.is_ok() || record.is_symlink(), "cannot write {}\n  make room on its disk", record.display());
    }
    if !plan.has_policy_entry || check(plan, dirs)? {
        return Ok(());
    }
    create_private(&folder(dirs))?;
    let path = file(&plan.name, &plan.policy, dirs);
    let write = || -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder(dirs))?;
        draft.write_all(&serde_json::to_vec(&plan.identity)?)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(&path) {
            Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => Err(refused.error.into()),
            _ => Ok(()),
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    // Of several first launches, only one has won.
    check(plan, dirs).map(drop)
}

/// Frees an entry for the next command that uses it. Says whether it was bound.
pub fn release(name: &ServerName, policy: &Path, dirs: &Dirs) -> Result<bool> {
    let path = file(name, policy, dirs);
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        other => other.map(|()| true).with_context(|| format!("cannot remove {}", path.display())),
    }
}
