//! The data in `builtin/`, typed.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

fn parse<T: DeserializeOwned>(text: &str) -> T {
    bulkhead_settings::parse(text, "built-in data").expect("a test parses all built-in data")
}

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub static SYSTEM: LazyLock<System> = LazyLock::new(|| parse(include_str!("../builtin/system.toml")));
pub static PROTECTED: LazyLock<Protected> = LazyLock::new(|| parse(include_str!("../builtin/protected.toml")));
pub static SYSCALLS: LazyLock<Syscalls> = LazyLock::new(|| parse(include_str!("../builtin/seccomp.toml")));

/// The first is the fallback.
static PROFILES: [(&str, LazyLock<Profile>); 3] = [
    ("base", LazyLock::new(|| parse(include_str!("../builtin/base.toml")))),
    ("node", LazyLock::new(|| parse(include_str!("../builtin/node.toml")))),
    ("python", LazyLock::new(|| parse(include_str!("../builtin/python.toml")))),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    pub read: Vec<PathBuf>,
    pub conceal: Vec<PathBuf>,
    pub masked_proc: Vec<String>,
    pub variables: Vec<String>,
    pub trust_variables: Vec<String>,
    pub scratch_variables: Vec<String>,
    pub code_variables: Vec<String>,
    pub interpreters: Vec<String>,
    pub launchers: Vec<String>,
    pub stores: Vec<Store>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub inside: PathBuf,
    pub read: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protected {
    pub secrets: Vec<String>,
    pub runs_later: Vec<String>,
    pub never: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Syscalls {
    pub absent: Vec<String>,
    pub allow: Vec<Allowance>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    /// Separated by white space.
    pub calls: String,
    #[serde(default)]
    pub when: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub argument: usize,
    pub mask: Option<u32>,
    #[serde(default)]
    pub is: Vec<u32>,
    pub is_not: Option<Vec<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    programs: Vec<String>,
    pub ecosystem: Option<Ecosystem>,
    pub installation: Vec<PathBuf>,
    pub arguments: Option<Grammar>,
}

/// Whose rules find a script's package and its dependencies.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Node,
    Python,
}

/// An interpreter's own flags, as far as they bear on which code runs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grammar {
    /// Whether `-um x` means `-u -m x`.
    pub clustered: bool,
    /// The value is the program's text.
    pub inline: Vec<String>,
    /// The value is the module to run.
    pub module: Vec<String>,
    /// The value is code to load before the program.
    pub load: Vec<String>,
    /// Any other flag that takes the next argument.
    pub valued: Vec<String>,
    /// Tried after a script's name.
    pub suffixes: Vec<String>,
}

pub type NamedProfile = (&'static str, &'static Profile);

fn profiles() -> impl Iterator<Item = NamedProfile> {
    PROFILES.iter().map(|(name, profile)| (*name, &**profile))
}

impl Profile {
    pub fn base() -> NamedProfile {
        (PROFILES[0].0, &PROFILES[0].1)
    }

    pub fn named(wanted: &str) -> Result<NamedProfile> {
        profiles().find(|(name, _)| *name == wanted).or_else(|| Self::claiming(Path::new(wanted))).with_context(|| {
            let names: Vec<_> = PROFILES.iter().map(|(name, _)| *name).collect();
            format!("there is no profile `{wanted}`\n  the profiles are: {}", names.join(", "))
        })
    }

    pub fn claiming(program: &Path) -> Option<NamedProfile> {
        let name = unversioned_name(program);
        profiles().find(|(_, profile)| profile.programs.iter().any(|program| program == name))
    }
}

/// `/usr/bin/python3.12` gives `python`.
pub fn unversioned_name(program: &Path) -> &str {
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// A final `*` in `pattern` stands for any rest.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_built_in_data_parses() {
        assert!(!SYSTEM.read.is_empty() && !PROTECTED.never.is_empty());
        let claimed = |program| Profile::claiming(Path::new(program)).map(|(name, _)| name);
        let programs = ["/usr/bin/python3.12", "nodejs", "node-22", "nodemon"];
        assert_eq!(programs.map(claimed), [Some("python"), Some("node"), Some("node"), None]);
    }

    /// A runtime skips a name that it does not know, so a typing error would go unseen.
    #[test]
    fn every_listed_system_call_exists() {
        for name in SYSCALLS.allow.iter().flat_map(|allowance| allowance.calls.split_whitespace()) {
            assert!(name.parse::<syscalls::x86_64::Sysno>().is_ok(), "{name}");
        }
    }
}
