//! The second wall around files, for the case that something gets past the mounts.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};

use crate::extension::{FileAccess, FileRule};

/// Older kernels enforce the part of it that they know.
const NEWEST_USED: ABI = ABI::V6;
const FAILED: &str = "cannot apply Landlock";

/// 0 if the kernel has none.
fn version() -> Result<libc::c_long> {
    match crate::sys::landlock_version() {
        // Not built in, not switched on, or unknown to a container's filter. Any other failure is not its absence.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EPERM)) => Ok(0),
        other => other.context(FAILED),
    }
}

pub fn restrict(rules: &[FileRule]) -> Result<()> {
    // The first version forbids every rename between directories, which ordinary programs need.
    if version()? <= 1 {
        return Ok(());
    }
    apply(rules).context(FAILED)
}

/// For a process of Bulkhead's own, which runs no program and makes no link.
pub fn restrict_to(read: &[PathBuf], write: &[PathBuf], may_list_any_folder: bool) -> Result<()> {
    if version()? == 0 {
        return Ok(());
    }
    // It can make no Unix socket to connect with, but a server could send it one.
    let mut handled = AccessFs::from_all(NEWEST_USED) | AccessFs::ResolveUnix;
    handled.set(AccessFs::ReadDir, !may_list_any_folder);
    let reading = handled & (AccessFs::ReadFile | AccessFs::ReadDir);
    let writing = handled & !(AccessFs::Execute | AccessFs::MakeSym | AccessFs::MakeChar | AccessFs::MakeBlock);
    let apply = || {
        let ruleset = Ruleset::default().handle_access(handled)?.scope(Scope::AbstractUnixSocket)?.create()?;
        enforce(ruleset.add_rules(path_beneath_rules(read, reading))?.add_rules(path_beneath_rules(write, writing))?)
    };
    apply().context(FAILED)
}

fn apply(rules: &[FileRule]) -> Result<()> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST_USED))?
        .scope(Scope::from_all(NEWEST_USED))?
        .create()?;
    for rule in rules {
        let access = match rule.access {
            FileAccess::List => AccessFs::ReadDir.into(),
            FileAccess::Read => AccessFs::from_read(NEWEST_USED),
            FileAccess::Write => AccessFs::from_all(NEWEST_USED),
        };
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(&rule.path)?, access))?;
    }
    enforce(ruleset)
}

fn enforce(ruleset: RulesetCreated) -> Result<()> {
    ensure!(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced, "the kernel did not take it");
    Ok(())
}
