//! Looks a server's package or image up in the store, and says how to install it.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_policy::advice::word;
use bulkhead_policy::proposals::{Install, Subject};
use bulkhead_policy::{
    InstallGrants, Layer, ServerName, Settings, Source, Trust, decide_install, min_release_age_seconds,
};
use bulkhead_store::image::Reference;
use bulkhead_store::{
    Ecosystem, InstallTarget, Installed, PackageDir, PackageRequest, Project, Registry, project_refusal,
};
use tracing::debug;

use super::server::{Server, with_table};
use crate::dirs::Dirs;
use crate::discover::docker::registry_hosts;
use crate::discover::{Caller, Proposer, Question, RuntimeLocator, Sources, Target, puller};
use crate::install::InstallRequest;
use crate::policy;
use crate::request::Preview;

pub struct Stored {
    pub want: InstallTarget,
    pub package_dir: PackageDir,
    pub installed: Option<Installed>,
}

/// Why there is nothing to install for a command that runs this program.
#[derive(Debug)]
pub struct InstalledByHand(PathBuf);

impl Display for InstalledByHand {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let program = self.0.display();
        write!(
            formatter,
            "the command runs {program}, which you have installed by hand, so the store has nothing to do"
        )
    }
}

impl std::error::Error for InstalledByHand {}

impl Server {
    /// `None` if its code does not come from the store.
    fn want(&self) -> Result<Option<InstallTarget>> {
        let (mut owner, mut project) = (None, None);
        if self.settings.has_writable_code() {
            owner = Some(format!("{}-{}", self.name, self.identity.digest));
        }
        let (order, mut registry, node_abi) = match &self.target {
            Target::Image(image) => (image.order(), Registry::default(), String::new()),
            Target::Package(package) if package.own_copy.is_none() => {
                project = package.project.clone();
                let is_npm = package.order.ecosystem == Ecosystem::Npm;
                let node_abi = if is_npm { package.locator.node(&self.caller)?.abi } else { String::new() };
                (package.order.clone(), package.sources.registry.clone(), node_abi)
            }
            _ => return Ok(None),
        };
        registry.forbids_scripts = self.settings.forbids_install_scripts();
        registry.prefers_older_releases = self.settings.prefers_older_releases();
        Ok(Some(InstallTarget { order, registry, server: self.name.to_string(), owner, node_abi, project }))
    }

    pub fn find_in_store(&self) -> Result<Option<Stored>> {
        let Some(want) = self.want()? else { return Ok(None) };
        let mut package_dir = self.caller.dirs.store().package_dir(&want);
        // The user's own pin comes first. A server that may change its code needs a copy of its own.
        if !package_dir.has_pin() && want.owner.is_none() {
            let preinstalled = self.caller.dirs.preinstalled_store().package_dir(&want);
            if preinstalled.installed(&want)?.is_some() {
                package_dir = preinstalled;
            }
        }
        let installed = if self.preview == Some(Preview::Candidate) {
            package_dir.candidate(&want)
        } else {
            package_dir.installed(&want)?
        };
        let label = want.order.label();
        debug!(installed = installed.is_some(), "the store keeps {label} in {}", package_dir.folder().display());
        match &self.target {
            Target::Image(image) => ensure!(
                installed.is_some() || !image.run.never_pulls,
                "{label} is not in Bulkhead's store, and `--pull never` forbids a pull\n  \
                 if the registry's image of that name is the one you mean, run the same command behind `bulkhead install --`"
            ),
            Target::Package(package) => ensure!(
                installed.is_some() || !package.forbids_install,
                "{label} is not installed, and the command says not to install it\n  run the same command behind `bulkhead install --`"
            ),
            _ => {}
        }
        Ok(Some(Stored { want, package_dir, installed }))
    }

    /// How to install its code, whether or not that has been done.
    pub fn install_request_alone(&self) -> Result<InstallRequest> {
        let install = match &self.target {
            Target::Package(package) => match &package.own_copy {
                Some(own) => return Err(InstalledByHand(own.program.clone()).into()),
                None => package.sources.hosts.clone(),
            },
            Target::Image(image) => registry_hosts(&image.reference, &image.profile, Source::Entry)?,
            Target::Launcher(_, fallback) => {
                bail!("the store cannot serve {}\n  `bulkhead run` leaves that to the real launcher", fallback.reason)
            }
            Target::Program(_) => bail!("the command runs code that is here already\n  it needs no install"),
        };
        let grants = install_grants(install, self.subject(), &self.settings, &self.caller);
        let grants = grants.with_context(|| self.name.to_string())?;
        self.install_request(self.want()?.context("the store has nothing to do")?, &grants)
    }

