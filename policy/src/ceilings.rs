//! The operator's ceilings: they lower a default, and refuse a request that is above them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bulkhead_egress::Rule;
use bulkhead_settings::quantities::{Age, Cpus, Disk, Memory, Tasks};
use bulkhead_settings::tool_rules::matches;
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
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) deny_tools: Vec<String>,
    pin_tools: Option<bool>,
    pub(crate) min_release_age: Option<Age>,
    install_scripts: Option<bool>,
    packages: Option<Vec<String>>,
    real_launcher: Option<bool>,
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

    pub(crate) fn require_pins(&self) -> bool {
        self.pin_tools == Some(true)
    }

    pub(crate) fn forbid_install_scripts(&self) -> bool {
        self.install_scripts == Some(false)
    }

    pub(crate) fn check_pins(&self, asked: Option<bool>) -> Result<(), Refusal> {
        if asked == Some(false) && self.require_pins() {
            return Err(refusal(format!("{CEILINGS_PATH} forbids `pin_tools = false`"), "remove that key or flag"));
        }
        Ok(())
    }

    pub(crate) fn check_packages(&self, names: &[String]) -> Result<(), Refusal> {
        let Some(patterns) = &self.packages else { return Ok(()) };
        match names.iter().find(|name| !patterns.iter().any(|pattern| matches(pattern, name))) {
            Some(name) => {
                let message = format!("{CEILINGS_PATH} does not allow the package {name}");
                Err(refusal(message, "use one from its `packages` list"))
            }
            None => Ok(()),
        }
    }

    /// The real launcher fetches and runs whatever it is told to, so no ceiling for packages would hold for it.
    pub(crate) fn check_real_launcher(&self, reason: &str) -> Result<(), Refusal> {
        let key = if self.real_launcher == Some(false) {
            "real_launcher"
        } else if self.packages.is_some() {
            "packages"
        } else if self.min_release_age.is_some_and(|age| age.0 > 0) {
            "min_release_age"
        } else if self.forbid_install_scripts() {
            "install_scripts"
        } else {
            return Ok(());
        };
        let message =
            format!("the store cannot serve {reason}, and `{key}` in {CEILINGS_PATH} rules out the real launcher");
        Err(refusal(message, "change the command"))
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
        if layer.real_launcher.is_some() {
            self.check_real_launcher("its command")?;
        }
        self.check_table(&layer)
    }

    /// For a table of a policy, which would otherwise keep its server from starting. Paths depend on the machine, and are
    /// not checked.
    pub fn check_table(&self, layer: &Layer) -> Result<(), Refusal> {
        for rule in &layer.allow {
            self.check_rule(rule)?;
        }
        if layer.sandbox == Some(false) {
            self.check_unsandboxed()?;
        }
        self.check_pins(layer.pin_tools)?;
        capped("cpus", layer.cpus, self.cpus, None)?;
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
