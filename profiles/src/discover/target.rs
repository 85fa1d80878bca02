//! Finds how a command is served: from the store, by its real launcher, or as the program that it is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use bulkhead_launchers::{self as launchers, Kind, Syntax};
use bulkhead_policy::{ServerName, Settings, may_install_with, may_run_projects_copy};
use bulkhead_settings::remote::is_remote;
use bulkhead_store::{Ecosystem, Source, Spec};
use tracing::debug;

use super::caller::Caller;
use super::decisive::Decisive;
use super::docker::{WantedImage, engine_command};
use super::fallback::Fallback;
use super::invocation::Invocation;
use super::launcher::LauncherCommand;
use super::own_copy::OwnCopy;
use super::package::StoredPackage;
use super::program::locate_program;
use super::remote;
use super::runtimes::RuntimeLocator;
use super::sources::Sources;
use crate::builtin::unversioned_name;
use crate::catalog;
use crate::paths::existing;

pub enum Target {
    Program(Box<Invocation>),
    Package(Box<StoredPackage>),
    /// The real launcher fetches for itself, into the server's private home.
    Launcher(Box<Invocation>, Box<Fallback>),
    Image(Box<WantedImage>),
}

impl Target {
    pub fn find(command: &[String], settings: &Settings, caller: &Caller) -> Result<Self> {
        if command.first().is_some_and(|word| is_remote(word)) {
            return Ok(Self::Program(Box::new(remote::invocation(command, settings, caller)?)));
        }
        if settings.is_sandboxed()
            && let Some((profile, args)) = engine_command(command, settings, caller)
        {
            debug!("the profile {} reads the command as a container engine's", profile.name);
            return Ok(Self::Image(Box::new(WantedImage::new(profile, args, caller)?)));
        }
        let as_program = || Ok(Self::Program(Box::new(Invocation::find(command, settings, caller)?)));
        let Some((typed, args)) = command.split_first() else { return as_program() };
        let profile = match settings.profile() {
            Some(name) => Some(caller.profiles.named(name)?),
            None => caller.profiles.claiming(Path::new(typed)),
        };
        let Some((description, profile)) = profile.as_ref().and_then(|it| Some((it.launcher.as_ref()?, it.clone())))
        else {
            return as_program();
        };
        let program = unversioned_name(Path::new(typed));
        let Some(mut form) = launchers::parse(description, profile.arguments.as_ref(), program, args) else {
            debug!("this use of {program} launches no package");
            return as_program();
        };
        let (launcher, before_shim) = locate_program(typed, settings, caller)?;
        debug!("the profile {} reads the command of the launcher {}", profile.name, launcher.display());
        if !may_bring_installer(&before_shim, settings, caller) {
            let mut invocation = Invocation::find(command, settings, caller)?;
            invocation.warnings.push(format!(
                "{} is not on PATH, so it is run as it is, with no registry\n  name it without a path, or add its folder to PATH",
                before_shim.display()
            ));
            return Ok(Self::Program(Box::new(invocation)));
        }
        let is_on_path = before_shim.parent().is_some_and(|folder| caller.search_path.iter().any(|it| it == folder));
        let beside = if typed.contains('/') || !is_on_path { Some(launcher.as_path()) } else { None };
        let locator = RuntimeLocator::new(beside, caller);
        let mut caller = caller.clone();
        if let Some(directory) = &form.directory {
            caller.cwd = existing(&caller.cwd.join(directory))?.path;
        }
        let syntax = description.syntax;
        let by_variable = settings.variables().value("UV_PYTHON").or(settings.environment().get("UV_PYTHON"));
        if syntax == Syntax::Uv && form.python.is_none() {
            form.python = by_variable.and_then(|request| launchers::python_versions(request.to_str()?)?);
        }
        let sources = Sources::find(&form, description, (&launcher, &locator), settings, &caller)?;
        let (project, skips_project) = (None, false);
        serve(LauncherCommand {
            command,
            launcher,
            syntax,
            profile,
            form,
            locator,
            sources,
            project,
            skips_project,
            settings,
            caller,
        })
    }

    /// Everything in the command that decides which code runs.
    pub fn decisive(&self) -> &Decisive {
        match self {
            Self::Program(invocation) | Self::Launcher(invocation, _) => &invocation.decisive,
            Self::Package(package) => &package.decisive,
            Self::Image(image) => &image.decisive,
        }
    }

    /// Without their versions. An image counts as a package.
    pub fn packages(&self) -> Vec<String> {
        match self {
            Self::Program(invocation) | Self::Launcher(invocation, _) => {
                invocation.packages.iter().map(|(_, name)| name.clone()).collect()
            }
            Self::Package(package) => package.order.specs().map(|spec| spec.real_name()).collect(),
            Self::Image(image) => vec![image.reference.name()],
        }
    }

    /// The default name, and whether the server's own code has a say in it.
    pub fn default_name(&self) -> (ServerName, bool) {
        match self {
            Self::Program(invocation) => (invocation.default_name(), !invocation.scripts.is_empty()),
            Self::Launcher(invocation, _) => (invocation.default_name(), true),
            Self::Package(package) => (package.default_name(), package.own_code.is_some()),
            Self::Image(image) => (image.default_name(), false),
        }
    }

    fn warnings(&mut self) -> &mut Vec<String> {
        match self {
            Self::Program(invocation) | Self::Launcher(invocation, _) => &mut invocation.warnings,
            Self::Package(package) => &mut package.warnings,
            Self::Image(image) => &mut image.warnings,
        }
    }
}