    pub fn install_request(&self, mut want: InstallTarget, grants: &InstallGrants) -> Result<InstallRequest> {
        let Target::Package(package) = &self.target else {
            return InstallRequest::new(want, puller()?, &self.name, grants, &self.settings);
        };
        let order = &package.order;
        if !self.caller.dirs.store().package_dir(&want).has_pin() {
            let install_command = self.install_command(order);
            if let Some((file, key)) = &package.project_setting {
                return Err(project_refusal(file, key, Some(&install_command)).context(self.name.to_string()));
            }
            want.registry.project = Some(Project { folder: package.start.cwd.clone(), install_command });
        }
        let tools = package.locator.tools(order.ecosystem, order.python.as_deref(), &self.caller)?;
        InstallRequest::new(want, tools, &self.name, grants, &self.settings)
    }

    /// It has none of the server's own arguments, which may hold a secret.
    fn install_command(&self, order: &PackageRequest) -> String {
        let mut words = vec!["bulkhead".into(), "install".into(), "--name".into(), self.name.to_string()];
        let policy = &self.settings.policy().path;
        if policy.exists() {
            words.extend(["--policy".into(), policy.display().to_string()]);
        }
        words.extend(order.min_release_age_seconds.map(|seconds| format!("--min-release-age={seconds}s")));
        words.extend(order.registries.iter().map(|(name, url)| format!("--set={name}={url}")));
        let (launcher, flag) =
            if order.ecosystem == Ecosystem::Npm { ("npx", "--package") } else { ("uv run", "--with") };
        words.extend(["--"].into_iter().chain(launcher.split(' ')).map(str::to_owned).chain(order.options.clone()));
        words.extend(order.python.iter().map(|version| format!("--python={version}")));
        words.extend(order.packages.iter().map(|package| format!("{flag}={package}")).chain(["true".into()]));
        words.iter().map(|text| word(text.as_ref())).collect::<Vec<_>>().join(" ")
    }
}

fn install_grants(install: Install, subject: Subject, settings: &Settings, caller: &Caller) -> Result<InstallGrants> {
    let mut proposer = Proposer::new(settings, caller, subject, install.is_image)?;
    proposer.add_hidden_paths();
    proposer.proposals.install = Some(install);
    Ok(decide_install(settings, &proposer.proposals)?)
}

impl InstallRequest {
    /// For an order that a pin holds. It is not known who first gave it, so what it names has to be public.
    pub fn for_order(order: PackageRequest, server: &str, policy: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        let (name, environment) = (ServerName::resembling(server), policy::environment());
        let caller = Caller::find(dirs, &environment)?;
        let (policy, ceilings) = (policy::load(policy, dirs)?, policy::load_ceilings()?);
        let unnamed = Settings::new(policy, Layer::default(), Trust::default(), ceilings, environment);
        let settings = with_table(&unnamed, &name, dirs).with_approved_install_hosts(&policy::load_approvals(dirs)?);
        let tools = RuntimeLocator::new(None, &caller).tools(order.ecosystem, order.python.as_deref(), &caller)?;
        let question = Question {
            ecosystem: order.ecosystem,
            packages: &order.packages,
            given: &order.registries,
            declared: &[],
            installer: &tools.installer,
            runtime: tools.runtimes.first().map(|runtime| runtime.program.as_path()),
            is_for_bun: order.for_bun,
            asked_by: Source::Pin,
        };
        let Sources { mut registry, mut hosts, .. } = Sources::of(&question, settings.environment(), &caller)?;
        registry.forbids_scripts = settings.forbids_install_scripts();
        let is_image = order.ecosystem == Ecosystem::Oci;
        if is_image && let Some(reference) = order.packages.first().and_then(|typed| Reference::parse(typed)) {
            hosts = registry_hosts(&reference, &*caller.profiles.named("docker")?, Source::Pin)?;
        }
        let subject = Subject { packages: order.specs().map(|it| it.real_name()).collect(), ..Subject::default() };
        let age = if is_image { None } else { min_release_age_seconds(&settings, &subject) };
        let grants = install_grants(hosts, subject, &settings, &caller).with_context(|| order.label())?;
        let node_abi = if order.ecosystem == Ecosystem::Npm { tools.runtimes[0].abi.clone() } else { String::new() };
        let want = InstallTarget { order, registry, server: name.to_string(), owner: None, node_abi, project: None };
        Ok(Self { min_release_age_seconds: age, ..Self::new(want, tools, &name, &grants, &settings)? })
    }
}
