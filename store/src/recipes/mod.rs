//! How npm, uv and the puller are driven. One rule holds throughout: a step has either the registry's credentials or a package's code.

mod failure;
mod git_login;
mod npm;
mod oci;
mod release_age;
mod uv;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::failure::{Failure, NEEDS_GIT_LOGIN};
pub use self::npm::releases_in as npm_releases;
pub use self::uv::releases_in as python_releases;
use crate::package_dir::CONTENT;
use crate::registry::ALLOW_SCRIPTS;
use crate::{Ecosystem, InstallTarget, PackageDir, PackageRequest, Pin, Runner, Runtime, Source, Spec, Step, Tools};

/// These would download into a HOME that ends with the install. A server gets a browser by `browser = true`.
const NO_BROWSER_DOWNLOADS: [&str; 2] = ["PUPPETEER_SKIP_DOWNLOAD", "PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD"];

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It has the credentials, and its flags keep any package's code from running.
    Fetching,
    /// A package's code may run. It has no credentials, and not the cache of a step that has.
    Building,
    /// As `Building`, with all downloaded. It is not told the registry's address, which may hold a token too.
    Finishing,
}

pub struct Job<'a> {
    package_dir: &'a PackageDir,
    want: &'a InstallTarget,
    tools: &'a Tools,
    runner: &'a mut dyn Runner,
    pub draft: PathBuf,
    pub runtime: Runtime,
    /// The installer's variables.
    settings: BTreeMap<String, String>,
    /// Set for the one step that fetches a private repository, which gets it in place of the registry's credentials.
    git_login: BTreeMap<String, String>,
    /// The user's files that the next step may read, beside the installer's settings.
    readable: Vec<PathBuf>,
    /// Set while it tries to do with versions that are a day old.
    prefers_older: bool,
}

/// As [`fetch`] with no pin, but it passes over versions that are less than a day old where it can.
pub fn fetch_older(job: &mut Job) -> Result<Pin> {
    if release_age::applies(job) { release_age::fetch_with(job, |job| fetch(job, None)) } else { fetch(job, None) }
}

/// Fills the draft with what the pin says, or else with the newest versions, and returns the pin of what is there.
pub fn fetch(job: &mut Job, pin: Option<Pin>) -> Result<Pin> {
    // A pin has the hashes, so with one no other package can stand in.
    if pin.is_none() {
        job.want.registry.check(job.want.order.ecosystem, &job.want.order.packages)?;
    }
    match run_installer(job, pin.clone()) {
        Err(error) if Failure::mentions(&error, &NEEDS_GIT_LOGIN) => {
            if !git_login::copy_private_repositories(job)? {
                return Err(error);
            }
            let pin = run_installer(job, pin)?;
            git_login::remove_copies(job)?;
            Ok(pin)
        }
        other => other,
    }
}

fn run_installer(job: &mut Job, pin: Option<Pin>) -> Result<Pin> {
    match job.want.order.ecosystem {
        Ecosystem::Npm => npm::fetch(job, pin),
        Ecosystem::Pypi => uv::fetch(job, pin),
        Ecosystem::Oci => oci::fetch(job, pin),
    }
}

/// A pin file's word on what its lock holds is not taken.
pub fn verified(pin: Pin) -> Result<Pin> {
    let packages = match pin.order.ecosystem {
        Ecosystem::Npm => npm::packages_in(&pin.lock)?,
        Ecosystem::Pypi => uv::packages_in(&pin.lock, &pin.order)?,
        Ecosystem::Oci => oci::packages_in(&pin.lock, &pin.order)?,
    };
    // One with a condition after a `;` may be for another system.
    let is_locked = |spec: Spec| match &spec.source {
        Source::Registry { name } => packages.iter().any(|it| it.name == *name) || spec.text.contains(';'),
        _ => true,
    };
    ensure!(
        packages == pin.packages && packages.len() <= pin.order.packages.len() && pin.order.specs().all(is_locked),
        "its pin locks other packages than it names\n  make the file anew, with `bulkhead list --pins`"
    );
    Ok(pin)
}

pub fn build(job: &mut Job, pin: &Pin) -> Result<()> {
    match job.want.order.ecosystem {
        Ecosystem::Npm => npm::build(job, pin),
        Ecosystem::Pypi => uv::build(job),
        Ecosystem::Oci => oci::build(job, pin),
    }
}

impl<'a> Job<'a> {
    pub fn new(
        package_dir: &'a PackageDir,
        want: &'a InstallTarget,
        tools: &'a Tools,
        runner: &'a mut dyn Runner,
    ) -> Result<Self> {
        let runtime = tools.runtimes.first().context("there is no runtime to install it for")?.clone();
        Ok(Self {
            draft: package_dir.new_draft()?,
            package_dir,
            want,
            tools,
            runner,
            runtime,
            settings: want.registry.settings.clone(),
            git_login: BTreeMap::new(),
            readable: Vec::new(),
            prefers_older: false,
        })
    }

