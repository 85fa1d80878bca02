//! Finds out whether the working project, and not the command, would decide which code a launcher runs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_launchers::{Entrypoint, Kind, Syntax};

use super::launcher::LauncherCommand;
use crate::builtin::{SYSTEM, unversioned_name};

impl LauncherCommand<'_> {
    /// The project's program or folder that would be used. A command that names a folder or a script in it has asked for it.
    pub fn projects_copy(&mut self) -> Result<Option<PathBuf>> {
        let form = &self.form;
        if form.directory.is_some() || form.prefix.is_some() || matches!(form.kind, Kind::Project(Some(_))) {
            return Ok(None);
        }
        if self.syntax == Syntax::Uv && form.kind != Kind::Package {
            return Ok(self.python_project());
        }
        if let Some(mut start) = self.local_program()? {
            self.skips_project = true;
            let without_project = self.local_program();
            self.skips_project = false;
            if without_project?.as_ref() != Some(&start) {
                return Ok(start.pop());
            }
        }
        Ok(self.own_copy()?.filter(|own| own.is_in_project).map(|own| own.program))
    }

    fn python_project(&self) -> Option<PathBuf> {
        if self.script_with_dependencies().is_some() {
            return None;
        }
        let folder = self.project.clone().or_else(|| Some(self.venv()?.parent()?.to_owned()))?;
        let scripts = self.form.args.iter().filter_map(|arg| arg.split(':').next()).filter(|arg| arg.ends_with(".py"));
        // To any other program, a file among the arguments may be data.
        let runs_scripts = matches!(&self.form.entrypoint, Entrypoint::Named(program)
            if unversioned_name(Path::new(program)) == "python" || SYSTEM.launchers.contains(program));
        let names_its_script = runs_scripts
            && scripts.map(|arg| self.caller.cwd.join(arg)).any(|it| it.starts_with(&folder) && it.is_file());
        if names_its_script || self.caller.home.path.starts_with(&folder) { None } else { Some(folder) }
    }
}
