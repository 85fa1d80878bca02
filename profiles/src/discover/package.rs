//! A command that the store serves: what to install, and how to start it with no launcher.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bulkhead_launchers::{Entrypoint, Syntax};
use bulkhead_policy::proposals::Subject;
use bulkhead_policy::{Preset, ServerName, Settings, min_release_age_seconds};
use bulkhead_store::{Ecosystem, EditableProject, Installed, PackageRequest, Source, Spec};

use super::caller::Caller;
use super::decisive::Decisive;
use super::invocation::Invocation;
use super::launcher::LauncherCommand;
use super::own_copy::OwnCopy;
use super::runtimes::RuntimeLocator;
use super::sources::Sources;
use crate::builtin::{SYSTEM, unversioned_name};
use crate::profile::Profile;

pub struct StoredPackage {
    pub order: PackageRequest,
    pub sources: Sources,
    pub locator: RuntimeLocator,
    pub profile: Arc<Profile>,
    pub decisive: Decisive,
    pub start: Start,
    /// By a flag such as npx's `--no-install`.
    pub forbids_install: bool,
    /// It runs in place of the store's, under the same identity, so that its home and its policy table stay its own.
    pub own_copy: Option<OwnCopy>,
    /// A script or a project of the user's, of which the packages are only the dependencies.
    pub own_code: Option<Box<Invocation>>,
    /// Set if that project is a package itself.
    pub project: Option<EditableProject>,
    /// The program of `own_copy`, if it is the working project's.
    projects_copy: Option<PathBuf>,
    pub warnings: Vec<String>,
    /// A project's file that names another source for it, and the key in that file.
    pub project_setting: Option<(PathBuf, String)>,
}

#[derive(Clone)]
pub struct Start {
    entrypoint: Entrypoint,
    pub args: Vec<String>,
    /// bun or Deno, with its own arguments if it is to be the runtime.
    launcher: Option<(PathBuf, Option<Vec<String>>)>,
    /// The flags that keep that runtime from reading a project's settings.
    no_config: &'static str,
    /// The file among the arguments of a program that runs other code, such as tsx.
    script: Option<PathBuf>,
    pub cwd: PathBuf,
}

impl Start {
    fn script_among_arguments(&self) -> Option<PathBuf> {
        let is_script = |arg: &&str| SYSTEM.script_suffixes.iter().any(|suffix| arg.ends_with(suffix));
        // As in `mcp run server.py:app`.
        let files = self.args.iter().filter_map(|arg| arg.split(':').next()).filter(is_script);
        files.map(|arg| self.cwd.join(arg)).find(|path| path.is_file())
    }
}

/// Whether a package's program runs the code that its arguments name.
enum Runner {
    Yes,
    No,
    /// It does not, but apart from its scope it has the name of one that does, as `@maker/mcp` has.
    OnlyByName,
}

fn runner(order: &PackageRequest, entrypoint: &Entrypoint, caller: &Caller) -> Runner {
    let own_name = name_in(order.ecosystem, &order.packages[0]);
    let program = match entrypoint {
        Entrypoint::OfPackage => own_name.as_str(),
        Entrypoint::Named(program) if program.contains('/') => return Runner::Yes,
        Entrypoint::Named(program) => program,
        Entrypoint::Call(_) => return Runner::Yes,
    };
    let is_listed = |name: &str| SYSTEM.interpreters.iter().chain(&SYSTEM.launchers).any(|listed| listed == name);
    let name = unversioned_name(Path::new(program));
    if order.specs().any(|spec| spec.unversioned().starts_with('@') && is_listed(spec.unversioned())) {
        Runner::Yes
    } else if !is_listed(name) && caller.profiles.claiming(Path::new(name)).is_none() {
        Runner::No
    } else if program == own_name && order.packages.len() == 1 && order.packages[0].starts_with('@') {
        Runner::OnlyByName
    } else {
        Runner::Yes
    }
}

