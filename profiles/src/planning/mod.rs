//! From a request to a plan, step by step.

mod data;
mod image;

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bulkhead_egress::Rule;
use bulkhead_launchers::docker::DockerRun;
use bulkhead_store::{Ecosystem, Order, PACKAGE, Project, Want, project_refusal};

use self::data::NamedPackage;
use crate::advice::{Advice, word};
use crate::discover::image::Image;
use crate::discover::{
    Adoption, Caller, Facts, Fallback, Invocation, Placement, StoredPackage, Target, borrowing, refuse_foreign_code,
    refuse_what_is_no_code,
};
use crate::entry_rules::is_no_secret;
use crate::install::{Errand, Terms};
use crate::plan::Package;
use crate::policy::{Ceilings, Entry, Policy, ServerName, Settings, Variable};
use crate::profile::Profile;
use crate::{Confinement, Dirs, Identity, Plan, Request, compile, digest, identity};

/// A server whose name, settings and identity are known.
pub(crate) struct Server<'a> {
    dirs: &'a Dirs,
    caller: Caller,
    ceilings: Ceilings,
    pub policy: Policy,
    pub name: ServerName,
    name_record: Option<PathBuf>,
    pub identity: Identity,
    pub settings: Settings,
    /// Whether to look for data from before the sandbox even if the server has a home by now.
    pub is_preview: bool,
}

/// What a target comes to.
struct Resolved {
    invocation: Invocation,
    profile: Rc<Profile>,
    package: Option<Package>,
    /// The first package that the command names.
    named_package: Option<NamedPackage>,
    /// With the command that mounts things in it.
    image: Option<(Image, DockerRun)>,
}

impl<'a> Server<'a> {
    pub fn identify(request: &Request, caller: Caller, dirs: &'a Dirs) -> Result<(Self, Target)> {
        let policy = Policy::load(request.policy.as_deref(), dirs)?;
        let layered = |entry: Option<&Entry>| {
            Settings::layer([Some(&policy.defaults), entry, Some(&request.flags)])
                .with_sources(request.untrusted.as_ref())
        };
        let (name, early, name_record) = match &request.name {
            Some(name) => (name.clone(), None, None),
            None => {
                let target = Target::find(&request.command, &layered(None), &caller)?;
                // A package states its own name, and must not get to another policy entry by changing it.
                let (name, is_self_chosen) = target.default_name();
                let record = is_self_chosen.then(|| dirs.state.join("names").join(digest(&target.decisive().parts)));
                let earlier = record.as_ref().and_then(|record| record.read_link().ok()?.to_str()?.parse().ok());
                (earlier.unwrap_or(name), Some(target), record)
            }
        };
        let entry = policy.servers.get(&name);
        let mut settings = layered(entry);
        // The entry may choose another PATH or profile than the one that led to its name.
        let target = match early {
            Some(target) if entry.is_none() => target,
            _ => Target::find(&request.command, &settings, &caller)?,
        };
        if let Target::Image(image) = &target {
            image.amend(&mut settings, &caller, dirs).with_context(|| name.to_string())?;
        }
        let identity = Identity::of(target.decisive(), &settings, &caller.cwd, dirs);
        let ceilings = Ceilings::load()?;
        Ok((Self { dirs, caller, ceilings, policy, name, name_record, identity, settings, is_preview: false }, target))
    }

    pub fn plan(mut self, target: Target, request: &Request) -> Result<Plan> {
        let (confinement, package) = if self.settings.sandbox {
            let mut resolved = self.resolve(target)?;
            request
                .untrusted
                .iter()
                .flat_map(|entry| &entry.uses)
                .try_for_each(|name| self.check_use(&name.to_string()))?;
            let package = resolved.package.take();
            (self.confine(resolved, package.as_ref())?, package)
        } else {
            self.ceilings.admit_unsandboxed()?;
            (
                Confinement::None {
                    command: request.command.clone(),
                    set: self.settings.values(),
                    carried: self.settings.carried(),
                },
                None,
            )
        };
        Ok(Plan {
            has_policy_entry: self.policy.servers.contains_key(&self.name),
            policy: self.policy.path,
            name: self.name,
            name_record: self.name_record,
            identity: self.identity,
            is_install_step: false,
            package,
            confinement,
        })
    }

    /// The client has put the variable's value into the entry already, so the server must not start unless it may have it.
    fn check_use(&self, variable: &str) -> Result<()> {
        ensure!(
            self.policy.entries.expand_any_variable || is_no_secret(variable) || self.settings.given.contains(variable),
            "{}: its entry uses ${{{variable}}}, which neither the policy nor the catalog gives this command\n  \
             if it should have it, add to {} in {}:  env = [\"{variable}\"]",
            self.name,
            self.name.table(),
            self.policy.path.display()
        );
        Ok(())
    }

