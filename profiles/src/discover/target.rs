//! Decides how a command is served: from the store, by its real launcher, or as the program that it is.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use bulkhead_launchers::{self as launchers, Form, Kind, Syntax};
use bulkhead_store::{Ecosystem, Source, Spec};

use super::docker::{WantedImage, engine_command};
use super::package::StoredPackage;
use super::paths::{existing, read_small};
use super::program::locate_program;
use super::runtimes::Toolbox;
use super::sources::Sources;
use super::{Caller, Fallback, Invocation};
use crate::builtin::unversioned_name;
use crate::policy::{ServerName, Settings};
use crate::profile::Profile;

pub enum Target {
    Program(Box<Invocation>),
    Package(Box<StoredPackage>),
    /// The real launcher fetches for itself, into the server's private home.
    Launcher(Box<Invocation>, Box<Fallback>),
    Image(Box<WantedImage>),
    /// It is an error only once it is known that the policy does not say `sandbox = false`.
    Refused(anyhow::Error, Decisive),
}

/// A launcher's command line, and all that is known of it so far.
pub struct Launch<'a> {
    pub command: &'a [String],
    pub launcher: PathBuf,
    pub syntax: Syntax,
    pub profile: Rc<Profile>,
    pub form: Form,
    pub toolbox: Toolbox,
    pub sources: Sources,
    /// For `uv run`.
    pub project: Option<PathBuf>,
    pub settings: &'a Settings,
    /// In the directory that the command asks for.
    pub caller: Caller,
}

impl Target {
    pub fn find(command: &[String], settings: &Settings, caller: &Caller) -> Result<Self> {
        let as_program = || Ok(Self::Program(Box::new(Invocation::find(command, settings, caller)?)));
        if let Some((profile, args)) = engine_command(command, settings, caller).filter(|_| settings.sandbox) {
            let wanted = WantedImage::new(profile, args, caller).map(Box::new);
            return Ok(wanted.map_or_else(|error| Self::Refused(error, Decisive::default()), Self::Image));
        }
        let Some((typed, args)) = command.split_first() else { return as_program() };
        let profile = match &settings.profile {
            Some(name) => Some(caller.profiles.named(name)?),
            None => caller.profiles.claiming(Path::new(typed)),
        };
        let Some((description, profile)) = profile.as_ref().and_then(|it| Some((it.launcher.as_ref()?, it.clone())))
        else {
            return as_program();
        };
        let Some(mut form) =
            launchers::parse(description, profile.arguments.as_ref(), unversioned_name(Path::new(typed)), args)
        else {
            return as_program();
        };
        let (launcher, before_shim) = locate_program(typed, settings, caller)?;
        if !is_vouched_for(&before_shim, settings, caller) {
            let mut invocation = Invocation::find(command, settings, caller)?;
            invocation.warnings.push(format!(
                "{} is not on PATH, so it is run as it is, with no registry\n  name it without a path, or add its folder to PATH",
                before_shim.display()
            ));
            return Ok(Self::Program(Box::new(invocation)));
        }
        let is_on_path = before_shim.parent().is_some_and(|folder| caller.search_path.iter().any(|it| it == folder));
        let toolbox = Toolbox::new(Some(launcher.as_path()).filter(|_| typed.contains('/') || !is_on_path), caller);
        let cwd = form
            .directory
            .as_ref()
            .map_or(Ok(caller.cwd.clone()), |it| existing(&caller.cwd.join(it)).map(|it| it.path))?;
        let (syntax, caller) = (description.syntax, Caller { cwd, ..caller.clone() });
        let by_variable = settings.variable("UV_PYTHON").or_else(|| std::env::var_os("UV_PYTHON"));
        let by_variable = by_variable.and_then(|request| launchers::python_versions(request.to_str()?)?);
        form.python = form.python.or(by_variable.filter(|_| syntax == Syntax::Uv));
        let sources = Sources::find(&form, description, (&launcher, &toolbox), settings, &caller)?;
        Launch { command, launcher, syntax, profile, form, toolbox, sources, project: None, settings, caller }.serve()
    }

    /// Everything in the command that decides which code runs.
    pub fn decisive(&self) -> &Decisive {
        match self {
            Self::Program(invocation) | Self::Launcher(invocation, _) => &invocation.decisive,
            Self::Package(package) => &package.decisive,
            Self::Image(image) => &image.decisive,
            Self::Refused(_, decisive) => decisive,
        }
    }

