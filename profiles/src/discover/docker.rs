//! A `docker run` command: which image it wants, and what its flags propose.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use bulkhead_launchers::docker::{self, DockerRun, MountSource};
use bulkhead_policy::proposals::{Access, ImageRun, Install, NamedHost, PathProposal, VariableFile};
use bulkhead_policy::{Refusal, RefusalCode, ServerName, Settings, Source, VariableName, advice, rule_for};
use bulkhead_shim::extension::env_file_entries;
use bulkhead_store::image::Reference;
use bulkhead_store::{Ecosystem, PackageRequest};

use super::caller::Caller;
use super::decisive::Decisive;
use crate::paths::existing;
use crate::profile::Profile;

const MAX_VARIABLES: usize = 1000;

pub struct WantedImage {
    pub reference: Reference,
    pub run: DockerRun,
    pub profile: Arc<Profile>,
    pub decisive: Decisive,
    /// What its flags ask for, apart from its mounts.
    pub proposal: ImageRun,
    pub warnings: Vec<String>,
}

/// The engine's own arguments, if `command` starts an engine that a profile knows.
pub fn engine_command<'a>(
    command: &'a [String],
    settings: &Settings,
    caller: &Caller,
) -> Option<(Arc<Profile>, &'a [String])> {
    let is_sudo = command.first().is_some_and(|first| Path::new(first).ends_with("sudo"));
    let (typed, args) = command[usize::from(is_sudo)..].split_first()?;
    let profile = match settings.profile() {
        Some(name) => caller.profiles.named(name).ok()?,
        None => caller.profiles.claiming(Path::new(typed))?,
    };
    profile.engine.is_some().then_some((profile, args))
}

/// The registry, which `source` has named, and the hosts that are known to serve it.
pub fn registry_hosts(reference: &Reference, profile: &Profile, source: Source) -> Result<Install> {
    let rule = rule_for(&format!("https://{}", reference.registry))
        .with_context(|| format!("{} is not a registry's address\n  check the image's name", reference.registry))?;
    let named_hosts = vec![NamedHost { rule, source, is_registry: true }];
    let mut install = Install { named_hosts, is_image: true, ..Install::default() };
    for host in profile.engine.iter().filter_map(|engine| engine.registries.get(&reference.registry)).flatten() {
        install.usual_hosts.push(Source::Profile(profile.name.clone()).gives(host.parse().map_err(Error::msg)?));
    }
    let mirrors = bulkhead_store::image_sources::mirrors(reference);
    install
        .usual_hosts
        .extend(mirrors.iter().filter_map(|it| rule_for(it)).map(|it| Source::Caller.gives(it.or_private())));
    Ok(install)
}

impl WantedImage {
    pub fn new(profile: Arc<Profile>, args: &[String], caller: &Caller) -> Result<Self> {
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
        let (proposal, warnings) = propose(&run, caller)?;
        Ok(Self { reference, run, profile, decisive, proposal, warnings })
    }

    pub fn default_name(&self) -> ServerName {
        ServerName::resembling(&self.reference.repository)
    }

    pub fn order(&self) -> PackageRequest {
        PackageRequest {
            ecosystem: Ecosystem::Oci,
            packages: vec![self.reference.to_string()],
            options: Vec::new(),
            registries: Default::default(),
            for_bun: false,
            python: None,
            min_release_age_seconds: None,
        }
    }

    /// They need not exist for a pull, so they are looked for only at a start.
    pub fn propose_mounts(&self, caller: &Caller) -> Result<Vec<PathProposal>> {
        let mut mounts = Vec::new();
        for mount in &self.run.mounts {
            let MountSource::Path(path) = &mount.source else { continue };
            let (access, verb) = if mount.writable { (Access::Write, "write") } else { (Access::Read, "read") };
            let typed = caller.locate(path);
            let found = existing(&typed).with_context(|| format!("cannot {verb} {}", path.display()))?;
            docker::refuse_daemon_socket(&found.path)?;
            mounts.push(PathProposal { typed, found, access, source: Source::Entry });
        }
        Ok(mounts)
    }
}

/// Also returns warnings.
fn propose(run: &DockerRun, caller: &Caller) -> Result<(ImageRun, Vec<String>)> {
    let mut warnings = Vec::new();
    let mut proposal = ImageRun {
        variables: run.variables.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        ports: run.ports.iter().map(|port| port.0).collect(),
        memory: run.memory,
        cpus: run.cpus,
        pids: run.pids,
        has_no_network: run.has_no_network,
        changes_start: !run.args.is_empty() || !run.mounts.is_empty() || run.workdir.is_some(),
        ..ImageRun::default()
    };
    for typed in &run.variable_files {
        proposal.variable_files.push(variable_file(&caller.locate(typed), &mut warnings)?);
    }
    let in_files = proposal.variable_files.iter().flat_map(|file| &file.variables).map(Vec::len).sum::<usize>();
    ensure!(
        in_files + proposal.variables.len() <= MAX_VARIABLES,
        "`docker run` has more than {MAX_VARIABLES} variables\n  give it fewer"
    );
    if run.wants_restarts {
        warnings.push("`--restart` does not apply: it is the client that starts a server again".into());
    }
    if run.always_pulls {
        warnings.push("`--pull always` does not apply: the image stays pinned until `bulkhead update`".into());
    }
    Ok((proposal, warnings))
}

fn variable_file(typed: &Path, warnings: &mut Vec<String>) -> Result<VariableFile> {
    let path = existing(typed).context("cannot read `docker run --env-file`")?.path;
    ensure!(path.is_file(), "`docker run --env-file` needs a file, and {} is none\n  name one", path.display());
    let text = bulkhead_settings::text_if_present(&path, bulkhead_settings::input::SMALL)?.unwrap_or_default();
    if text.lines().any(|line| line.trim_end().contains('\r')) {
        warnings.push(format!(
            "{0} has lines that end in CR alone. Like Docker, Bulkhead takes them for one line, so variables are missing\n  \
             to mend the file, run: sed -i 's/\\r\\+/\\n/g' {0}",
            advice::word(&path)
        ));
    }
    let mut variables = Vec::new();
    for (name, value) in env_file_entries(&text) {
        // .NET and Spring have names such as `Logging:Level` and `hosts[0]`.
        let plain = if value.is_some() { name.replace([':', '[', ']'], "_") } else { name.to_owned() };
        if plain.parse::<VariableName>().is_err() {
            // The line is not repeated, since it may be a part of a secret.
            let number = 1 + text.lines().position(|line| line.trim_start().starts_with(name)).unwrap_or(0);
            let message = format!("{} has a line that is not NAME=value", path.display());
            let refusal = Refusal::new(RefusalCode::Invalid, message, format!("mend line {number}"));
            return Ok(VariableFile { path, variables: Err(refusal) });
        }
        variables.push((name.to_owned(), value.map(str::to_owned)));
    }
    Ok(VariableFile { path, variables: Ok(variables) })
}
