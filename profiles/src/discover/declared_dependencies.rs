//! What `uv run` would install for a script that lists its dependencies, or for a project that has no venv yet.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bulkhead_launchers::python_versions;
use bulkhead_settings::input;
use bulkhead_store::{Ecosystem, EditableProject, Source, Spec, digest};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::launcher::LauncherCommand;

const PUBLIC_INDEX: &str = "https://pypi.org/simple";
/// These choose other dependencies than the usual ones.
const SELECTING_FLAGS: [&str; 5] = ["--extra", "--all-extras", "--group", "--package", "--no-sync"];
/// These build a project without writing into its folder.
const BACKENDS: [&str; 4] = ["hatchling.build", "uv_build", "flit_core.buildapi", "poetry.core.masonry.api"];
/// Of the ways by which a lock's packages are reached.
const MAX_WAYS: usize = 5000;

pub struct Declared {
    pub packages: Vec<String>,
    pub python: Option<String>,
    /// Set for a project that is itself a package.
    pub project: Option<EditableProject>,
}

/// A script's block, or the `[project]` of a project.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Metadata {
    dependencies: Vec<String>,
    requires_python: Option<String>,
    dynamic: Vec<String>,
    tool: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Project {
    project: Metadata,
    build_system: Option<BuildSystem>,
    dependency_groups: Groups,
    tool: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    build_backend: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    dev: Vec<String>,
}

