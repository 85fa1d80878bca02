//! Code that is on this machine already, where the launcher would run that. The registry's package of the same name may
//! be a stranger's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_launchers::{Entrypoint, Kind, Syntax};
use bulkhead_policy::proposals::Access;
use bulkhead_store::{Ecosystem, Source, Spec};

use super::invocation::Invocation;
use super::launcher::LauncherCommand;
use super::manifests::{MODULES, Manifest, manifest};

impl LauncherCommand<'_> {
    /// The start of the command that runs it.
    pub fn local_program(&self) -> Result<Option<Vec<PathBuf>>> {
        let form = &self.form;
        if self.syntax != Syntax::Uv {
            // npm makes a package's program executable only when it installs it.
            let is_script =
                |path: &Path| path.extension().is_some_and(|it| ["js", "mjs", "cjs"].iter().any(|own| it == *own));
            let Some(path) = self.node_program() else { return Ok(None) };
            return Ok(match (self.syntax, &form.runtime_args) {
                (_, None) if is_script(&path) => Some(vec!["node".into(), path]),
                (_, None) => Some(vec![path]),
                (Syntax::Bun, Some(_)) => Some(vec![self.locator.find("bun", &self.caller)?, "--bun".into(), path]),
                _ => None,
            });
        }
        let (Entrypoint::Named(program), [], None) =
            (&form.entrypoint, &form.packages[..], self.script_with_dependencies())
        else {
            return Ok(None);
        };
        Ok(match self.venv().map(|venv| venv.join("bin").join(program)).filter(|path| path.is_file()) {
            Some(path) => Some(vec![path]),
            None if self.project.is_some() => None,
            None if ["python", "python3"].contains(&program.as_str()) => {
                Some(vec![self.locator.pythons(form.python.as_deref(), &self.caller)?.remove(0).program])
            }
            None => Some(vec![program.into()]),
        })
    }

    /// The program at the end of `start`, if the real launcher would miss it, and fetch the registry's package of its name.
    pub fn unseen_by_launcher(&self, mut start: Vec<PathBuf>) -> Option<PathBuf> {
        let package = Spec::parse(Ecosystem::Npm, self.form.packages.first()?);
        if self.syntax == Syntax::Uv || !matches!(package.source, Source::Registry { .. }) {
            return None;
        }
        let program = start.pop()?;
        let mut granted = self.settings.asked_paths().into_iter().filter(|(access, _)| *access != Access::Hide);
        let shows_it = |path: &Path| self.caller.locate(path).canonicalize().is_ok_and(|it| program.starts_with(it));
        if granted.any(|(_, path)| shows_it(&path.value)) { None } else { Some(program) }
    }

    /// A member of a workspace uses the one at its root. Outside a project, the nearest counts.
    pub fn venv(&self) -> Option<PathBuf> {
        if self.form.kind == Kind::Package {
            return None;
        }
        let start = self.project.as_ref().unwrap_or(&self.caller.cwd);
        let is_owner = |folder: &&Path| self.project.is_none() || folder.join("pyproject.toml").is_file();
        let mut venvs = self.searched(start).filter(is_owner).map(|folder| folder.join(".venv"));
        venvs.find(|venv| venv.join("pyvenv.cfg").is_file())
    }

    /// The folders in which the launcher looks for installed code. HOME is the user's own, and no project's.
    fn searched<'p>(&self, start: &'p Path) -> impl Iterator<Item = &'p Path> {
        start.ancestors().filter(|folder| !self.skips_project || self.caller.home.path.starts_with(folder))
    }

    fn node_program(&self) -> Option<PathBuf> {
        let packages: Vec<Option<PathBuf>> = self.form.packages.iter().map(|typed| self.node_package(typed)).collect();
        match (&self.form.entrypoint, &packages[..]) {
            (Entrypoint::OfPackage, [package]) => {
                self.program_called(&self.form.packages[0]).or_else(|| program_of(package.as_ref()?, None))
            }
            (Entrypoint::Named(program), _) if packages.iter().all(Option::is_some) => {
                packages.iter().flatten().find_map(|package| program_of(package, Some(program)))
            }
            _ => None,
        }
    }

    /// One of the project's own, or of its dependencies'.
    fn program_called(&self, name: &str) -> Option<PathBuf> {
        if name.contains(['/', '@']) || name.starts_with('.') {
            return None;
        }
        let start = self.npm_folder();
        let folders = || self.searched(&start);
        let own =
            folders().find(|folder| folder.join("package.json").is_file()).and_then(|it| program_of(it, Some(name)));
        own.or_else(|| folders().map(|it| it.join(MODULES).join(".bin").join(name)).find(|path| path.is_file()))
    }

    fn node_package(&self, typed: &str) -> Option<PathBuf> {
        let name = match Spec::parse(Ecosystem::Npm, typed).source {
            Source::Local => return Some(self.caller.cwd.join(typed.trim_start_matches("file:"))),
            Source::Registry { name } => name,
            _ => return None,
        };
        let start = self.npm_folder();
        let near = self.searched(&start).map(|folder| folder.join(MODULES).join(&name));
        // Any other global package keeps the identity of the registry's, and is found by `own_copy`.
        let prefix = self.sources.registry.global_prefix.as_deref();
        let global = prefix.map(|prefix| prefix.join("lib").join(MODULES).join(&name));
        let global = global.filter(|path| path.is_symlink() || self.form.forbids_install);
        let wanted = typed.strip_prefix(&name)?.trim_start_matches('@');
        near.chain(global).find(|path| manifest(path).is_some_and(|found| is_among(&found.version, wanted)))
    }

    pub fn as_program(&self, start: &[PathBuf]) -> Result<Invocation> {
        let command: Vec<String> =
            start.iter().map(|it| it.display().to_string()).chain(self.form.args.clone()).collect();
        let mut invocation = Invocation::with_profile(&command, None, self.settings, &self.caller)?;
        if let Some(Source::Registry { name }) =
            self.form.packages.first().map(|it| Spec::parse(Ecosystem::Npm, it).source)
        {
            invocation.warnings.push(format!(
                "running {}, which is installed here, with no grant from the catalog\n  for the registry's, write {name}@latest",
                command[start.len() - 1]
            ));
        }
        if let Some(project) = &self.project {
            invocation.add_project(project);
        }
        let named_project = if let Kind::Project(named) = &self.form.kind { named.as_ref() } else { None };
        invocation.is_relative = !self.form.directory.iter().chain(named_project).any(|folder| folder.starts_with('/'));
        invocation.start_in = Some(self.caller.cwd.clone());
        Ok(invocation)
    }
}

