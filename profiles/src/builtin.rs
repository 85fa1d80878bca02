//! The data in `builtin/`, typed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bulkhead_policy::Preset;
use serde::Deserialize;

/// The file of that name, as `build.rs` has converted it.
macro_rules! data {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json"))
    };
}
pub(crate) use data;

pub fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> T {
    serde_json::from_str(data).expect("a test parses all built-in data")
}

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub static SYSTEM: LazyLock<System> = LazyLock::new(|| parse(data!("system")));
pub static SYSCALLS: LazyLock<Syscalls> = LazyLock::new(|| parse(data!("seccomp")));
pub static BROWSER: LazyLock<Preset> = LazyLock::new(|| parse(data!("browser")));
pub static GIT: LazyLock<Git> = LazyLock::new(|| parse(data!("git")));
pub static LEARNING: LazyLock<Learning> = LazyLock::new(|| parse(data!("learning")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Git {
    pub settings: Vec<String>,
    pub list_names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Learning {
    pub probed_paths: Vec<String>,
    pub probed_names: Vec<String>,
    pub probed_calls: Vec<String>,
    pub telemetry_hosts: Vec<String>,
    pub update_hosts: Vec<String>,
    pub engine_names: Vec<String>,
    pub engine_ports: Vec<u16>,
    pub needed_with: BTreeMap<String, String>,
    pub display_ports: Vec<u16>,
    pub secret_words: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    pub read: Vec<PathBuf>,
    pub conceal: Vec<PathBuf>,
    pub masked_proc: Vec<String>,
    pub scratch_variables: Vec<String>,
    pub interpreters: Vec<String>,
    pub launchers: Vec<String>,
    pub script_suffixes: Vec<String>,
    pub shared_in_home: Vec<String>,
    pub settings_files: Vec<String>,
    pub toolchains: BTreeMap<PathBuf, Vec<PathBuf>>,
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
pub struct Syscalls {
    pub absent: Vec<String>,
    pub on_request: Vec<String>,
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

/// `/usr/bin/python3.12` gives `python`.
pub fn unversioned_name(program: &Path) -> &str {
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_built_in_data_parses() {
        assert!(!SYSTEM.read.is_empty() && !LEARNING.probed_calls.is_empty());
        assert!(!GIT.settings.is_empty() && BROWSER.browser);
    }

    /// A runtime skips a name that it does not know, so a typing error would go unseen.
    #[test]
    fn every_listed_system_call_exists() {
        for name in SYSCALLS
            .allow
            .iter()
            .flat_map(|it| it.calls.split_whitespace())
            .chain(SYSCALLS.on_request.iter().map(String::as_str))
        {
            assert!(name.parse::<syscalls::x86_64::Sysno>().is_ok(), "{name}");
        }
    }
}
