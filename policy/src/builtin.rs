//! The data in `builtin/`, typed.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub static PROTECTED: LazyLock<ProtectedPaths> =
    LazyLock::new(|| parse(include_str!(concat!(env!("OUT_DIR"), "/protected.json"))));
pub static VARIABLES: LazyLock<KnownVariables> =
    LazyLock::new(|| parse(include_str!(concat!(env!("OUT_DIR"), "/variables.json"))));

fn parse<T: DeserializeOwned>(data: &str) -> T {
    serde_json::from_str(data).expect("the tests parse all built-in data")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ProtectedPaths {
    pub secrets: Vec<String>,
    pub secrets_beside_code: Vec<String>,
    pub templates: Vec<String>,
    pub runs_later: Vec<String>,
    pub never: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
    pub not_programs: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KnownVariables {
    pub usual: Vec<String>,
    pub certificates: Vec<String>,
    pub git: Vec<String>,
    pub code: Vec<String>,
    pub secret_words: Vec<String>,
}

impl KnownVariables {
    pub fn names_a_secret(&self, name: &str) -> bool {
        self.secret_words.iter().any(|word| name.contains(word))
    }

    pub fn loads_code(&self, name: &str) -> bool {
        self.code.iter().any(|pattern| name_matches(pattern, name))
    }

    /// Every server has these, or can tell their values anyway.
    pub fn is_no_secret(&self, name: &str) -> bool {
        ["HOME", "USER", "PATH", "PWD"].contains(&name) || self.usual.iter().any(|usual| usual == name)
    }
}

/// The last `*` in `pattern` stands for any text.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    match pattern.rsplit_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    }
}
