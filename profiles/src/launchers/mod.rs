//! Reads the command lines of npx, uvx and their like. Everything here is a pure function.

pub mod docker;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod flags;
mod javascript;
#[cfg(test)]
mod tests;
mod uv;

use std::collections::BTreeMap;

use bulkhead_store::Ecosystem;
use serde::Deserialize;

use self::flags::Meaning;
pub use self::uv::python_versions;
use crate::profile::Profile;

/// A profile's description of its launcher.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launcher {
    pub syntax: Syntax,
    #[serde(default)]
    flags: BTreeMap<Meaning, Vec<String>>,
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

#[derive(Debug, Default, PartialEq)]
pub struct Form {
    pub kind: Kind,
    pub packages: Vec<String>,
    pub entrypoint: Entrypoint,
    /// The server's own.
    pub args: Vec<String>,
    /// For the installer.
    pub options: Vec<String>,
    /// The installer's variables that flags stand for. A URL among them may hold a login.
    pub variables: BTreeMap<String, String>,
    /// If the launcher is also the runtime: its arguments up to the program.
    pub runtime_args: Option<Vec<String>>,
    pub python: Option<String>,
    pub directory: Option<String>,
    /// The project that npx takes in place of the working directory's.
    pub prefix: Option<String>,
    /// A flag that names a further file of npm's settings.
    pub settings_flag: Option<String>,
    pub forbids_install: bool,
    /// Whether a flag names the package, and not the first word.
    pub has_package_flag: bool,
    /// Whether it passes over the tools that the user has installed.
    pub is_isolated: bool,
    /// Those that flags name, which only the real launcher understands.
    pub files: Vec<String>,
    /// Why the store cannot serve it.
    pub unserved: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Kind {
    /// It runs a package's program.
    #[default]
    Package,
    /// `uv run`, in the project at this path, or in the one around its directory.
    Project(Option<String>),
    /// `uv run --no-project`.
    NoProject,
    /// A script whose runtime fetches what it imports.
    Importing,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub enum Entrypoint {
    /// The first package's own program.
    #[default]
    OfPackage,
    Named(String),
    /// A line for the shell.
    Call(String),
}

/// `None` if the command launches no package, as `npm start` does not.
pub fn parse(profile: &Profile, program: &str, args: &[String]) -> Option<Form> {
    let launcher = profile.launcher.as_ref()?;
    match launcher.syntax {
        Syntax::Npx if program == "npm" => javascript::npm(launcher, args),
        Syntax::Npx => Some(javascript::npx(launcher, args)),
        Syntax::Bun => javascript::bun(launcher, program, args),
        Syntax::Deno => javascript::deno(profile.arguments.as_ref()?, args),
        Syntax::Uv => uv::parse(launcher, program, args),
    }
}
