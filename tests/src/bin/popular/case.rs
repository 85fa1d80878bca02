//! One file of `tests/popular`, whose README explains the keys.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub registry: String,
    pub package: String,
    pub version: String,
    #[serde(default)]
    pub also_fetch: Vec<String>,
    pub extra: Option<String>,
    pub left_out: Option<String>,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub setup: String,
    #[serde(default)]
    pub services: BTreeMap<String, String>,
    #[serde(default)]
    pub call: Vec<Call>,
    #[serde(default)]
    pub expect: Expectation,
    pub asks_for: Option<String>,
    /// Its results without the catalog, if they depend on how long its first start takes.
    #[serde(default)]
    pub results_by_speed: Vec<String>,
    #[serde(default)]
    pub reply: Vec<Value>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    pub arguments: Value,
    /// Seconds.
    #[serde(default)]
    pub wait_before: u64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    pub text: String,
    pub credential: Option<String>,
    pub check: Option<String>,
}

impl Case {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        toml::from_str(&text).with_context(|| path.display().to_string())
    }

    /// The name of its file, and of its folder in the mirror.
    pub fn short_name(&self) -> String {
        self.package.trim_start_matches('@').replace(['/', '.'], "-")
    }

    /// The first cell of its row in the manual.
    pub fn title(&self) -> String {
        match &self.extra {
            Some(what) => format!("`{}`, {what}", self.package),
            None => format!("`{}`", self.package),
        }
    }

    /// As `npm install` or `pip download` takes them.
    pub fn to_fetch(&self) -> Vec<String> {
        let separator = if self.registry == "npm" { "@" } else { "==" };
        [vec![format!("{}{separator}{}", self.package, self.version)], self.also_fetch.clone()].concat()
    }
}
