//! Binds a policy table to the identity that first used it, so that another program cannot claim it by its name.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, Identity, Plan};

use crate::state::create_private;

/// Fails if the plan's policy table is bound to another identity. Otherwise says whether it is bound yet.
pub fn check(plan: &Plan, dirs: &Dirs) -> Result<bool> {
    if !plan.has_policy_entry {
        return Ok(false);
    }
    let policy = &plan.policy;
    let path = dirs.binding(&plan.name, policy);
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

/// As [`check`], and binds a table that is free, and a default name to its command.
pub fn claim(plan: &Plan, dirs: &Dirs) -> Result<()> {
    if let Some(record) = &plan.name_record {
        keep(record, &plan.name.to_string())?;
    }
    if let Some(record) = &plan.digest_record {
        keep(record, &plan.identity.digest)?;
    }
    if !plan.has_policy_entry || check(plan, dirs)? {
        return Ok(());
    }
    let path = dirs.binding(&plan.name, &plan.policy);
    let folder = path.parent().context("a binding has no folder")?;
    create_private(folder)?;
    bulkhead_settings::record::create_once(&path, &serde_json::to_vec(&plan.identity)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    // Of several first launches, only one has won.
    check(plan, dirs).map(drop)
}

/// Stores `text` as a link's target, unless the link exists.
fn keep(record: &Path, text: &str) -> Result<()> {
    if record.is_symlink() {
        return Ok(());
    }
    create_private(record.parent().context("a record has no folder")?)?;
    let made = std::os::unix::fs::symlink(text, record);
    ensure!(made.is_ok() || record.is_symlink(), "cannot write {}\n  make room on its disk", record.display());
    Ok(())
}

/// Frees a table for the next command that uses it. Says whether it was bound.
pub fn release(name: &ServerName, policy: &Path, dirs: &Dirs) -> Result<bool> {
    let path = dirs.binding(name, policy);
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        other => other.map(|()| true).with_context(|| format!("cannot remove {}", path.display())),
    }
}
