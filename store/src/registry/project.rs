//! A project's own settings for npm, bun and uv. They never choose a source, since the project may be a stranger's. But
//! where the plain launcher would follow them, the user's source may have a stranger's package of the same name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bulkhead_settings::input;
use serde_json::Value;

use super::npm::{self, setting};
use super::npm_keys::keys_for;
use super::{Registry, Variables, bunfig, canonical, names_in, npmrc, pypi};
use crate::hostile;

/// These lead npm to other files of settings.
const REDIRECTING_KEYS: [&str; 3] = ["userconfig", "globalconfig", "prefix"];

#[derive(Clone)]
pub struct Project {
    pub folder: PathBuf,
    /// Pins the package of the user's own source.
    pub install_command: String,
}

/// As npm does, it reads past a byte that is not UTF-8.
fn text_of(path: &Path) -> Option<String> {
    let file = hostile::open(&path.canonicalize().ok()?).ok()?;
    Some(input::lossy_text(file, hostile::MAX_FILE).ok()?.trim_start_matches('\u{feff}').to_owned())
}

impl Registry {
    /// Fails if the project takes one of these dependencies from elsewhere.
    pub(crate) fn check_dependencies(&self, names: &[String], is_for_bun: bool) -> Result<()> {
        let Some(project) = &self.project else { return Ok(()) };
        match self.npm_project_setting(names, &project.folder, is_for_bun) {
            Some((file, key)) => Err(project_refusal(&file, &key, Some(&project.install_command))),
            None => Ok(()),
        }
    }

    /// The file, and the key in it, by which npm or bun in `cwd` would take one of `packages` from elsewhere.
    pub fn npm_project_setting(&self, packages: &[String], cwd: &Path, is_for_bun: bool) -> Option<(PathBuf, String)> {
        let is_root = |folder: &&Path| folder.join("package.json").is_file() || folder.join("node_modules").is_dir();
        let nearest = cwd.ancestors().find(is_root).unwrap_or(cwd);
        let has_workspaces =
            |folder: &&Path| text_of(&folder.join("package.json")).is_some_and(|it| it.contains("\"workspaces\""));
        let mut files: Vec<(PathBuf, Variables)> = Vec::new();
        for folder in [nearest].into_iter().chain(nearest.ancestors().skip(1).find(has_workspaces)) {
            let path = folder.join(".npmrc");
            let is_the_users = self.read_files.iter().any(|own| own.canonicalize().ok() == path.canonicalize().ok());
            if !is_the_users && let Some(text) = text_of(&path) {
                files.push((path, npmrc::parse(&text, &mut |name| std::env::var(name).ok())));
            }
            let path = folder.join("bunfig.toml");
            if is_for_bun && let Some(text) = text_of(&path) {
                files.push((path.clone(), bunfig::parse(&text, &path, &Variables::new()).unwrap_or_default()));
            }
        }
        files.into_iter().find_map(|(path, keys)| Some((path, self.deciding_key(keys, packages)?)))
    }

    fn deciding_key(&self, mut project: Variables, packages: &[String]) -> Option<String> {
        // A flag or a variable counts before a project's file.
        for (key, _) in npm::keys_in(&self.read_variables) {
            project.remove(&key);
        }
        if let Some(key) = REDIRECTING_KEYS.iter().find(|key| project.contains_key(**key)) {
            return Some((*key).into());
        }
        let value = |key: &str| project.get(key).or(setting(self, key));
        names_in(packages).find_map(|name| {
            let key = keys_for(&name, value("scope")).find(|key| value(key).is_some())?;
            let is_other = canonical(value(&key)?) != npm::url_for(self, &name);
            is_other.then(|| if project.contains_key(&key) { key } else { "scope".into() })
        })
    }

    /// The same for `uv run`. `uvx` reads no project's settings.
    pub fn uv_project_setting(&self, cwd: &Path) -> Option<(PathBuf, String)> {
        let table = |path: &Path| bulkhead_settings::parse::<BTreeMap<String, Value>>(&text_of(path)?, "").ok();
        let (path, keys) = cwd.ancestors().find_map(|folder| {
            let (own, shared) = (folder.join("uv.toml"), folder.join("pyproject.toml"));
            let in_shared = || Some(table(&shared)?.get("tool")?.get("uv")?.as_object()?.keys().cloned().collect());
            let in_own = table(&own).map(|table| table.into_keys().collect::<Vec<_>>());
            in_own.map(|keys| (own, keys)).or_else(|| Some((shared.clone(), in_shared()?)))
        })?;
        let key = keys.into_iter().find(|key| pypi::chooses_source(key))?;
        (!self.read_files.contains(&path)).then_some((path, key))
    }
}

/// `install` is a command that pins the package of the user's own source.
pub fn project_refusal(file: &Path, key: &str, install: Option<&str>) -> anyhow::Error {
    let own_file = if file.extension().is_some_and(|it| it == "toml") && !file.ends_with("bunfig.toml") {
        "~/.config/uv/uv.toml"
    } else {
        "~/.npmrc"
    };
    let otherwise = install.map(|it| format!("\n  or, for the package of your usual source, run: (cd / && {it})"));
    anyhow!(
        "`{key}` in {} names another source for its package or a dependency, and a project's settings never choose which code runs\n  \
         if you trust that source, name it in {own_file}{}",
        file.display(),
        otherwise.unwrap_or_default()
    )
}
