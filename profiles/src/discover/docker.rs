//! A `docker run` command: which image it wants, and what its flags come to in a policy's terms.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Error, Result, ensure};
use bulkhead_egress::Rule;
use bulkhead_launchers::docker::{self, DockerRun, MountSource};
use bulkhead_shim::extension::env_file_entries;
use bulkhead_shim::program::{is_executable, own_path};
use bulkhead_store::image::{PULLER, Reference};
use bulkhead_store::{Ecosystem, Order, Runtime, Tools};

use super::paths::existing;
use super::{Caller, Decisive};
use crate::Dirs;
use crate::advice;
use crate::policy::preset::rule_for;
use crate::policy::{Memory, ServerName, Settings, Tasks, Variable, VariableName};
use crate::profile::Profile;

const MAX_VARIABLES: usize = 1000;

pub struct WantedImage {
    pub reference: Reference,
    pub run: DockerRun,
    pub profile: Rc<Profile>,
    pub decisive: Decisive,
}

/// The engine's own arguments, if `command` starts an engine that a profile knows.
pub fn engine_command<'a>(
    command: &'a [String],
    settings: &Settings,
    caller: &Caller,
) -> Option<(Rc<Profile>, &'a [String])> {
    let is_sudo = command.first().is_some_and(|first| Path::new(first).ends_with("sudo"));
    let (typed, args) = command[usize::from(is_sudo)..].split_first()?;
    let profile = match &settings.profile {
        Some(name) => caller.profiles.named(name).ok()?,
        None => caller.profiles.claiming(Path::new(typed))?,
    };
    profile.engine.is_some().then_some((profile, args))
}

/// The puller gets the registry's login, so it is never looked for on PATH.
pub fn puller() -> Result<Tools> {
    let installer = own_path()?.with_file_name(PULLER);
    ensure!(is_executable(&installer), "{} is missing, and images need it\n  install it there", installer.display());
    Ok(Tools { runtimes: vec![Runtime { program: installer.clone(), abi: String::new() }], installer })
}

/// The registry's own rule, and those for the hosts that are known to serve it.
pub fn registry_rules(reference: &Reference, profile: &Profile) -> Result<(Rule, Vec<Rule>)> {
    let own = rule_for(&format!("https://{}", reference.registry));
    let known = profile.engine.iter().filter_map(|engine| engine.registries.get(&reference.registry)).flatten();
    let known = known.map(|host| host.parse().map_err(Error::msg)).collect::<Result<_>>()?;
    Ok((
        own.with_context(|| format!("{} is not a registry's address\n  check the image's name", reference.registry))?,
        known,
    ))
}

impl WantedImage {
    pub fn new(profile: Rc<Profile>, args: &[String], caller: &Caller) -> Result<Self> {
        let (reference, run) = docker::parse(profile.engine.as_ref().context("the profile has no `engine`")?, args)?;
        // Arguments replace the image's command, and a mount can replace its code.
        let mut parts = vec!["\0image".into(), reference.name()];
        parts.extend(run.entrypoint.iter().map(|program| format!("entrypoint {program}")));
        parts.extend(run.workdir.iter().map(|folder| format!("workdir {folder}")));
        parts.extend(run.args.iter().map(|arg| format!("argument {arg}")));
        for mount in &run.mounts {
            let source = match &mount.source {
                MountSource::Path(path) if path.starts_with("~") => path.display().to_string(),
                MountSource::Path(path) => caller.cwd.join(path).display().to_string(),
                MountSource::Named(name) => name.clone(),
                MountSource::Unnamed | MountSource::Tmpfs => continue,
            };
            parts.extend([format!("source {source}"), format!("at {}", mount.at.display())]);
        }
        let further = if parts.len() > 2 { " with its arguments and mounts" } else { "" };
        let decisive =
            Decisive { parts, summary: format!("the image {}{further}", reference.name()), ..Decisive::default() };
        Ok(Self { reference, run, profile, decisive })
    }

    pub fn default_name(&self) -> ServerName {
        ServerName::resembling(&self.reference.repository)
    }

    pub fn order(&self) -> Order {
        Order {
            ecosystem: Ecosystem::Oci,
            packages: vec![self.reference.to_string()],
            options: Vec::new(),
            registries: Default::default(),
            for_bun: false,
            python: None,
            min_release_age_seconds: None,
        }
    }