    /// What one attempt has left must not reach the next.
    fn start_over(&mut self) -> Result<()> {
        self.draft = self.package_dir.new_draft()?;
        Ok(())
    }

    fn content(&self) -> PathBuf {
        self.draft.join(CONTENT)
    }

    /// Only before any package's code has run in the draft, where it could have left a link.
    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.content().join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// A git repository or an archive has to be built before it is even known what it needs.
    fn has_remote_source(&self) -> bool {
        self.want.order.specs().any(|spec| matches!(spec.source, Source::Remote(_)))
    }

    /// The installer's options, with `flag` set to the latest time at which a version may have been published.
    fn options_with_cutoff(&self, flag: &str) -> Vec<String> {
        let preferred = self.prefers_older.then_some(release_age::PREFERRED.as_secs());
        let min_release_age_seconds = self.want.order.min_release_age_seconds.or(preferred);
        PackageRequest { min_release_age_seconds, ..self.want.order.clone() }.options_with_cutoff(flag)
    }

    /// The HOME of a step.
    fn cache(&self, phase: Phase) -> PathBuf {
        let name = if phase == Phase::Fetching { "fetching" } else { "building" };
        self.package_dir.folder.join([crate::package_dir::CACHE, name].concat())
    }

    fn installer(&self) -> String {
        self.tools.installer.display().to_string()
    }

    /// Has the installer print its settings, as the user's own files and variables make them. It runs no package's code.
    /// `None` if it cannot be asked.
    fn ask(&mut self, line: &str) -> Option<String> {
        let registry = &self.want.registry;
        let step = Step {
            doing: "reading the settings".into(),
            command: [self.installer()].into_iter().chain(words(line)).collect(),
            runtime: self.runtime.program.clone(),
            package: self.content(),
            cache: self.draft.join("question"),
            set: BTreeMap::new(),
            read: [registry.read_files.as_slice(), &registry.local_sources].concat(),
            files: BTreeMap::new(),
            is_question: true,
            logins: registry.read_variables.clone(),
            proxy: None,
        };
        let output = self.runner.run(&step);
        let _ = crate::remove_tree(&step.cache);
        let cause = match output {
            Ok(output) if output.succeeded => return Some(output.text),
            // Its words may quote a line with credentials.
            Ok(_) => format!("`{line}` has failed"),
            Err(error) => format!("{error:#}").lines().next().unwrap_or_default().to_owned(),
        };
        let (server, installer) = (&self.want.server, self.installer());
        self.runner.notice(format!(
            "{server}: cannot ask {installer} for its settings, so only their files were read: {cause}"
        ));
        None
    }

    /// Returns what the command has printed. If it fails, the error is a [`Failure`].
    fn run(&mut self, doing: &str, phase: Phase, command: Vec<String>, set: &[(&str, &str)]) -> Result<String> {
        let registry = &self.want.registry;
        let is_told = |name: &str| phase != Phase::Finishing || !self.want.order.ecosystem.is_registry_variable(name);
        let mut step = Step {
            doing: doing.into(),
            command,
            runtime: self.runtime.program.clone(),
            package: self.content(),
            cache: self.cache(phase),
            set: self.settings.clone().into_iter().filter(|(name, _)| is_told(name)).collect(),
            read: [registry.trust_files.as_slice(), &self.readable].concat(),
            files: BTreeMap::new(),
            is_question: false,
            logins: Default::default(),
            proxy: registry.proxy.clone(),
        };
        step.set.extend(set.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        // npm takes this only from a file.
        step.set.remove(ALLOW_SCRIPTS);
        if phase != Phase::Finishing {
            step.read.extend_from_slice(&registry.local_sources);
            step.files = registry.files.clone();
        }
        if phase != Phase::Fetching {
            step.set.extend(NO_BROWSER_DOWNLOADS.map(|name| (name.to_owned(), "1".to_owned())));
            step.set.extend(registry.switches.clone());
        }
        step.set.extend(registry.no_proxy.clone().map(|hosts| (crate::step::NO_PROXY.into(), hosts)));
        if !self.git_login.is_empty() {
            step.logins = self.git_login.clone();
        } else if phase == Phase::Fetching {
            let order = &self.want.order;
            step.logins = if order.ecosystem == Ecosystem::Oci && !registry.is_anonymous {
                oci::credentials(order)?
            } else {
                registry.credentials.clone()
            };
            step.set.retain(|name, _| !registry.credentials.contains_key(name));
            step.read.extend_from_slice(&registry.credential_files);
        }
        let output = self.runner.run(&step)?;
        Failure::find(&output, self.want, phase).map_or(Ok(output.text), |failure| Err(failure.into()))
    }
}

fn words(line: &str) -> impl Iterator<Item = String> {
    line.split_whitespace().map(str::to_owned)
}
