//! A launcher's command line, and all that is known of it so far.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bulkhead_launchers::{Form, Kind, Syntax};
use bulkhead_policy::Settings;
use bulkhead_store::{Ecosystem, Source, Spec};

use super::caller::Caller;
use super::runtimes::RuntimeLocator;
use super::sources::Sources;
use crate::paths::{existing, read_small};
use crate::profile::Profile;

pub struct LauncherCommand<'a> {
    pub command: &'a [String],
    pub launcher: PathBuf,
    pub syntax: Syntax,
    pub profile: Arc<Profile>,
    pub form: Form,
    pub locator: RuntimeLocator,
    pub sources: Sources,
    /// For `uv run`.
    pub project: Option<PathBuf>,
    /// Whether the packages and the venv of the working project are passed over.
    pub skips_project: bool,
    pub settings: &'a Settings,
    /// In the directory that the command asks for.
    pub caller: Caller,
}

impl LauncherCommand<'_> {
    /// Without their versions. After a flag that is not known, any argument may be the package.
    pub fn package_names(&self) -> Vec<(Ecosystem, String)> {
        let ecosystem = self.syntax.ecosystem();
        let mut specs: Vec<Spec> = self.form.packages.iter().map(|typed| Spec::parse(ecosystem, typed)).collect();
        if self.form.has_unknown_flag {
            let guesses = self.form.args.iter().map(|arg| Spec::parse(ecosystem, arg));
            specs.extend(guesses.filter(|spec| matches!(spec.source, Source::Registry { .. } | Source::Alias)));
        }
        specs.iter().map(|spec| (ecosystem, spec.real_name())).collect()
    }

    /// Where npm starts to look for a project.
    pub fn npm_folder(&self) -> PathBuf {
        let named = self.form.prefix.as_ref().and_then(|prefix| self.caller.cwd.join(prefix).canonicalize().ok());
        named.unwrap_or_else(|| self.caller.cwd.clone())
    }

    /// The file, and the key in it, by which the plain launcher would take a package from the project's own source.
    pub fn project_setting(&self) -> Option<(PathBuf, String)> {
        let (registry, cwd) = (&self.sources.registry, &self.caller.cwd);
        match self.syntax {
            // In a project, its settings are for its own dependencies.
            Syntax::Uv if self.form.kind == Kind::Package || self.project.is_some() => None,
            Syntax::Uv => registry.uv_project_setting(cwd),
            syntax => registry.npm_project_setting(&self.form.packages, &self.npm_folder(), syntax == Syntax::Bun),
        }
    }

    pub fn has_npm(&self) -> bool {
        ["npm", "node"].iter().all(|name| self.locator.find(name, &self.caller).is_ok())
    }

    pub fn find_project(&self, named: Option<&str>) -> Result<Option<PathBuf>> {
        let start = existing(&self.caller.cwd.join(named.unwrap_or(".")))?.path;
        if self.script_with_dependencies().is_some() {
            return Ok(None);
        }
        let mut folders = start.ancestors().take_while(|folder| !self.caller.is_too_wide(folder));
        let project = folders.find(|folder| folder.join("pyproject.toml").is_file());
        Ok(project.map(Path::to_owned))
    }

    pub fn script_with_dependencies(&self) -> Option<PathBuf> {
        if self.form.kind == Kind::Package || self.syntax != Syntax::Uv {
            return None;
        }
        let path = self.caller.cwd.join(self.form.args.first()?);
        read_small(&path.canonicalize().ok()?)?.lines().any(|line| line.trim_end() == "# /// script").then_some(path)
    }
}