    /// The policy's own values come first. An entry that is not trusted gets nothing by asking for it.
    pub fn amend(&self, settings: &mut Settings, caller: &Caller, dirs: &Dirs) -> Result<()> {
        self.add_variables(settings, caller, dirs)?;
        let (run, is_trusted, limits) = (&self.run, !settings.distrusted, &mut settings.limits);
        limits.memory = limits.memory.or(run.memory.filter(|memory| is_trusted || *memory <= Memory::DEFAULT));
        limits.pids = limits.pids.or(run.pids.filter(|pids| is_trusted || *pids <= Tasks::DEFAULT));
        limits.cpus = limits.cpus.or(run.cpus);
        for port in run.ports.iter().map(|port| port.0) {
            ensure!(
                is_trusted || settings.listen.contains(&port),
                "its entry, which is not trusted, publishes port {port}\n  if it should, add to its policy entry:  listen = [{port}]"
            );
            settings.listen.insert(port);
        }
        for mount in run.mounts.iter().filter(|_| is_trusted) {
            if let MountSource::Path(path) = &mount.source {
                if mount.writable { &mut settings.write } else { &mut settings.read }.push(path.clone());
            }
        }
        if run.always_pulls {
            settings
                .warnings
                .push("`--pull always` does not apply: the image stays pinned until `bulkhead update`".into());
        }
        if settings.min_release_age_seconds().is_some() {
            settings.warnings.push("`min_release_age` does not apply to an image, whose maker chooses its date".into());
        }
        Ok(())
    }

    fn add_variables(&self, settings: &mut Settings, caller: &Caller, dirs: &Dirs) -> Result<()> {
        // An entry sets these for the engine's client, which would not pass them on.
        let is_clients = |name: &str| ["PATH", "HOME"].contains(&name) || name.starts_with("DOCKER_");
        let is_named = |name: &str| self.run.variables.iter().any(|(named, _)| named.to_string() == name);
        settings.variables.retain(|name, it| matches!(it, Variable::Set(_)) || !is_clients(name) || is_named(name));

        let mut asked: Vec<(String, Option<Variable>)> = Vec::new();
        for typed in &self.run.variable_files {
            let path = readable_file(&caller.cwd.join(dirs.expand(typed)), settings, dirs)?;
            let text = bulkhead_settings::text_if_present(&path, bulkhead_settings::input::SMALL)?.unwrap_or_default();
            if text.lines().any(|line| line.trim_end().contains('\r')) {
                settings.warnings.push(format!(
                    "{0} has lines that end in CR alone. Like Docker, Bulkhead takes them for one line, so variables are missing\n  \
                     to mend the file, run: sed -i 's/\\r\\+/\\n/g' {0}",
                    advice::word(&path)
                ));
            }
            for (name, value) in env_file_entries(&text) {
                // The line is not repeated, since it may be a part of a secret.
                // .NET and Spring have names such as `Logging:Level` and `hosts[0]`.
                let plain = if value.is_some() { name.replace([':', '[', ']'], "_") } else { name.to_owned() };
                ensure!(
                    plain.parse::<VariableName>().is_ok(),
                    "{} has a line that is not NAME=value\n  mend line {}",
                    path.display(),
                    1 + text.lines().position(|line| line.trim_start().starts_with(name)).unwrap_or(0)
                );
                asked.push((name.into(), value.map(|_| Variable::InFile(path.clone()))));
            }
        }
        asked.extend(
            self.run.variables.iter().map(|(name, value)| (name.to_string(), value.clone().map(Variable::Inline))),
        );
        ensure!(asked.len() <= MAX_VARIABLES, "`docker run` has more than {MAX_VARIABLES} variables\n  give it fewer");
        for (name, variable) in asked {
            match (settings.variables.get(&name), variable) {
                (Some(Variable::Set(_)), _) | (Some(_), None) => {}
                (_, Some(variable)) => drop(settings.variables.insert(name, variable)),
                (None, None) if settings.distrusted => settings.withheld.push(name),
                (None, None) => drop(settings.variables.insert(name, Variable::Passed)),
            }
        }
        Ok(())
    }
}

fn readable_file(path: &Path, settings: &Settings, dirs: &Dirs) -> Result<PathBuf> {
    let path = existing(path).context("cannot read `docker run --env-file`")?.path;
    ensure!(path.is_file(), "`docker run --env-file` needs a file, and {} is none\n  name one", path.display());
    // Only by its own name, so that no mask inside a wider grant is passed by.
    let mut granted = settings.read.iter().chain(&settings.write).filter_map(|it| dirs.expand(it).canonicalize().ok());
    ensure!(
        !settings.distrusted || granted.any(|grant| grant == path),
        "its entry, which is not trusted, takes variables from {0}\n  if it should, add to its policy entry:  read = [\"{0}\"]",
        path.display()
    );
    Ok(path)
}
