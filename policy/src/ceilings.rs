//! The operator's ceilings: they lower a default, and refuse a request that is above them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bulkhead_egress::Rule;
use bulkhead_settings::quantities::{Cpus, Disk, Memory, Tasks};
use serde::Deserialize;

use crate::keys::Layer;
use crate::permission::Permission;
use crate::refusal::{Refusal, RefusalCode};
use crate::relay::ProjectAccess;

pub const CEILINGS_PATH: &str = "/etc/bulkhead/policy.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CeilingsFile {
    pub ceilings: Ceilings,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    pub(crate) memory: Option<Memory>,
    pub(crate) cpus: Option<Cpus>,
    pub(crate) pids: Option<Tasks>,
    pub(crate) disk: Option<Disk>,
    read: Option<Vec<PathBuf>>,
    write: Option<Vec<PathBuf>>,
    allow: Option<Vec<Rule>>,
    pub(crate) deny: Vec<Rule>,
    unsandboxed: Option<bool>,
    gaps: Option<bool>,
    ask: Option<bool>,
}

fn refusal(message: String, fix: &str) -> Refusal {
    Refusal::new(RefusalCode::Ceiling, message, format!("{fix}, or ask the operator"))
}

impl Ceilings {
    /// The folders within which grants must lie, for discovery to resolve.
    pub fn folders(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.read.iter_mut().chain(&mut self.write).flatten()
    }

    /// For a step of an install. Its hosts have been checked, and it reads only the user's settings for npm or uv.
    pub fn limits_only(self) -> Self {
        Self { read: None, write: None, allow: None, deny: Vec::new(), ..self }
    }

    pub fn forbid_gaps(&self) -> bool {
        self.gaps == Some(false)
    }

    pub(crate) fn allow_questions(&self) -> bool {
        self.ask != Some(false)
    }

    /// Whether the user may give `permission` to a server whose client works in `folder`. Its paths have no link.
    pub fn check_permission(&self, permission: &Permission, folder: &Path) -> Result<(), Refusal> {
        let mut layer = Layer::default();
        if let Err(why) = permission.add_to(&mut layer) {
            let (message, fix) = why.split_once("\n  ").unwrap_or((&why, "correct it"));
            return Err(Refusal::new(RefusalCode::Invalid, message, fix));
        }
        for rule in layer.allow.iter().chain(&layer.install_allow) {
            self.check_rule(rule)?;
            if let Some(denying) = self.deny.iter().find(|denying| denying.denies(rule)) {
                return Err(refusal(format!("{CEILINGS_PATH} denies {denying} to every server"), "do without it"));
            }
        }
        for path in &layer.read {
            self.check_path(path, false)?;
        }
        for path in layer.write.iter().chain(&layer.socket) {
            self.check_path(path, true)?;
        }
        if let Some(access) = layer.project {
            self.check_path(folder, access == ProjectAccess::Write)?;
        }
        capped("memory", layer.memory, self.memory, None)?;
        capped("pids", layer.pids, self.pids, None)?;
        capped("disk", layer.disk, self.disk, None)?;
        Ok(())
    }

    /// What may be written may also be read.
    pub fn check_path(&self, path: &Path, writable: bool) -> Result<(), Refusal> {
        let within = |folders: &Option<Vec<PathBuf>>| folders.iter().flatten().any(|folder| path.starts_with(folder));
        let is_readable = self.read.is_none() || within(&self.read) || within(&self.write);
        if is_readable && (!writable || self.write.is_none() || within(&self.write)) {
            return Ok(());
        }
        let key = if writable { "write" } else { "read" };
        Err(refusal(
            format!("{CEILINGS_PATH} does not let a server {key} {}", path.display()),
            &format!("grant a path within its `{key}` list"),
        ))
    }

    pub(crate) fn check_rule(&self, rule: &Rule) -> Result<(), Refusal> {
        if self.allow.as_ref().is_none_or(|ceilings| ceilings.iter().any(|ceiling| ceiling.includes(rule))) {
            return Ok(());
        }
        let message = format!("{CEILINGS_PATH} does not let a server reach {rule}");
        Err(refusal(message, "allow a host within its `allow` list"))
    }

    /// As much of a rule that nobody asked for as there is room for.
    pub fn lower(&self, rule: &Rule) -> Option<Rule> {
        [rule.clone(), rule.clone().public_only()].into_iter().find(|rule| self.check_rule(rule).is_ok())
    }

    pub(crate) fn check_unsandboxed(&self) -> Result<(), Refusal> {
        if self.unsandboxed == Some(false) {
            let message = format!("{CEILINGS_PATH} forbids `sandbox = false`");
            return Err(refusal(message, "remove that line from the server's table"));
        }
        Ok(())
    }
}

/// What was asked for, or else the lower of the ceiling and the default.
pub(crate) fn capped<T: Ord + Copy + Display>(
    key: &str,
    asked: Option<T>,
    ceiling: Option<T>,
    default: Option<T>,
) -> Result<Option<T>, Refusal> {
    if let (Some(asked), Some(ceiling)) = (asked, ceiling)
        && asked > ceiling
    {
        return Err(refusal(
            format!("{key} = {asked} is above the ceiling of {ceiling} in {CEILINGS_PATH}"),
            "ask for less",
        ));
    }
    Ok(asked.or(ceiling.into_iter().chain(default).min()))
}
