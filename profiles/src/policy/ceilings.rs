//! The operator's ceilings: they lower a default, and refuse a request that is above them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_egress::{Rule, Rules};
use serde::Deserialize;

use super::{AskedLimits, Cpus, Disk, Limits, Memory, Tasks};
use crate::discover::Grant;

const PATH: &str = "/etc/bulkhead/policy.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    ceilings: Ceilings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    memory: Option<Memory>,
    cpus: Option<Cpus>,
    pids: Option<Tasks>,
    disk: Option<Disk>,
    read: Option<Vec<PathBuf>>,
    write: Option<Vec<PathBuf>>,
    allow: Option<Vec<Rule>>,
    deny: Vec<Rule>,
    unsandboxed: Option<bool>,
    gaps: Option<bool>,
}

impl Ceilings {
    pub fn load() -> Result<Self> {
        let File { ceilings } = bulkhead_settings::read_if_present(Path::new(PATH))?.unwrap_or_default();
        if let Some(path) = ceilings.read.iter().chain(&ceilings.write).flatten().find(|path| !path.is_absolute()) {
            bail!("{PATH}: `{}` is not an absolute path\n  start it with /", path.display());
        }
        Ok(ceilings)
    }

    pub fn limits(&self, asked: &AskedLimits) -> Result<Limits> {
        let memory = capped("memory", asked.memory, self.memory, asked.usual_memory.or(Some(Memory::DEFAULT)))?;
        let pids = capped("pids", asked.pids, self.pids, asked.usual_pids.or(Some(Tasks::DEFAULT)))?;
        let cpus = capped("cpus", asked.cpus, self.cpus, None)?;
        let disk = capped("disk", asked.disk, self.disk, Some(Disk::DEFAULT))?;
        Ok(Limits {
            disk: disk.unwrap_or(Disk::DEFAULT),
            disk_is_default: asked.disk.or(self.disk).is_none(),
            required: asked.memory.or(self.memory).is_some() || asked.pids.or(self.pids).is_some() || cpus.is_some(),
            memory: memory.unwrap_or(Memory::DEFAULT),
            pids: pids.unwrap_or(Tasks::DEFAULT),
            cpus,
        })
    }

    /// What may be written may also be read.
    pub fn admits_path(&self, path: &Path, writable: bool) -> bool {
        let within = |roots: &Option<Vec<PathBuf>>| {
            roots.iter().flatten().filter_map(|root| root.canonicalize().ok()).any(|root| path.starts_with(root))
        };
        let readable = self.read.is_none() || within(&self.read) || within(&self.write);
        readable && (!writable || self.write.is_none() || within(&self.write))
    }

    pub fn admit_grants(&self, grants: &[Grant]) -> Result<()> {
        for Grant { found, writable } in grants {
            let key = if *writable { "write" } else { "read" };
            ensure!(
                self.admits_path(&found.path, *writable),
                "{PATH} does not let a server {key} {}\n  grant a path within its `{key}` list, or ask the operator",
                found.path.display()
            );
        }
        Ok(())
    }

    fn admits_rule(&self, rule: &Rule) -> bool {
        self.allow.as_ref().is_none_or(|ceilings| ceilings.iter().any(|ceiling| ceiling.includes(rule)))
    }

    /// As much of a rule that nobody asked for as there is room for.
    pub fn lower(&self, rule: &Rule) -> Option<Rule> {
        [rule.clone(), rule.clone().public_only()].into_iter().find(|rule| self.admits_rule(rule))
    }

    pub fn rules(&self, asked: &Rules) -> Result<Rules> {
        for rule in &asked.allow {
            ensure!(
                self.admits_rule(rule),
                "{PATH} does not let a server reach {rule}\n  allow a host within its `allow` list, or ask the operator"
            );
        }
        Ok(Rules { allow: asked.allow.clone(), deny: [asked.deny.as_slice(), &self.deny].concat() })
    }

    pub fn forbid_gaps(&self) -> bool {
        self.gaps == Some(false)
    }

    pub fn admit_unsandboxed(&self) -> Result<()> {
        ensure!(
            self.unsandboxed != Some(false),
            "{PATH} forbids `sandbox = false`\n  remove that line from the server's entry, or ask the operator"
        );
        Ok(())
    }
}

fn capped<T: Ord + Copy + Display>(
    key: &str,
    asked: Option<T>,
    ceiling: Option<T>,
    default: Option<T>,
) -> Result<Option<T>> {
    if let Some((asked, ceiling)) = asked.zip(ceiling) {
        ensure!(
            asked <= ceiling,
            "{key} = {asked} is above the ceiling of {ceiling} in {PATH}\n  ask for less, or ask the operator"
        );
    }
    Ok(asked.or(ceiling.into_iter().chain(default).min()))
}