    fn adoption(&mut self) -> Adoption<'_> {
        Adoption { settings: &mut self.settings, caller: &self.caller, ceilings: &self.ceilings, dirs: self.dirs }
    }

    fn resolve(&mut self, target: Target) -> Result<Resolved> {
        let resolved = match target {
            Target::Package(package) => return self.resolve_package(*package),
            Target::Image(image) => return self.resolve_image(*image),
            Target::Refused(error, _) => return Err(error),
            Target::Program(invocation) => *invocation,
            Target::Launcher(invocation, fallback) => {
                self.let_it_fetch(*fallback).with_context(|| self.name.to_string())?;
                *invocation
            }
        };
        let profile = resolved.profile.clone();
        self.adoption().adopt(&profile.server, &resolved.args[1..]);
        Ok(Resolved { invocation: resolved, profile, package: None, named_package: None, image: None })
    }

    fn resolve_package(&mut self, package: StoredPackage) -> Result<Resolved> {
        let ecosystem = package.order.ecosystem;
        let loads_code = identity::variable_that_loads_code(&self.settings);
        let entry = package.catalog_entry(&mut self.settings, loads_code.as_deref(), self.dirs)?;
        // These are for fetching, and may hold a login.
        self.settings.variables.retain(|name, _| !ecosystem.is_registry_variable(name));

        if let Some(own) = &package.own_copy {
            let invocation = package.own_invocation(own, &self.settings, &self.caller)?;
            for preset in entry.iter().chain([&invocation.profile.server]) {
                self.adoption().adopt(preset, &package.start.args);
            }
            let (profile, named_package) = (invocation.profile.clone(), NamedPackage::of(&package, None));
            return Ok(Resolved { invocation, profile, package: None, named_package, image: None });
        }
        let want = self.want(&package)?;
        let shelf = self.dirs.store().shelf(&want);
        let installed = shelf.installed(&want)?;
        ensure!(
            installed.is_some() || !package.forbids_install,
            "{} is not installed, and the command says not to install it\n  run the same command behind `bulkhead install --`",
            package.order.label()
        );
        if let Some((file, key)) = &package.project_setting
            && shelf.has_pin()
        {
            self.settings.warnings.push(format!(
                "runs the pinned {} of your usual source, although `{key}` in {} names another\n  \
                 if you trust that source, name it in your own settings for npm or uv",
                package.order.label(),
                file.display()
            ));
        }
        let invocation = package.invocation(installed.as_ref(), &self.caller)?;
        let errand = installed.is_none().then(|| self.errand(&package).map(Box::new)).transpose()?;
        for preset in entry.iter().chain([&package.profile.server, &invocation.profile.server]) {
            self.adoption().adopt(preset, &package.start.args);
        }
        let stored = Package { label: package.order.label(), in_catalog: entry.is_some(), shelf, installed, errand };
        let named_package = NamedPackage::of(&package, stored.installed.as_ref());
        Ok(Resolved { invocation, profile: package.profile, package: Some(stored), named_package, image: None })
    }

    fn owner_of_code(&self) -> Option<String> {
        self.settings.writable_code.then(|| format!("{}-{}", self.name, self.identity.digest))
    }

    fn want(&self, package: &StoredPackage) -> Result<Want> {
        let is_npm = package.order.ecosystem == Ecosystem::Npm;
        Ok(Want {
            order: package.order.clone(),
            server: self.name.to_string(),
            owner: self.owner_of_code(),
            node_abi: if is_npm { package.toolbox.node(&self.caller)?.abi } else { String::new() },
            registry: package.sources.registry.clone(),
        })
    }

    pub fn errand(&self, package: &StoredPackage) -> Result<Errand> {
        let StoredPackage { order, sources, toolbox, .. } = package;
        let hosts = [sources.usual.as_slice(), &sources.named].concat();
        let mut want = self.want(package)?;
        if !self.dirs.store().shelf(&want).has_pin() {
            let install_command = self.install_command(order);
            if let Some((file, key)) = &package.project_setting {
                return Err(project_refusal(file, key, Some(&install_command)).context(self.name.to_string()));
            }
            want.registry.project = Some(Project { folder: package.start.cwd.clone(), install_command });
        }
        Ok(Errand {
            want,
            min_release_age_seconds: order.min_release_age_seconds,
            tools: toolbox.tools(order.ecosystem, order.python.as_deref(), &self.caller)?,
            terms: Terms::new(&self.name, &self.policy, &hosts, &self.settings, &self.ceilings)?,
        })
    }

    /// It has none of the server's own arguments, which may hold a secret.
    fn install_command(&self, order: &Order) -> String {
        let mut words = vec!["bulkhead".into(), "install".into(), "--name".into(), self.name.to_string()];
        words.extend(
            ["--policy".into(), self.policy.path.display().to_string()]
                .into_iter()
                .filter(|_| self.policy.path.exists()),
        );
        words.extend(order.min_release_age_seconds.map(|seconds| format!("--min-release-age={seconds}s")));
        words.extend(order.registries.iter().map(|(name, url)| format!("--set={name}={url}")));
        let (launcher, flag) =
            if order.ecosystem == Ecosystem::Npm { ("npx", "--package") } else { ("uv run", "--with") };
        words.extend(["--"].into_iter().chain(launcher.split(' ')).map(str::to_owned).chain(order.options.clone()));
        words.extend(order.python.iter().map(|version| format!("--python={version}")));
        words.extend(order.packages.iter().map(|package| format!("{flag}={package}")).chain(["true".into()]));
        words.iter().map(|text| word(text.as_ref())).collect::<Vec<_>>().join(" ")
    }

    /// The launcher gets the registry's address and none of its logins.
    fn let_it_fetch(&mut self, Fallback { reason, sources, variables, files, refusal }: Fallback) -> Result<()> {
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let is_trusted = !self.settings.distrusted;
        files.iter().filter(|_| is_trusted).for_each(|path| self.adoption().grant(path, false));
        let named = sources.named.into_iter().filter(|_| !self.settings.distrusted);
        let hosts: Vec<Rule> =
            sources.usual.into_iter().chain(named).chain(self.settings.install_allow.clone()).collect();
        hosts.into_iter().for_each(|rule| self.adoption().allow(rule));
        let settings = &mut self.settings;
        let is_registry =
            |name: &String| [Ecosystem::Npm, Ecosystem::Pypi].iter().any(|it| it.is_registry_variable(name));
        settings.variables.retain(|name, _| !is_registry(name));
        // Deno reads only this spelling.
        let for_deno =
            sources.registry.settings.get("npm_config_registry").map(|url| ("NPM_CONFIG_REGISTRY".into(), url.clone()));
        settings.variables.extend(
            sources.registry.settings.into_iter().chain(for_deno).map(|(name, value)| (name, Variable::Set(value))),
        );
        for &(name, value) in variables {
            settings.variables.entry(name.into()).or_insert(Variable::Template(value.into()));
        }
        settings.read.extend(sources.registry.trust_files.into_iter().chain(sources.registry.local_sources));
        settings.files.extend(sources.registry.files);
        let age = if settings.min_release_age.is_some() { ", and `min_release_age` does not apply" } else { "" };
        settings.warnings.push(format!(
            "the store cannot serve {reason}, so the real launcher runs in the sandbox\n  \
             the server can reach the registry and change its own code, gets nothing from the catalog, and is not pinned{age}"
        ));
        Ok(())
    }

    fn confine(&mut self, resolved: Resolved, package: Option<&Package>) -> Result<Confinement> {
        let Resolved { invocation, profile, image, named_package, .. } = resolved;
        let borrowing = borrowing(&mut self.settings, &invocation.args)?;
        if self.settings.has_no_network {
            self.settings.rules.allow.clear();
        }
        let (settings, dirs) = (&self.settings, self.dirs);
        let home = dirs.server_home(&self.name, &self.identity);
        let mut facts =
            Facts::gather(self.caller.clone(), invocation, profile, settings, &self.policy.as_typed, &home, dirs)?;
        facts.borrowing = borrowing;
        facts.settings_files.extend(settings.files.clone());
        if settings.distrusted {
            facts.advice = Advice::for_untrusted(&self.name, &self.policy.path);
        }
        if let Some((mut image, run)) = image {
            let volumes = dirs.volumes(&self.name, &self.identity);
            image
                .add_volumes(&run, &facts.grants, &volumes, &self.caller, dirs)
                .with_context(|| self.name.to_string())?;
            facts.image = Some(image);
        } else if let Some(package) = package {
            let installed = package.installed.as_ref();
            let source = installed.map_or(package.shelf.folder(), |installed| &installed.folder);
            facts.placements.push(Placement::new(PACKAGE.as_ref(), source, settings.writable_code)?);
            facts.code_id = installed.map(|installed| installed.id.clone());
        }
        if settings.variables.values().any(|it| matches!(it, Variable::Template(text) if text.contains("{shared}"))) {
            facts.share(&dirs.shared_folder(&self.name, &self.identity))?;
        }
        if settings.distrusted {
            refuse_what_is_no_code(&facts)?;
        }
        if settings.distrusted && !self.policy.servers.contains_key(&self.name) {
            refuse_foreign_code(&facts, &self.name, identity::variable_that_loads_code(settings).is_some())?;
        }
        self.find_data(&mut facts, named_package.as_ref());
        self.ceilings.admit_grants(&facts.grants)?;
        let (limits, rules) = (self.ceilings.limits(&settings.limits)?, self.ceilings.rules(&settings.rules)?);
        Ok(Confinement::Sandbox(Box::new(compile::sandbox(&facts, settings, limits, rules, &dirs.staging())?)))
    }
}
