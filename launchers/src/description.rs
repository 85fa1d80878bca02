//! What a profile says about a launcher's command line.

use std::collections::BTreeMap;

use bulkhead_store::Ecosystem;
use serde::Deserialize;

/// A profile's description of its launcher.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launcher {
    pub syntax: Syntax,
    #[serde(default)]
    pub(crate) flags: BTreeMap<Meaning, Vec<String>>,
    /// The flags that choose a registry, and the variable that each stands for.
    #[serde(default)]
    registry: BTreeMap<String, String>,
    /// What the real launcher needs beside the registry.
    #[serde(default)]
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    Npx,
    Uv,
    Bun,
    Deno,
}

impl Launcher {
    pub fn registry_variable(&self, flag: &str) -> Option<String> {
        let scoped = flag.strip_prefix("--").filter(|key| key.starts_with('@') && key.ends_with(":registry"));
        self.registry.get(flag).cloned().or(scoped.map(|key| format!("npm_config_{key}")))
    }
}

impl Syntax {
    pub fn ecosystem(self) -> Ecosystem {
        if self == Self::Uv { Ecosystem::Pypi } else { Ecosystem::Npm }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Meaning {
    /// It changes nothing that the store installs.
    Ignored,
    /// It goes to the installer.
    Installer,
    /// The package that has the program.
    Package,
    /// A further package.
    With,
    Call,
    Python,
    Directory,
    Project,
    NoProject,
    Module,
    SystemCertificates,
    ForceRuntime,
    NoInstall,
    Isolated,
    /// It names a file for the real launcher to read.
    File,
    /// It names the folder in which the real launcher looks for packages and settings.
    Prefix,
    /// It names a file of settings that the real launcher would pass over in a sandbox.
    Settings,
}