/// A tag is the registry's to resolve.
pub fn is_among(version: &str, wanted: &str) -> bool {
    let in_range = || Some(wanted.parse::<nodejs_semver::Range>().ok()?.satisfies(&version.parse().ok()?));
    ["", "*", version].contains(&wanted) || in_range() == Some(true)
}

/// The program of that name, or else the one that npx would choose.
fn program_of(package: &Path, wanted: Option<&str>) -> Option<PathBuf> {
    let Manifest { name, bin, .. } = manifest(package)?;
    let own = name.as_deref().and_then(|name| name.rsplit('/').next());
    let only = || bin.as_object().filter(|all| all.len() == 1 && wanted.is_none())?.values().next();
    let listed = || wanted.or(own).and_then(|name| bin.get(name)).or_else(only)?.as_str();
    let file = match bin.as_str() {
        Some(file) if wanted.is_none() || wanted == own => file,
        _ => listed()?,
    };
    let path = package.join(file).canonicalize().ok()?;
    path.starts_with(package.canonicalize().ok()?).then_some(path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn common_ranges() {
        assert!(
            ["", "1", "1.2", "1.2.3", "^1.1", "~1.2.0", ">=1", "1.x", "2 || 1"]
                .iter()
                .all(|wanted| super::is_among("1.2.3", wanted))
        );
        assert!(
            !["latest", "next", "2", "1.2.4", "^1.3", "~1.1", "^0.2"]
                .iter()
                .any(|wanted| super::is_among("1.2.3", wanted))
        );
    }
}
