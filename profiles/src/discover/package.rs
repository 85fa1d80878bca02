//! A command that the store serves: what to install, and how to start it with no launcher.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use bulkhead_launchers::{Entrypoint, Syntax};
use bulkhead_store::{Ecosystem, Installed, Order, Source, Spec};

use super::own_copy::OwnCopy;
use super::runtimes::Toolbox;
use super::sources::Sources;
use super::target::{Decisive, Launch};
use super::{Caller, Invocation};
use crate::builtin::{SYSTEM, unversioned_name};
use crate::policy::{Preset, ServerName, Settings};
use crate::profile::Profile;
use crate::{Dirs, catalog};

pub struct StoredPackage {
    pub order: Order,
    pub sources: Sources,
    pub toolbox: Toolbox,
    pub profile: Rc<Profile>,
    pub decisive: Decisive,
    pub start: Start,
    /// By a flag such as npx's `--no-install`.
    pub forbids_install: bool,
    /// It runs in place of the store's, under the same identity, so that its home and its policy entry stay its own.
    pub own_copy: Option<OwnCopy>,
    /// A project's file that names another source for it, and the key in that file.
    pub project_setting: Option<(PathBuf, String)>,
}

pub struct Start {
    entrypoint: Entrypoint,
    pub args: Vec<String>,
    /// bun or Deno, with its own arguments if it is to be the runtime.
    launcher: Option<(PathBuf, Option<Vec<String>>)>,
    no_config: Option<&'static str>,
    /// The files among the arguments of a program that runs other code, such as tsx.
    scripts: Vec<PathBuf>,
    pub cwd: PathBuf,
}

impl StoredPackage {
    pub fn new(launch: Launch, own_copy: Option<OwnCopy>) -> Result<Self> {
        let project_setting = launch.project_setting();
        let Launch { launcher, syntax, profile, form, toolbox, sources, settings, caller, .. } = launch;
        let ecosystem = syntax.ecosystem();
        let order = Order {
            ecosystem,
            packages: form.packages.iter().map(|typed| Spec::parse(ecosystem, typed).text).collect(),
            options: form.options,
            registries: sources.chosen.clone(),
            for_bun: syntax == Syntax::Bun,
            python: form.python,
            min_release_age_seconds: settings.min_release_age_seconds(),
        };
        let program = match &form.entrypoint {
            Entrypoint::OfPackage => name_in(ecosystem, &order.packages[0]),
            Entrypoint::Named(program) => program.clone(),
            Entrypoint::Call(_) => "sh".into(),
        };
        let name = unversioned_name(Path::new(&program));
        let runs_other_code = SYSTEM
            .interpreters
            .iter()
            .chain(&SYSTEM.launchers)
            .any(|it| it == name || order.specs().any(|spec| spec.unversioned() == it && it.starts_with('@')))
            || caller.profiles.claiming(Path::new(name)).is_some()
            || form.entrypoint != Entrypoint::OfPackage && program.contains('/');
        let is_script = |arg: &&str| SYSTEM.script_suffixes.iter().any(|suffix| arg.ends_with(suffix));
        // As in `mcp run server.py:app`.
        let files = form.args.iter().filter(|_| runs_other_code).filter_map(|arg| arg.split(':').next());
        let scripts = files.filter(is_script).map(|arg| caller.cwd.join(arg));
        // A runtime reads settings from the working directory, where they could load other code under this identity.
        let has_config = form.runtime_args.iter().flatten().any(|arg| arg == "-c" || arg.contains("-config"));
        let launcher = match syntax {
            Syntax::Bun => Some((toolbox.find("bun", &caller)?, form.runtime_args, "--config=/dev/null")),
            Syntax::Deno => Some((launcher, form.runtime_args, "--no-config --node-modules-dir=manual")),
            Syntax::Npx | Syntax::Uv => None,
        };
        let start = Start {
            scripts: scripts.filter(|path| path.is_file()).take(1).collect(),
            no_config: launcher.as_ref().map(|(.., flag)| *flag).filter(|_| !has_config),
            launcher: launcher.map(|(program, args, _)| (program, args)),
            entrypoint: form.entrypoint,
            args: form.args,
            cwd: caller.cwd,
        };
        let mut decisive = decisive(&profile, &order, &sources, &start, runs_other_code);
        if let Some(other) = own_copy.as_ref().filter(|own| own.folder.is_none()) {
            let path = other.program.canonicalize()?.display().to_string();
            decisive.summary += &format!(", running {path}");
            decisive.parts.push(format!("copy {path}"));
        }
        let forbids_install = form.forbids_install;
        Ok(Self { order, sources, toolbox, profile, decisive, start, forbids_install, own_copy, project_setting })
    }

    pub fn default_name(&self) -> ServerName {
        let name = name_in(self.order.ecosystem, &self.order.packages[0]);
        // Many are called @maker/mcp.
        let scope = self.order.packages[0].strip_prefix('@').and_then(|rest| rest.split('/').next());
        let scope = scope.filter(|_| ["mcp", "server", "mcp-server", "cli"].contains(&name.as_str()));
        ServerName::resembling(&scope.map_or(name.clone(), |scope| format!("{scope}-{name}")))
    }