#[derive(Deserialize)]
struct Lock {
    package: Vec<Locked>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Locked {
    name: String,
    version: String,
    source: BTreeMap<String, String>,
    dependencies: Vec<Edge>,
    optional_dependencies: BTreeMap<String, Vec<Edge>>,
    dev_dependencies: BTreeMap<String, Vec<Edge>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edge {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    extra: Vec<String>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    bulkhead_settings::parse(&input::file(path, input::LARGE).ok()?, "").ok()
}

impl LauncherCommand<'_> {
    /// `None` if it takes uv itself to know, as it does where the file has settings of uv's.
    pub fn declared_dependencies(&self) -> Option<Declared> {
        let own_flags = &self.command[..self.command.len().saturating_sub(self.form.args.len())];
        let has_flag = |flag: &str| own_flags.iter().any(|word| word.split('=').next() == Some(flag));
        if SELECTING_FLAGS.into_iter().any(has_flag) {
            return None;
        }
        let mut editable = None;
        let (metadata, locked, folder) = match (self.script_with_dependencies(), &self.project) {
            (Some(script), _) if !script.with_extension("py.lock").exists() => {
                (in_script(&input::file(&script, input::LARGE).ok()?)?, Vec::new(), None)
            }
            (None, Some(project)) if self.venv().is_none() => {
                let (metadata, locked);
                (metadata, locked, editable) = of_project(project, !has_flag("--no-dev"))?;
                (metadata, locked, Some(project))
            }
            _ => return None,
        };
        let packages = [metadata.dependencies, locked, self.form.packages.clone()].concat();
        let is_listed = |text: &String| matches!(Spec::parse(Ecosystem::Pypi, text).source, Source::Registry { .. });
        if metadata.tool.contains_key("uv") || packages.is_empty() || !packages.iter().all(is_listed) {
            return None;
        }
        let pinned = folder.and_then(|folder| input::file(folder.join(".python-version"), input::SMALL).ok());
        let python = match pinned.or(metadata.requires_python) {
            _ if self.form.python.is_some() => self.form.python.clone(),
            Some(request) => python_versions(request.trim())?,
            None => None,
        };
        Some(Declared { packages, python, project: editable })
    }
}

fn in_script(text: &str) -> Option<Metadata> {
    let lines = text.lines().map(str::trim_end).skip_while(|line| *line != "# /// script").skip(1);
    let block: Vec<&str> = lines.take_while(|line| *line != "# ///").map(|line| line.trim_start_matches('#')).collect();
    bulkhead_settings::parse(&block.join("\n"), "").ok()
}

/// Also returns the versions that its lock has, and the project if it has to be installed too.
fn of_project(folder: &Path, with_dev: bool) -> Option<(Metadata, Vec<String>, Option<EditableProject>)> {
    let text = input::file(folder.join("pyproject.toml"), input::LARGE).ok()?;
    let Project { project: mut metadata, build_system, dependency_groups, tool } =
        bulkhead_settings::parse(&text, "").ok()?;
    let is_in_workspace = folder.ancestors().skip(1).any(|above| above.join("uv.lock").exists());
    let has_other_backend = build_system.as_ref().is_some_and(|it| !BACKENDS.contains(&it.build_backend.as_str()));
    let hides_dependencies =
        metadata.dynamic.iter().any(|key| key.contains("dependencies") || key == "requires-python");
    if has_other_backend || hides_dependencies || folder.join("uv.toml").exists() || is_in_workspace {
        return None;
    }
    let editable = build_system.map(|_| EditableProject { folder: folder.into(), digest: digest([&text]) });
    metadata.tool = tool;
    if with_dev {
        metadata.dependencies.extend(dependency_groups.dev);
    }
    let lock = folder.join("uv.lock");
    let locked = if lock.exists() { locked_versions(&read(&lock)?, with_dev)? } else { Vec::new() };
    Some((metadata, locked, editable))
}

/// Each package that the project leads to, with the conditions on the way there.
fn locked_versions(lock: &Lock, with_dev: bool) -> Option<Vec<String>> {
    let is_root = |package: &&Locked| {
        ["virtual", "editable"].iter().any(|kind| package.source.get(*kind).is_some_and(|it| it == "."))
    };
    let root = lock.package.iter().find(is_root)?;
    let of_dev = if with_dev { root.dev_dependencies.get("dev") } else { None };
    let first = root.dependencies.iter().chain(of_dev.into_iter().flatten());
    let mut pending: Vec<(&Edge, BTreeSet<&str>)> = first.map(|edge| (edge, BTreeSet::new())).collect();
    let (mut seen, mut requirements) = (BTreeSet::new(), BTreeSet::new());
    while let Some((edge, mut markers)) = pending.pop() {
        markers.extend(edge.marker.as_deref());
        let is_meant =
            |it: &&Locked| it.name == edge.name && edge.version.as_ref().is_none_or(|own| *own == it.version);
        let package = lock.package.iter().find(is_meant)?;
        if package.source.get("registry")? != PUBLIC_INDEX || seen.len() > MAX_WAYS {
            return None;
        }
        if !seen.insert((&package.name, &package.version, &edge.extra, markers.clone())) {
            continue;
        }
        let conditions: Vec<String> = markers.iter().map(|marker| format!("({marker})")).collect();
        let separator = if conditions.is_empty() { "" } else { " ; " };
        requirements.insert(format!("{}=={}{separator}{}", package.name, package.version, conditions.join(" and ")));
        let of_extras = edge.extra.iter().filter_map(|extra| package.optional_dependencies.get(extra)).flatten();
        pending.extend(package.dependencies.iter().chain(of_extras).map(|next| (next, markers.clone())));
    }
    Some(requirements.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_gives_each_version_with_the_conditions_that_lead_to_it() {
        let listed = |name: &str, rest: &str| {
            format!("[[package]]\nname = '{name}'\nversion = '1'\nsource.registry = '{PUBLIC_INDEX}'\n{rest}\n")
        };
        let text = [
            "[[package]]\nname = 'own'\nsource.virtual = '.'\ndependencies = [{ name = 'a', extra = ['x'] }]\n".into(),
            listed("a", "optional-dependencies.x = [{ name = 'b', marker = \"os_name == 'nt'\" }]"),
            listed("b", "dependencies = [{ name = 'c' }]"),
            listed("c", "dependencies = [{ name = 'b' }]"),
            listed("unused", ""),
        ]
        .concat();
        let versions = |text: &str| locked_versions(&bulkhead_settings::parse(text, "").unwrap(), true);
        assert_eq!(versions(&text).unwrap(), ["a==1", "b==1 ; (os_name == 'nt')", "c==1 ; (os_name == 'nt')"]);
        assert_eq!(versions(&text.replace("pypi.org", "other.example")), None);
    }
}
