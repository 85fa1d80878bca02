//! Puts all that discovery has found into the form that [`bulkhead_policy::decide`] takes.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bulkhead_policy::proposals::{Access, PathProposal, PresetProposal, Proposals, RealLauncher, Subject};
use bulkhead_policy::{Preset, Settings, Source, Sourced, Variable};
use bulkhead_store::Ecosystem;

use super::caller::{Caller, asks_for};
use super::docker::{WantedImage, registry_hosts};
use super::fallback::Fallback;
use super::invocation::Invocation;
use super::package::StoredPackage;
use super::presets::{self, propose_if_present};
use super::secret_flags::SecretArgument;
use super::target::Target;
use super::{certificates, code, helper_programs, places, remote};
use crate::builtin::BROWSER;
use crate::catalog;
use crate::paths::{Found, Kind, existing, resolve};
use crate::profile::Profile;
use crate::write_advice::Missing;

/// Proposals while they are being put together.
pub struct Proposer<'a> {
    settings: &'a Settings,
    caller: &'a Caller,
    pub proposals: Proposals,
    /// What the code refers to in a way that is not to be believed, with the reason why it seems wanted.
    pub doubted: Vec<(PathBuf, String)>,
    /// What is proposed as if it were there already.
    pub to_create: Vec<Missing>,
    pub secret_arguments: Vec<SecretArgument>,
}

impl<'a> Proposer<'a> {
    pub fn new(settings: &'a Settings, caller: &'a Caller, subject: Subject, is_image: bool) -> Result<Self> {
        let places = places::find(&settings.policy().as_typed, is_image, settings.environment(), caller)?;
        let client_project = caller.client_project().map(Found::directory);
        let proposals = Proposals { subject, client_project, ..Proposals::new(places) };
        Ok(Self {
            settings,
            caller,
            proposals,
            doubted: Vec::new(),
            to_create: Vec::new(),
            secret_arguments: Vec::new(),
        })
    }

    /// What `read`, `write` and `hide` name. It must exist, unless it is another table's, or an approval's.
    pub fn add_asked_paths(&mut self) -> Result<()> {
        for (access, path) in self.settings.asked_paths() {
            if access == Access::Write && self.settings.asked_sockets().contains(&path.value) {
                self.add_socket(path)?;
            } else if matches!(path.source, Source::OtherTable(_)) {
                self.proposals.paths.extend(propose_if_present(&path.value, access, &path.source, self.caller));
            } else if path.source == Source::Approval {
                let proposal = propose_if_present(&path.value, access, &path.source, self.caller);
                if proposal.is_none() && access != Access::Hide {
                    self.proposals.absent_approvals.push((access, path.value));
                }
                self.proposals.paths.extend(proposal);
            } else {
                let proposal = self.required_path(path.value, access, path.source)?;
                self.proposals.paths.push(proposal);
            }
        }
        Ok(())
    }

    /// Its service may not run yet.
    fn add_socket(&mut self, Sourced { value: path, source }: Sourced<PathBuf>) -> Result<()> {
        let typed = self.caller.locate(&path);
        let mut found = resolve(&typed).with_context(|| format!("cannot find the socket {}", path.display()))?;
        if found.kind == Kind::Absent {
            let is_in_project = self.caller.client_project().is_some_and(|project| found.path.starts_with(project));
            // In a granted folder it can be reached once it is there.
            if asks_for(&found.path, self.settings, self.caller)
                || is_in_project && self.settings.asked_project().is_some()
            {
                return Ok(());
            }
            found.kind = Kind::File;
            self.proposals.sockets.push(found.path.clone());
        } else if found.path.metadata().is_ok_and(|it| it.file_type().is_socket()) {
            self.proposals.sockets.push(found.path.clone());
        } else if source != Source::Approval {
            bail!("{} is no socket\n  grant it with `read` or `write`", path.display());
        } else {
            return Ok(());
        }
        self.proposals.paths.push(PathProposal { typed, found, access: Access::Write, source });
        Ok(())
    }

    /// What `create_folder` and `create_file` name. It is made only once all has been granted, and a server starts.
    pub fn add_paths_to_create(&mut self) -> Result<()> {
        for (kind, Sourced { value: path, source }) in self.settings.paths_to_create() {
            let typed = self.caller.locate(&path);
            let mut found = resolve(&typed).with_context(|| format!("cannot write {}", path.display()))?;
            if found.kind == Kind::Absent {
                let missing = if kind == Kind::File { Missing::File } else { Missing::Folder };
                self.to_create.push(missing(found.path.clone()));
                found.kind = kind;
                self.proposals.paths.push(PathProposal { typed, found, access: Access::Write, source });
            } else {
                let proposal = self.required_path(path, Access::Write, source)?;
                self.proposals.paths.push(proposal);
            }
        }
        Ok(())
    }