impl StoredPackage {
    pub fn new(launch: LauncherCommand, own_copy: Option<OwnCopy>, projects_copy: Option<PathBuf>) -> Result<Self> {
        let project_setting = launch.project_setting();
        let subject =
            Subject { packages: launch.package_names().into_iter().map(|(_, it)| it).collect(), ..Subject::default() };
        let LauncherCommand { launcher, syntax, profile, form, locator, sources, settings, caller, .. } = launch;
        let ecosystem = syntax.ecosystem();
        let order = PackageRequest {
            ecosystem,
            packages: form.packages.iter().map(|typed| Spec::parse(ecosystem, typed).text).collect(),
            options: form.options,
            registries: sources.chosen.clone(),
            for_bun: syntax == Syntax::Bun,
            python: form.python,
            min_release_age_seconds: min_release_age_seconds(settings, &subject),
        };
        // A runtime reads settings from the working directory, where they could load other code under this identity.
        let has_config = form.runtime_args.iter().flatten().any(|arg| arg == "-c" || arg.contains("-config"));
        let (launcher, no_config) = match syntax {
            Syntax::Bun => (Some((locator.find("bun", &caller)?, form.runtime_args)), "--config=/dev/null"),
            Syntax::Deno => (Some((launcher, form.runtime_args)), "--no-config --node-modules-dir=manual"),
            Syntax::Npx | Syntax::Uv => (None, ""),
        };
        let no_config = if has_config { "" } else { no_config };
        let (entrypoint, args, cwd) = (form.entrypoint, form.args, caller.cwd.clone());
        let mut start = Start { script: None, no_config, launcher, entrypoint, args, cwd };

        let mut decisive = match runner(&order, &start.entrypoint, &caller) {
            Runner::No => decisive(&profile, &order, &sources, &start, false),
            Runner::Yes => {
                start.script = start.script_among_arguments();
                decisive(&profile, &order, &sources, &start, true)
            }
            Runner::OnlyByName => {
                let as_runner = Start { script: start.script_among_arguments(), ..start.clone() };
                let former = Some(Box::new(decisive(&profile, &order, &sources, &as_runner, true)));
                Decisive { former, ..decisive(&profile, &order, &sources, &start, false) }
            }
        };
        if let Some(other) = own_copy.as_ref().filter(|own| own.folder.is_none()) {
            let path = other.program.canonicalize()?.display().to_string();
            decisive.summary += &format!(", running {path}");
            decisive.parts.push(format!("copy {path}"));
            decisive.former = None;
        }
        Ok(Self {
            order,
            sources,
            locator,
            profile,
            decisive,
            start,
            forbids_install: form.forbids_install,
            own_copy,
            own_code: None,
            project: None,
            projects_copy,
            warnings: Vec::new(),
            project_setting,
        })
    }

    /// Its identity does not change with its dependencies.
    pub fn for_own_code(mut self, own_code: Invocation, project: Option<EditableProject>) -> Self {
        self.start.script = None;
        Self { decisive: own_code.decisive.clone(), own_code: Some(Box::new(own_code)), project, ..self }
    }

    pub fn default_name(&self) -> ServerName {
        if let Some(own_code) = &self.own_code {
            return own_code.default_name();
        }
        let name = name_in(self.order.ecosystem, &self.order.packages[0]);
        // Many are called @maker/mcp.
        let scope = self.order.packages[0].strip_prefix('@').and_then(|rest| rest.split('/').next());
        match scope {
            Some(scope) if ["mcp", "server", "mcp-server", "cli"].contains(&name.as_str()) => {
                ServerName::resembling(&format!("{scope}-{name}"))
            }
            _ => ServerName::resembling(&name),
        }
    }

    /// The first package's name, if it comes from a registry.
    pub fn name(&self) -> Option<String> {
        match self.order.specs().next()?.source {
            Source::Registry { name } if self.own_code.is_none() => Some(name),
            _ => None,
        }
    }

