//! What a runtime needs: the built-in profiles, and the user's files that extend them or add others.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_launchers::Launcher;
use bulkhead_launchers::docker::Engine;
use bulkhead_launchers::interpreter::Grammar;
use bulkhead_policy::Preset;
use serde::Deserialize;

use crate::builtin::{self, SYSCALLS, data, unversioned_name};

const BUILT_IN: [(&str, &str); 9] = [
    ("base", data!("base")),
    ("bun", data!("bun")),
    ("deno", data!("deno")),
    ("docker", data!("docker")),
    ("java", data!("java")),
    ("node", data!("node")),
    ("npx", data!("npx")),
    ("python", data!("python")),
    ("uvx", data!("uvx")),
];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    programs: Vec<String>,
    extends: Option<String>,
    pub ecosystem: Option<Ecosystem>,
    pub installation: Vec<PathBuf>,
    pub arguments: Option<Grammar>,
    pub launcher: Option<Launcher>,
    pub engine: Option<Engine>,
    pub syscalls: SyscallChanges,
    pub server: Preset,
}

/// Whose rules find a script's package and its dependencies.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Node,
    Python,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyscallChanges {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

impl SyscallChanges {
    pub fn check(&self) -> Result<()> {
        for name in self.allow.iter().chain(&self.deny) {
            ensure!(bulkhead_shim::seccomp::knows(name), "there is no system call `{name}`\n  check its name");
        }
        if let Some(name) = self.allow.iter().find(|name| !SYSCALLS.on_request.contains(name)) {
            bail!(
                "no profile may allow `{name}`, nor a policy\n  those that they may allow are: {}",
                SYSCALLS.on_request.join(", ")
            );
        }
        Ok(())
    }
}

impl Profile {
    /// Lists add up, and any other value of `later` replaces this one's.
    fn extend(&mut self, later: Self) {
        self.programs.extend(later.programs);
        self.extends = later.extends.or(self.extends.take());
        self.ecosystem = later.ecosystem.or(self.ecosystem);
        self.installation.extend(later.installation);
        self.arguments = later.arguments.or(self.arguments.take());
        self.launcher = later.launcher.or(self.launcher.take());
        self.engine = later.engine.or(self.engine.take());
        self.syscalls.allow.extend(later.syscalls.allow);
        self.syscalls.deny.extend(later.syscalls.deny);
        self.server.extend(later.server);
    }

    fn check(&self) -> Result<()> {
        self.syscalls.check()?;
        let is_below = |path: &PathBuf| path.is_relative() && !path.iter().any(|part| part == "..");
        ensure!(
            self.installation.iter().all(is_below),
            "`installation` lists folders beside `bin`\n  use [server] read"
        );
        Ok(())
    }
}

/// The user's own come first, so that they can claim a program.
pub struct Profiles {
    all: Vec<Arc<Profile>>,
    /// What is in the user's folder.
    pub files: Vec<PathBuf>,
}

fn built_in_by_name() -> BTreeMap<String, Profile> {
    BTreeMap::from(BUILT_IN.map(|(name, data)| (name.to_owned(), builtin::parse::<Profile>(data))))
}

impl Profiles {
    pub fn built_in() -> Result<Self> {
        Self::of(&built_in_by_name(), Vec::new())
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let mut all = built_in_by_name();
        // A user's file may deny system calls, so a folder that cannot be listed must not count as an empty one.
        let paths: Vec<PathBuf> = match folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bulkhead_settings::check_no_dangling_link(folder)?;
                Vec::new()
            }
            other => other.with_context(|| format!("cannot list the profiles in {}", folder.display()))?,
        };
        for path in &paths {
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml"));
            let Some(name) = name.filter(|name| !name.starts_with('.')) else { continue };
            let profile: Profile = bulkhead_settings::read(path)?;
            profile.check().with_context(|| path.display().to_string())?;
            all.entry(name.to_owned()).or_default().extend(profile);
        }
        Self::of(&all, paths)
    }

    fn of(all: &BTreeMap<String, Profile>, files: Vec<PathBuf>) -> Result<Self> {
        let mut profiles = all.keys().map(|name| flatten(name, all, 0).map(Arc::new)).collect::<Result<Vec<_>>>()?;
        profiles.sort_by_key(|profile| BUILT_IN.iter().any(|(name, _)| *name == profile.name));
        Ok(Self { all: profiles, files })
    }

    pub fn named(&self, wanted: &str) -> Result<Arc<Profile>> {
        let by_name = self.all.iter().find(|profile| profile.name == wanted).cloned();
        by_name.or_else(|| self.claiming(Path::new(wanted))).with_context(|| {
            let names: Vec<&str> = self.all.iter().map(|profile| profile.name.as_str()).collect();
            format!("there is no profile `{wanted}`\n  the profiles are: {}", names.join(", "))
        })
    }

    pub fn claiming(&self, program: &Path) -> Option<Arc<Profile>> {
        let name = unversioned_name(program);
        self.all.iter().find(|profile| profile.programs.iter().any(|program| program == name)).cloned()
    }
}

/// The profile with all that it extends, apart from their programs.
fn flatten(name: &str, all: &BTreeMap<String, Profile>, depth: usize) -> Result<Profile> {
    let own =
        all.get(name).with_context(|| format!("a profile extends `{name}`, which there is not\n  check the name"))?;
    ensure!(depth <= all.len(), "the profile `{name}` extends itself\n  remove one `extends`");
    let mut profile = own.extends.as_ref().map_or(Ok(Profile::default()), |base| flatten(base, all, depth + 1))?;
    profile.programs.clear();
    profile.extend(own.clone());
    Ok(Profile { name: name.to_owned(), ..profile })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_claimed_whatever_its_version() {
        let profiles = Profiles::built_in().unwrap();
        let claimed = |program| profiles.claiming(Path::new(program)).map(|it| it.name.clone()).unwrap_or_default();
        let programs = ["/usr/bin/python3.12", "nodejs", "node-22", "nodemon", "npm", "bunx"];
        assert_eq!(programs.map(claimed), ["python", "node", "node", "", "npx", "bun"]);
    }
}