    /// For an install alone, which needs none of the server's grants.
    pub fn add_hidden_paths(&mut self) {
        for (access, path) in self.settings.asked_paths().into_iter().filter(|(access, _)| *access == Access::Hide) {
            self.proposals.paths.extend(propose_if_present(&path.value, access, &path.source, self.caller));
        }
    }

    pub fn required_path(&self, path: PathBuf, access: Access, source: Source) -> Result<PathProposal> {
        let verb = match access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Hide => "hide",
        };
        let typed = self.caller.locate(&path);
        let found = existing(&typed).with_context(|| format!("cannot {verb} {}", path.display()))?;
        Ok(PathProposal { typed, found, access, source })
    }

    pub fn add_syscalls(&mut self, profile: &Profile) {
        let source = Source::Profile(profile.name.clone());
        self.proposals.syscalls.extend(profile.syscalls.allow.iter().map(|name| source.gives(name.clone())));
    }

    pub fn add_code(&mut self, invocation: &Invocation) -> Result<()> {
        (self.proposals.code, self.doubted) = code::propose(invocation, self.caller)?;
        Ok(())
    }

    /// All that depends on how the command is served.
    pub fn add_target(&mut self, target: &Target, invocation: &Invocation) -> Result<()> {
        self.proposals.arguments = invocation.args.clone();
        self.proposals.is_versioned = match target {
            Target::Image(_) => true,
            Target::Package(package) => package.own_copy.is_none() && package.own_code.is_none(),
            Target::Program(_) | Target::Launcher(..) => invocation.is_remote,
        };
        match target {
            Target::Image(image) => return self.add_image(image),
            Target::Package(package) => self.add_package(package, invocation)?,
            Target::Program(_) if invocation.is_remote => self.proposals.presets.push(remote::preset(invocation)?),
            Target::Program(_) => self.add_program(invocation)?,
            Target::Launcher(_, fallback) => {
                self.add_real_launcher(fallback, invocation)?;
                self.add_program(invocation)?;
            }
        }
        self.add_helper_programs();
        if self.settings.asks_for_browser() == Some(true) {
            let proposal = self.preset(&BROWSER, Source::Profile("browser".into()), &[]);
            self.proposals.presets.push(proposal);
        }
        self.add_code(invocation)
    }

    fn add_helper_programs(&mut self) {
        let mut names = self.settings.asked_programs();
        for PresetProposal { preset, source, .. } in &self.proposals.presets {
            names.extend(preset.program.iter().map(|name| source.gives(name.clone())));
        }
        self.proposals.programs = names.into_iter().map(|name| helper_programs::propose(name, self.caller)).collect();
    }

    fn preset(&self, preset: &Preset, source: Source, args: &[String]) -> PresetProposal {
        presets::propose(preset, source, args, self.settings, self.caller)
    }

    fn add_profile(&mut self, profile: &Profile, args: &[String]) {
        let proposal = self.preset(&profile.server, Source::Profile(profile.name.clone()), args);
        self.proposals.presets.push(proposal);
    }

    fn add_program(&mut self, invocation: &Invocation) -> Result<()> {
        // It never applies to a project's copy, but it says whether that may run.
        if invocation.projects_copy.is_some()
            && let Some((name, entry)) = catalog::entry_among(&invocation.packages, &self.caller.dirs)?
        {
            let proposal = self.preset(&entry, Source::Catalog(name), &[]);
            self.proposals.presets.push(proposal);
        }
        self.add_profile(&invocation.profile, &invocation.args[1..]);
        Ok(())
    }

    fn add_package(&mut self, package: &StoredPackage, invocation: &Invocation) -> Result<()> {
        let (ecosystem, args) = (package.order.ecosystem, &package.start.args);
        if let Some(name) = package.name()
            && let Some(mut entry) = catalog::entry(ecosystem, &name, &self.caller.dirs)?
        {
            if std::mem::take(&mut entry.browser) && self.settings.asks_for_browser() != Some(false) {
                entry.extend(BROWSER.clone());
            }
            self.secret_arguments = SecretArgument::find_all(&entry, args)?;
            self.proposals.secrets_in_arguments =
                self.secret_arguments.iter().map(|it| (it.variable.clone(), it.path())).collect();
            let difference = package.difference_from(&name, &entry).map(str::to_owned);
            // A relative argument means what it means to the server.
            let inside = Caller { cwd: package.start.cwd.clone(), ..self.caller.clone() };
            let proposal = presets::propose(&entry, Source::Catalog(name), args, self.settings, &inside);
            let mut proposal = PresetProposal { difference, ..proposal };
            for typed in entry.create_folder.iter().map(|path| self.caller.locate(path)) {
                let Ok(mut found) = resolve(&typed) else { continue };
                if found.kind == Kind::Absent && found.path.parent().is_some_and(|parent| parent.is_dir()) {
                    self.to_create.push(Missing::Folder(found.path.clone()));
                    found.kind = Kind::Directory;
                }
                if found.kind == Kind::Directory {
                    let source = proposal.source.clone();
                    proposal.paths.push(PathProposal { typed, found, access: Access::Write, source });
                }
            }
            self.proposals.presets.push(proposal);
        }
        if package.own_copy.is_none() {
            self.add_profile(&package.profile, args);
        }
        self.add_profile(&invocation.profile, args);
        self.add_registry_variables(&[ecosystem]);
        Ok(())
    }

    fn add_registry_variables(&mut self, ecosystems: &[Ecosystem]) {
        for (name, _) in self.settings.variables().iter() {
            if ecosystems.iter().any(|ecosystem| ecosystem.is_registry_variable(name)) {
                self.proposals.registry_variables.push(name.clone());
            }
        }
    }

    fn add_image(&mut self, image: &WantedImage) -> Result<()> {
        let name = image.reference.name();
        if let Some(entry) = catalog::entry(Ecosystem::Oci, &name, &self.caller.dirs)? {
            let mut proposal = self.preset(&entry, Source::Catalog(name), &[]);
            if image.run.entrypoint.is_some() {
                proposal.difference = Some("can run other code in it".into());
            }
            self.proposals.presets.push(proposal);
        }
        self.add_profile(&image.profile, &[]);
        let mut run = image.proposal.clone();
        run.mounts = image.propose_mounts(self.caller)?;
        self.proposals.image = Some(run);
        self.proposals.install = Some(registry_hosts(&image.reference, &image.profile, Source::Entry)?);
        Ok(())
    }

    /// The launcher gets the registry's address, and none of its credentials.
    fn add_real_launcher(&mut self, fallback: &Fallback, invocation: &Invocation) -> Result<()> {
        let registry = &fallback.sources.registry;
        self.add_registry_variables(&[Ecosystem::Npm, Ecosystem::Pypi]);
        let variables = &mut self.proposals.tool_variables;
        variables.extend(registry.settings.iter().map(|(name, value)| (name.clone(), Variable::Set(value.clone()))));
        // Deno reads only this spelling.
        if let Some(url) = registry.settings.get("npm_config_registry") {
            variables.push(("NPM_CONFIG_REGISTRY".into(), Variable::Set(url.clone())));
        }
        variables
            .extend(fallback.variables.iter().map(|&(name, value)| (name.into(), Variable::Template(value.into()))));

        let mut users_files = Vec::new();
        for path in registry.trust_files.iter().chain(&registry.local_sources) {
            users_files.push(self.required_path(path.clone(), Access::Read, Source::Caller)?);
        }
        let named = |path: &PathBuf| propose_if_present(path, Access::Read, &Source::Entry, self.caller);
        self.proposals.real_launcher = Some(RealLauncher {
            reason: fallback.reason.clone(),
            hosts: fallback.sources.hosts.clone(),
            named_files: fallback.files.iter().filter_map(named).collect(),
            users_files,
            pinned_package: if fallback.runs_a_package { self.pinned_among(&invocation.packages)? } else { None },
        });
        Ok(())
    }

    fn pinned_among(&self, packages: &[(Ecosystem, String)]) -> Result<Option<String>> {
        let dirs = &self.caller.dirs;
        for (_, pin) in dirs.store().pins(&[])?.into_iter().chain(dirs.preinstalled_store().pins(&[])?) {
            let Some(first) = pin.order.specs().next() else { continue };
            if packages.contains(&(pin.order.ecosystem, first.unversioned().to_owned())) {
                return Ok(Some(first.unversioned().to_owned()));
            }
        }
        Ok(None)
    }

    /// Adds what depends on all the rest.
    pub fn finish(&mut self) -> Result<()> {
        self.proposals.certificates = certificates::propose(self.settings, &self.proposals.places, &self.caller.dirs);
        let presets = self.proposals.presets.iter();
        let bindings = presets.flat_map(|it| it.preset.secret.iter().chain(it.named_secrets.iter().flatten()));
        let of_presets = bindings.map(|it| it.variable.to_string());
        for name in of_presets.chain(self.settings.secret_names()) {
            let file = self.settings.environment().secret_file(&name);
            let found = file.and_then(|path| existing(&self.caller.cwd.join(path)).ok());
            if let Some(found) = found.filter(|found| found.kind == Kind::File && found.path.is_file()) {
                self.proposals.secret_files.insert(name, found);
            }
        }
        places::complete(&mut self.proposals, self.caller)
    }
}
