//! The second wall around files, for the case that something gets past the mounts.

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};

use crate::extension::{FileAccess, FileRule};

/// Older kernels enforce the part of it that they know.
const NEWEST_USED: ABI = ABI::V6;

pub fn restrict(rules: &[FileRule]) -> Result<()> {
    // Landlock's first version forbids every rename between directories, which ordinary programs need.
    if Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::Refer).is_err() {
        return Ok(());
    }
    apply(rules).context("cannot apply Landlock")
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
    ruleset.restrict_self()?;
    Ok(())
}