    /// The catalog's entry, if this is that very server. `loads_code` names a variable by which it may be another.
    pub fn catalog_entry(
        &self,
        settings: &mut Settings,
        loads_code: Option<&str>,
        dirs: &Dirs,
    ) -> Result<Option<Preset>> {
        let Some(Source::Registry { name }) = self.order.specs().next().map(|spec| spec.source) else {
            return Ok(None);
        };
        let Some(entry) = catalog::entry(self.order.ecosystem, &name, dirs)?.filter(|_| settings.catalog) else {
            return Ok(None);
        };
        let is_its_own = |program: &String| {
            entry.commands.contains(program) || name.rsplit('/').next() == Some(&bulkhead_store::python_name(program))
        };
        let is_permission = |flag: &String| {
            ["run", "--bun", "-q", "--quiet", "--no-prompt", "-A", "-E", "-N", "-R", "-S", "-W", "--allow-", "--deny-"]
                .iter()
                .any(|known| flag.starts_with(known))
        };
        let runtime_args = self.start.launcher.iter().flat_map(|(_, args)| args).flatten();
        let difference = match &self.start.entrypoint {
            _ if self.own_copy.as_ref().is_some_and(|own| own.folder.is_none()) => {
                "runs a program of that name from elsewhere".into()
            }
            _ if self.order.packages.len() > 1 => "installs further packages".into(),
            _ if !self.order.registries.is_empty() => "chooses its own registry".into(),
            _ if !runtime_args.into_iter().all(is_permission) => "gives its runtime flags that can load code".into(),
            Entrypoint::Named(program) if !is_its_own(program) => "runs another program".into(),
            Entrypoint::Call(_) => "runs a shell".into(),
            _ => match loads_code {
                Some(variable) => format!("has {variable}, which can load other code"),
                None => return Ok(Some(entry)),
            },
        };
        settings.warnings.push(format!(
            "the catalog's grants for {name} do not apply, because this command {difference}\n  grant what it needs in the policy"
        ));
        Ok(None)
    }

    pub fn own_invocation(&self, own: &OwnCopy, settings: &Settings, caller: &Caller) -> Result<Invocation> {
        let mut invocation = own.invocation(&self.start.args, settings, caller)?;
        self.start.scripts.iter().try_for_each(|script| invocation.add_script(script, caller))?;
        // A script of the entry's runs beside the package's code, as it does for one from the store.
        invocation.takes_code |= !self.start.scripts.is_empty();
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
            (Ecosystem::Npm | Ecosystem::Oci, ..) => self.toolbox.node(caller)?.program,
            (Ecosystem::Pypi, Some(installed), _) => installed.runtime.clone(),
            (Ecosystem::Pypi, None, _) => self.toolbox.pythons(self.order.python.as_deref(), caller)?.remove(0).program,
        };
        let mut args: Vec<String> =
            runs_itself.iter().flat_map(|(it, args)| [vec![text(it)], args.to_vec()].concat()).collect();
        args.extend(runs_itself.and(start.no_config).into_iter().flat_map(|flags| flags.split(' ')).map(str::to_owned));
        match &start.entrypoint {
            Entrypoint::OfPackage => {
                args.push(text(&installed.map_or(Ok(programs.clone()), Installed::default_program)?))
            }
            Entrypoint::Named(program) if runs_itself.is_some() => args.push(text(&programs.join(program))),
            Entrypoint::Named(program) => {
                let is_elsewhere = || program.contains('/') || self.toolbox.find(program, caller).is_ok();
                installed.filter(|_| !is_elsewhere()).map(|installed| installed.program(program)).transpose()?;
                args.push(program.clone());
            }
            Entrypoint::Call(line) => args.extend(["/bin/sh", "-c", line].map(str::to_owned)),
        }
        args.extend_from_slice(&start.args);

        let mut invocation = Invocation::of_runtime(&runtime, args, caller)?;
        start.launcher.iter().try_for_each(|(launcher, _)| invocation.add_tool(launcher, caller))?;
        start.scripts.iter().try_for_each(|script| invocation.add_script(script, caller))?;
        invocation.first_on_path = Some(programs);
        invocation.start_in = Some(start.cwd.clone());
        Ok(invocation)
    }
}

/// No argument can hold a NUL, so no other command can pose as this one.
fn decisive(profile: &Profile, order: &Order, sources: &Sources, start: &Start, runs_other_code: bool) -> Decisive {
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
        parts.extend(start.scripts.iter().map(|path| format!("script {}", path.display())));
        summary += " and its arguments";
    }
    registries.iter().for_each(|url| summary += &format!(", from {}", bulkhead_store::host_part(url)));
    Decisive { parts, summary, is_opaque: runs_other_code, is_package: true }
}

/// The last part of a package's name, or of its repository's.
pub fn name_in(ecosystem: Ecosystem, typed: &str) -> String {
    let spec = Spec::parse(ecosystem, typed);
    let clean = bulkhead_store::without_login(spec.unversioned());
    let last = clean.split(['#', '?']).next().unwrap_or_default().trim_end_matches('/').rsplit(['/', ':']).next();
    last.unwrap_or_default().split('@').next().unwrap_or_default().trim_end_matches(".git").to_owned()
}