    /// What the command does that the catalog's `entry` for the package `name` is not meant for.
    pub fn difference_from(&self, name: &str, entry: &Preset) -> Option<&'static str> {
        let is_its_own = |program: &String| {
            entry.commands.contains(program) || name.rsplit('/').next() == Some(&bulkhead_store::python_name(program))
        };
        let is_permission = |flag: &String| {
            ["run", "--bun", "-q", "--quiet", "--no-prompt", "-A", "-E", "-N", "-R", "-S", "-W", "--allow-", "--deny-"]
                .iter()
                .any(|known| flag.starts_with(known))
        };
        let runtime_args = self.start.launcher.iter().flat_map(|(_, args)| args).flatten();
        match &self.start.entrypoint {
            _ if self.own_copy.as_ref().is_some_and(|own| own.folder.is_none()) => {
                Some("runs a program of that name from elsewhere")
            }
            _ if self.order.packages.len() > 1 => Some("installs further packages"),
            _ if !self.order.registries.is_empty() => Some("chooses its own registry"),
            _ if !runtime_args.into_iter().all(is_permission) => Some("gives its runtime flags that can load code"),
            Entrypoint::Named(program) if !is_its_own(program) => Some("runs another program"),
            Entrypoint::Call(_) => Some("runs a shell"),
            _ => None,
        }
    }

    pub fn own_invocation(&self, own: &OwnCopy, settings: &Settings, caller: &Caller) -> Result<Invocation> {
        let mut invocation = own.invocation(&self.start.args, settings, caller)?;
        // A script of the entry's runs beside the package's code, as it does for one from the store.
        if let Some(script) = &self.start.script {
            invocation.add_script(script, caller)?;
            (invocation.takes_code, invocation.is_relative) = (true, true);
        }
        invocation.projects_copy = self.projects_copy.clone();
        invocation.start_in = Some(self.start.cwd.clone());
        Ok(invocation)
    }

    /// With nothing installed, it is only good for being shown.
    pub fn invocation(&self, installed: Option<&Installed>, caller: &Caller) -> Result<Invocation> {
        let (start, programs) = (&self.start, self.order.ecosystem.programs());
        let text = |path: &Path| path.display().to_string();
        let runs_itself = start.launcher.as_ref().and_then(|(launcher, args)| Some((launcher, args.as_ref()?)));
        let runtime = match (self.order.ecosystem, installed, runs_itself) {
            (_, _, Some((launcher, _))) => launcher.clone(),
            (Ecosystem::Npm | Ecosystem::Oci, ..) => self.locator.node(caller)?.program,
            (Ecosystem::Pypi, Some(installed), _) => installed.runtime.clone(),
            (Ecosystem::Pypi, None, _) => self.locator.pythons(self.order.python.as_deref(), caller)?.remove(0).program,
        };
        let mut args = Vec::new();
        if let Some((launcher, own_args)) = runs_itself {
            args.push(text(launcher));
            args.extend_from_slice(own_args);
            args.extend(start.no_config.split_whitespace().map(str::to_owned));
        }
        match &start.entrypoint {
            Entrypoint::OfPackage => {
                args.push(text(&installed.map_or(Ok(programs.clone()), Installed::default_program)?))
            }
            Entrypoint::Named(program) if runs_itself.is_some() => args.push(text(&programs.join(program))),
            Entrypoint::Named(program) => {
                let is_elsewhere = || program.contains('/') || self.locator.find(program, caller).is_ok();
                if let Some(installed) = installed
                    && !is_elsewhere()
                {
                    installed.program(program)?;
                }
                args.push(program.clone());
            }
            Entrypoint::Call(line) => args.extend(["/bin/sh", "-c", line].map(str::to_owned)),
        }
        args.extend_from_slice(&start.args);

        let mut invocation = Invocation::of_runtime(&runtime, args, caller)?;
        if let Some((launcher, _)) = &start.launcher {
            invocation.add_tool(launcher, caller)?;
        }
        if let Some(script) = &start.script {
            invocation.add_script(script, caller)?;
        }
        if matches!(&start.entrypoint, Entrypoint::Named(program) if unversioned_name(Path::new(program)) == "python") {
            invocation.add_module(&start.args, caller);
        }
        if let Some(own_code) = &self.own_code {
            invocation.scripts.extend_from_slice(&own_code.scripts);
            (invocation.is_relative, invocation.projects_copy) = (own_code.is_relative, self.projects_copy.clone());
        }
        invocation.first_on_path = Some(programs);
        invocation.start_in = Some(start.cwd.clone());
        Ok(invocation)
    }
}

/// No argument can hold a NUL, so no other command can pose as this one.
fn decisive(
    profile: &Profile,
    order: &PackageRequest,
    sources: &Sources,
    start: &Start,
    runs_other_code: bool,
) -> Decisive {
    let packages: Vec<String> = order.specs().map(|spec| spec.unversioned().to_owned()).collect();
    let mut registries = sources.registry.origin(order);
    let chosen: Vec<String> =
        order.registries.values().filter(|url| !registries.iter().any(|it| url.starts_with(it))).cloned().collect();
    registries.extend(chosen);
    let mut summary = format!("{} {}", profile.name, packages.join(" "));
    let mut parts = vec![format!("\0{}", profile.name)];
    parts.extend(packages.iter().map(|package| format!("package {package}")));
    parts.extend(registries.iter().map(|url| format!("registry {url}")));
    parts.extend(start.launcher.iter().flat_map(|(_, args)| args).flatten().map(|arg| format!("runtime {arg}")));
    match &start.entrypoint {
        Entrypoint::OfPackage => {}
        Entrypoint::Call(line) => parts.push(format!("call {line}")),
        Entrypoint::Named(program) => {
            parts.push(format!("program {program}"));
            summary += &format!(", running {program}");
        }
    }
    if runs_other_code {
        parts.extend(start.args.iter().map(|arg| format!("argument {arg}")));
        parts.extend(start.script.iter().map(|path| format!("script {}", path.display())));
        summary += " and its arguments";
    }
    for url in &registries {
        summary += &format!(", from {}", bulkhead_store::host_part(url));
    }
    Decisive { parts, summary, is_opaque: runs_other_code, is_package: true, former: None }
}

/// The last part of a package's name, or of its repository's.
pub fn name_in(ecosystem: Ecosystem, typed: &str) -> String {
    let spec = Spec::parse(ecosystem, typed);
    let clean = bulkhead_store::without_login(spec.unversioned());
    let last = clean.split(['#', '?']).next().unwrap_or_default().trim_end_matches('/').rsplit(['/', ':']).next();
    last.unwrap_or_default().split('@').next().unwrap_or_default().trim_end_matches(".git").to_owned()
}
