//! Finds the package that a script belongs to, by the files that Node and Python go by.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::caller::Caller;
use crate::paths::{Found, Kind, read_small};
use crate::profile::Ecosystem;

#[derive(Clone)]
pub struct Package {
    pub root: PathBuf,
    pub name: String,
}

impl Package {
    pub fn around(script: &Found, ecosystem: Option<Ecosystem>, caller: &Caller) -> Option<Self> {
        let is_folder = script.kind == Kind::Directory;
        let folders = script.path.ancestors().skip(usize::from(!is_folder));
        let candidates: Vec<&Path> = folders.take_while(|folder| !caller.is_too_wide(folder)).collect();
        let marked = match ecosystem? {
            Ecosystem::Node => node_package(&candidates),
            Ecosystem::Python => python_package(&candidates),
        };
        if marked.is_none() && is_folder {
            return candidates.first().map(|folder| Self::named_after(folder));
        }
        marked
    }

    /// Whether its dependencies are installed beside it.
    pub fn has_modules(&self) -> bool {
        [MODULES, "vendor"].iter().any(|name| self.root.join(name).is_dir())
    }

    pub fn named_after(root: &Path) -> Self {
        Self { root: root.to_owned(), name: root.file_name().unwrap_or_default().to_string_lossy().into_owned() }
    }
}

pub const MODULES: &str = "node_modules";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub name: Option<String>,
    pub version: String,
    pub dependencies: BTreeMap<String, IgnoredAny>,
    pub bin: Value,
}

pub fn manifest(folder: &Path) -> Option<Manifest> {
    ["package.json", "deno.json", "deno.jsonc"]
        .iter()
        .find_map(|name| read_small(&folder.join(name)))
        .map(|text| serde_json::from_str(&text).unwrap_or_default())
}

/// The nearest manifest with a name wins, since `dist/` often has one that only says `"type"`.
fn node_package(candidates: &[&Path]) -> Option<Package> {
    let mut nameless = None;
    for &folder in candidates.iter().take_while(|folder| !folder.ends_with(MODULES)) {
        match manifest(folder) {
            Some(Manifest { name: Some(name), .. }) => return Some(Package { root: folder.to_owned(), name }),
            Some(_) => nameless = nameless.or(Some(folder)),
            None => {}
        }
    }
    nameless.map(Package::named_after)
}

const PROJECT_FILES: [&str; 4] = ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"];
pub const VENV_FILE: &str = "pyvenv.cfg";

pub fn is_python_project(folder: &Path) -> bool {
    PROJECT_FILES.iter().any(|file| folder.join(file).exists())
}

/// The nearest project, or else the outermost importable package. A script that was installed into a venv belongs to
/// the venv, not to the project around it.
fn python_package(candidates: &[&Path]) -> Option<Package> {
    let has = |folder: &Path, file: &str| folder.join(file).exists();
    let mut outside_venv =
        candidates.iter().take_while(|folder| !folder.ends_with("bin") || !has(folder, "../pyvenv.cfg"));
    let project = outside_venv.find(|folder| is_python_project(folder));
    let importable = || candidates.iter().take_while(|folder| has(folder, "__init__.py")).last();
    project.or_else(importable).map(|root| Package::named_after(root))
}

/// What `-m` would find in the working directory, which Python searches first.
pub fn local_module(module: &str, cwd: &Path) -> Option<PathBuf> {
    if !module.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) || module.split('.').any(str::is_empty) {
        return None;
    }
    let relative = module.replace('.', "/");
    [format!("{relative}/__main__.py"), format!("{relative}.py")]
        .map(|file| cwd.join(file))
        .into_iter()
        .find(|it| it.is_file())
}