    /// The default name, and whether the server's own code has a say in it.
    pub fn default_name(&self) -> (ServerName, bool) {
        match self {
            Self::Program(invocation) => (invocation.default_name(), !invocation.scripts.is_empty()),
            Self::Launcher(invocation, _) => (invocation.default_name(), true),
            Self::Package(package) => (package.default_name(), false),
            Self::Image(image) => (image.default_name(), false),
            Self::Refused(..) => (ServerName::resembling("docker"), false),
        }
    }
}

#[derive(Clone, Default)]
pub struct Decisive {
    pub parts: Vec<String>,
    /// For people. It holds no argument, which may be a secret.
    pub summary: String,
    /// Whether the arguments may name code by a relative path, in a way that is not understood here.
    pub is_opaque: bool,
    /// Without a sandbox its launcher would take settings from the working directory.
    pub is_package: bool,
}

/// A repository can bring a program called `npx`, beside an `npm` that would get the registry's logins.
fn is_vouched_for(launcher: &Path, settings: &Settings, caller: &Caller) -> bool {
    let real_folder = launcher.parent().and_then(|folder| folder.canonicalize().ok());
    let on_path = caller.search_path.iter().filter(|folder| folder.is_absolute());
    let is_in_project =
        real_folder.as_ref().is_none_or(|it| it.starts_with(&caller.cwd) && !caller.is_too_wide(&caller.cwd));
    on_path.clone().any(|folder| launcher.parent() == Some(folder))
        || on_path.filter_map(|folder| folder.canonicalize().ok()).any(|folder| Some(folder) == real_folder)
        || !settings.distrusted && !is_in_project
}

impl Launch<'_> {
    fn serve(mut self) -> Result<Target> {
        let ecosystem = self.syntax.ecosystem();
        if let Kind::Project(named) = &self.form.kind {
            self.project = self.find_project(named.as_deref())?;
        }
        let local = self.local_program()?;
        if let Some(local) = local.clone().filter(|_| self.form.unserved.is_none()) {
            return self.as_program(local);
        }
        let is_unfit = |text: &String| matches!(Spec::parse(ecosystem, text).source, Source::Local | Source::Other);
        let reason = match self.form.unserved.take() {
            None if self.form.packages.iter().any(is_unfit) => {
                Some("a package that is a file, or needs a login".into())
            }
            None if self.project.is_some() && !self.form.packages.is_empty() => Some("--with in a project".into()),
            None if self.project.is_some() && self.venv().is_none() => Some("a project that has no .venv".into()),
            None if self.project.is_some() => Some("a program that the project's .venv lacks".into()),
            None if self.script_with_dependencies().is_some() => {
                Some("a script that lists its own dependencies".into())
            }
            None if self.syntax != Syntax::Npx && ecosystem == Ecosystem::Npm && !self.has_npm() => {
                Some("npm packages without npm and node".into())
            }
            other => other,
        };
        let own_copy = self.own_copy()?;
        let Some(reason) = reason else { return Ok(Target::Package(Box::new(StoredPackage::new(self, own_copy)?))) };
        let unseen = local.and_then(|start| self.unseen_by_launcher(start)).or(own_copy.map(|own| own.program));
        let refusal = unseen.map(|program| {
            anyhow!(
                "you have installed {0} by hand, but the store cannot serve {reason}, and the real launcher would not see your copy\n  \
                 make {0} the entry's command, with the server's own arguments",
                program.display()
            )
        });
        self.fall_back(reason, refusal)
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

    fn has_npm(&self) -> bool {
        ["npm", "node"].iter().all(|name| self.toolbox.find(name, &self.caller).is_ok())
    }

    fn find_project(&self, named: Option<&str>) -> Result<Option<PathBuf>> {
        let start = existing(&self.caller.cwd.join(named.unwrap_or(".")))?.path;
        let mut folders = start.ancestors().take_while(|folder| !self.caller.is_too_wide(folder));
        let project = folders.find(|folder| folder.join("pyproject.toml").is_file());
        Ok(project.filter(|_| self.script_with_dependencies().is_none()).map(Path::to_owned))
    }

    pub fn script_with_dependencies(&self) -> Option<PathBuf> {
        let script = self.form.args.first().filter(|_| self.form.kind != Kind::Package && self.syntax == Syntax::Uv)?;
        let path = self.caller.cwd.join(script);
        read_small(&path.canonicalize().ok()?)?.lines().any(|line| line.trim_end() == "# /// script").then_some(path)
    }
}