fn may_bring_installer(launcher: &Path, settings: &Settings, caller: &Caller) -> bool {
    let real_folder = launcher.parent().and_then(|folder| folder.canonicalize().ok());
    let on_path = caller.search_path.iter().filter(|folder| folder.is_absolute());
    let is_in_project =
        real_folder.as_ref().is_none_or(|it| it.starts_with(&caller.cwd) && !caller.is_too_wide(&caller.cwd));
    on_path.clone().any(|folder| launcher.parent() == Some(folder))
        || on_path.filter_map(|folder| folder.canonicalize().ok()).any(|folder| Some(folder) == real_folder)
        || may_install_with(settings, is_in_project)
}

/// Takes the code that the launcher would take, unless that is a project's copy which may not run.
fn serve(mut launch: LauncherCommand) -> Result<Target> {
    if let Kind::Project(named) = &launch.form.kind {
        launch.project = launch.find_project(named.as_deref())?;
    }
    let Some(copy) = launch.projects_copy()? else { return choose(launch, None) };
    let catalog = catalog::entry_among(&launch.package_names(), &launch.caller.dirs)?;
    let Err(refusal) = may_run_projects_copy(launch.settings, catalog.as_ref().map(|(_, preset)| preset)) else {
        debug!("{} is the project's copy of the package, and may run", copy.display());
        return choose(launch, Some(copy));
    };
    let warning = format!("passes over {}, which is the project's, because {refusal}", copy.display());
    debug!("{warning}");
    (launch.project, launch.skips_project) = (None, true);
    let mut target = choose(launch, None).with_context(|| format!("{warning}\n  without it"))?;
    // Nothing keeps the real launcher from that copy.
    if let Target::Launcher(invocation, _) = &mut target {
        invocation.projects_copy = Some(copy);
    }
    target.warnings().push(warning);
    Ok(target)
}

fn choose(mut launch: LauncherCommand, projects_copy: Option<PathBuf>) -> Result<Target> {
    let (local, packages) = (launch.local_program()?, launch.package_names());
    if let (Some(start), None) = (&local, &launch.form.unserved) {
        debug!("the command runs {}, which is on this machine already", start[start.len() - 1].display());
        let mut invocation = launch.as_program(start)?;
        // As in `uv run python -m tool`, the program itself may take its code from the project.
        let of_program = if launch.form.directory.is_none() { invocation.projects_copy.take() } else { None };
        let projects_copy = projects_copy.or(of_program);
        return Ok(Target::Program(Box::new(Invocation { projects_copy, packages, ..invocation })));
    }
    if launch.form.unserved.is_none()
        && launch.project_setting().is_none()
        && let Some(declared) = launch.declared_dependencies()
    {
        debug!("the store installs the dependencies that the script or the project declares");
        let own_code = launch.own_code()?;
        (launch.form.packages, launch.form.python) = (declared.packages, declared.python);
        let package = StoredPackage::new(launch, None, projects_copy)?;
        return Ok(Target::Package(Box::new(package.for_own_code(own_code, declared.project))));
    }
    let own_copy = launch.own_copy()?;
    let Some(reason) = launch.form.unserved.take().or_else(|| why_unserved(&launch).map(str::to_owned)) else {
        // The first release left these to the real launcher, and a home and a table go by that identity.
        let has_ssh_source = launch.form.packages.iter().any(|package| package.contains("git+ssh://"));
        let has_range = launch.form.python.as_ref().is_some_and(|request| request.contains('<'));
        let former = if has_range || has_ssh_source { Some(Box::new(launch.own_code()?.decisive)) } else { None };
        let mut package = StoredPackage::new(launch, own_copy, projects_copy)?;
        package.decisive.former = former.or(package.decisive.former.take());
        return Ok(Target::Package(Box::new(package)));
    };
    debug!("the store cannot serve {reason}");
    let refusal = unseen_copy(&launch, local, own_copy).map(|program| {
        anyhow!(
            "you have installed {0} by hand, but the store cannot serve {reason}, and the real launcher would not see your copy\n  \
             make {0} the entry's command, with the server's own arguments",
            program.display()
        )
    });
    let (invocation, fallback) = launch.fall_back(reason, refusal)?;
    let invocation = Box::new(Invocation { projects_copy, packages, ..invocation });
    Ok(match fallback {
        Some(fallback) => Target::Launcher(invocation, Box::new(fallback)),
        None => Target::Program(invocation),
    })
}

fn why_unserved(launch: &LauncherCommand) -> Option<&'static str> {
    let (ecosystem, form) = (launch.syntax.ecosystem(), &launch.form);
    let is_unfit = |text: &String| matches!(Spec::parse(ecosystem, text).source, Source::Local | Source::Other);
    if form.packages.iter().any(is_unfit) {
        Some("a package that is a file, or needs a login")
    } else if launch.project.is_some() && !form.packages.is_empty() {
        Some("--with in a project")
    } else if launch.project.is_some() && launch.venv().is_none() {
        Some("a project that has no .venv")
    } else if launch.project.is_some() {
        Some("a program that the project's .venv lacks")
    } else if launch.script_with_dependencies().is_some() {
        Some("a script that lists its own dependencies")
    } else if launch.syntax != Syntax::Npx && ecosystem == Ecosystem::Npm && !launch.has_npm() {
        Some("npm packages without npm and node")
    } else {
        None
    }
}

fn unseen_copy(launch: &LauncherCommand, local: Option<Vec<PathBuf>>, own_copy: Option<OwnCopy>) -> Option<PathBuf> {
    local.and_then(|start| launch.unseen_by_launcher(start)).or(own_copy.map(|own| own.program))
}
