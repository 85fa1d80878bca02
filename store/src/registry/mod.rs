//! Where the user's packages come from, with the credentials kept apart. No setting is taken from the working directory.
//!
//! A warm start has to know the source without running npm or uv, so their files are read here. Before an install the
//! installer itself is asked, and the install is refused unless it says the same.

mod bunfig;
mod npm;
mod npm_keys;
mod npm_scripts;
mod npmrc;
mod project;
mod pypi;
mod switches;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bulkhead_settings::{Url, UrlError};

pub(crate) use self::npm::compare as compare_with_npm;
pub(crate) use self::npm_scripts::{ALLOW_SCRIPTS, allowed_scripts, ignores_scripts, scripts_allowed_in};
pub use self::project::{Project, project_refusal};
pub(crate) use self::pypi::{CONFIG as UV_CONFIG, compare as compare_with_uv};
use crate::{Ecosystem, PackageRequest, Source, Spec, host_part};

type Variables = BTreeMap<String, String>;

pub struct Surroundings<'a> {
    pub home: &'a Path,
    /// The caller's, without those that choose a registry for this server alone.
    pub variables: &'a Variables,
    /// npm or uv, whose installation may have settings.
    pub installer: Option<&'a Path>,
    /// Node, beside which npm keeps its global packages and settings unless it is told otherwise.
    pub runtime: Option<&'a Path>,
    /// Whether bun's settings count too.
    pub is_for_bun: bool,
}

/// Has no `Debug`: it holds credentials.
#[derive(Clone, Default)]
pub struct Registry {
    /// The installer's variables. None is secret.
    pub settings: Variables,
    /// Each registry in effect, and whatever else serves its files.
    pub urls: Vec<String>,
    /// The certificates that the settings name.
    pub trust_files: Vec<PathBuf>,
    /// The folders and files on this machine that packages come from.
    pub local_sources: Vec<PathBuf>,
    /// For the settings that no variable can carry: files for the installer's `/etc`, by their paths. None is secret.
    pub files: BTreeMap<PathBuf, String>,
    /// Where npm keeps global packages.
    pub global_prefix: Option<PathBuf>,
    /// For an image: whether the user's credentials stay out of it.
    pub is_anonymous: bool,
    /// Whether a git source may be fetched with the login that the user's git has for it.
    pub uses_git_login: bool,
    /// Whether the operator lets no code of a package run while it is installed.
    pub forbids_scripts: bool,
    /// Whether a first install takes versions that are a day old, where there are any.
    pub prefers_older_releases: bool,
    /// Whether the user has uv compile all Python files at an install.
    pub(crate) compiles_bytecode: bool,
    /// Variables and files for fetching alone. A variable replaces the setting of its name.
    pub(crate) credentials: Variables,
    pub(crate) credential_files: Vec<PathBuf>,
    /// The variables that tell an install script not to download something. None is secret.
    pub(crate) switches: Variables,
    /// For the gate, if the caller's variables name none.
    pub(crate) proxy: Option<String>,
    /// The hosts that the gate reaches with no proxy, beside those of the caller's `NO_PROXY`.
    pub(crate) no_proxy: Option<String>,
    /// The user's files and variables that all this was read from.
    pub(crate) read_files: Vec<PathBuf>,
    pub(crate) read_variables: Variables,
    /// Every index that a setting names, in effect or not.
    pub(crate) declared: Vec<String>,
    /// The project whose settings an install has to be checked against, if it has no pin yet.
    pub project: Option<Project>,
    /// For uv's real launcher: the variables that name indexes, and the text of its file.
    for_launcher: Option<(Variables, String)>,
    /// An index that has credentials, and comes before the default one.
    first_private_index: Option<String>,
    /// A setting that may choose a source, and cannot be followed: the cause, and on the next line the fix.
    refusal: Option<String>,
}

impl Registry {
    pub fn for_image(is_anonymous: bool) -> Self {
        Self { is_anonymous, ..Self::default() }
    }
    /// `chosen` holds the registry variables that a server's own command or entry gives.
    pub fn find(ecosystem: Ecosystem, surroundings: &Surroundings, chosen: &Variables) -> Result<Self> {
        match ecosystem {
            Ecosystem::Npm => npm::find(surroundings, chosen),
            Ecosystem::Pypi => pypi::find(surroundings, chosen),
            // An image's name says where it is.
            Ecosystem::Oci => Ok(Self::default()),
        }
    }

    /// The first cause is kept.
    pub fn refuse(&mut self, cause: String) {
        self.refusal.get_or_insert(cause);
    }

    /// An installer would send a part of such a password to the wrong host, and repeat the rest in its errors.
    fn refuse_unescaped_credentials(&mut self, url: &str) {
        if let Err(error @ UrlError::UnescapedCredentials) = Url::parse(url) {
            self.refuse(format!("the registry {} cannot be used: {error}", host_part(url)));
        }
    }

    /// Fails unless it is known where `packages` come from. Otherwise a stranger's package of the same name could stand in
    /// for the user's own.
    pub fn check(&self, ecosystem: Ecosystem, packages: &[String]) -> Result<()> {
        if let Some(refusal) = &self.refusal {
            bail!("{refusal}");
        }
        if ecosystem == Ecosystem::Npm {
            for name in names_in(packages) {
                npm::check(self, &name)?;
            }
        }
        Ok(())
    }

    /// For when packages are to be chosen with no credentials. `why` says why there are none.
    pub fn check_without_login(&self, why: &str) -> Result<()> {
        if let Some(index) = &self.first_private_index {
            bail!(
                "{why}, and without its login {index} could seem to lack your packages, so that another index's would be taken\n  \
                 install it yourself, with `uv tool install` or into a venv, and make that program or that venv's python the entry's command"
            );
        }
        Ok(())
    }

    /// With the settings in the form that the real launcher needs.
    pub fn for_real_launcher(mut self) -> Self {
        if let Some((variables, config)) = self.for_launcher.take() {
            pypi::remove_indexes(&mut self.settings);
            self.settings.extend(variables);
            self.files.insert(UV_CONFIG.into(), config);
        }
        self
    }

    /// The registries that the order's own packages come from, other than the public one.
    pub fn origin(&self, order: &PackageRequest) -> Vec<String> {
        let mut origin: Vec<String> = match order.ecosystem {
            Ecosystem::Npm => names_in(&order.packages).map(|name| npm::url_for(self, &name)).collect(),
            Ecosystem::Pypi | Ecosystem::Oci => self.urls.clone(),
        };
        origin.retain(|url| ![npm_keys::PUBLIC, pypi::PUBLIC, pypi::PUBLIC_FILES].contains(&url.as_str()));
        origin.dedup();
        origin
    }

    /// The registry variables that differ. One that `usual` alone has gets the value that takes its place here.
    pub fn changes_from(&self, usual: &Self, ecosystem: Ecosystem) -> Variables {
        let names =
            self.settings.keys().chain(usual.settings.keys()).filter(|name| ecosystem.is_registry_variable(name));
        let value = |registry: &Self, name: &String| {
            let value = registry.settings.get(name).or(registry.settings.get("npm_config_registry"));
            value.map(|url| url.trim_end_matches('/').to_owned()).unwrap_or_default()
        };
        names
            .filter(|name| value(self, name) != value(usual, name))
            .map(|name| (name.clone(), value(self, name)))
            .collect()
    }

    /// The text of one of the user's files of settings, which is empty if there is none.
    fn read(&mut self, path: &Path, limit: u64) -> Result<String> {
        if path.is_file() {
            self.read_files.push(path.to_owned());
        }
        Ok(bulkhead_settings::text_if_present(path, limit)?.unwrap_or_default())
    }

    /// For an install that must fetch nothing private.
    pub fn drop_credentials(&mut self) {
        self.credentials.clear();
        self.credential_files.clear();
    }

    pub fn has_credentials(&self) -> bool {
        !self.credentials.is_empty() || !self.credential_files.is_empty()
    }

    /// An installer's words, fit to be shown.
    pub(crate) fn redact(&self, text: &str) -> String {
        let secrets =
            self.credentials.values().chain(&self.proxy).map(|value| credentials_in(value).unwrap_or(value.clone()));
        let text = secrets
            .filter(|secret| secret.len() >= 4)
            .fold(text.to_owned(), |text, secret| text.replace(&secret, "***"));
        self.urls
            .iter()
            .filter(|url| **url != host_part(url))
            .fold(text, |text, url| text.replace(url, &format!("{}/...", host_part(url))))
    }
}

/// For each of npm's packages its name in the registry, or an empty one.
fn names_in(packages: &[String]) -> impl Iterator<Item = String> {
    packages.iter().map(|text| match Spec::parse(Ecosystem::Npm, text).source {
        Source::Registry { name } => name,
        _ => String::new(),
    })
}

/// The `user:password` in a URL.
fn credentials_in(url: &str) -> Option<String> {
    Url::parse_lenient(url)?.expose_credentials().map(str::to_owned)
}

/// `place` is one URL, which may have a space in its password, or a path.
fn without_credentials(place: &str) -> String {
    match Url::parse_lenient(place) {
        Some(url) if url.has_credentials() => url.to_string(),
        _ => place.to_owned(),
    }
}

/// One spelling for each registry. Stored digests hold it, so it must not change.
fn canonical(url: &str) -> String {
    without_credentials(url.trim()).trim_end_matches('/').to_owned()
}

impl Surroundings<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A relative path would lead into the working directory.
    fn path(&self, text: &str) -> Option<PathBuf> {
        Some(text.strip_prefix("~/").map_or(text.into(), |rest| self.home.join(rest))).filter(|path| path.is_absolute())
    }

    /// The path that a setting gives for a further file of settings.
    fn settings_file(&self, setting: &str, text: &str, registry: &mut Registry) -> Option<PathBuf> {
        let path = self.path(text);
        if path.is_none() {
            registry.refuse(format!(
                "{setting} is a relative path, and a project's files never choose where a package comes from\n  start it with /"
            ));
        }
        path
    }

    fn config_home(&self) -> PathBuf {
        self.variable("XDG_CONFIG_HOME").and_then(|it| self.path(it)).unwrap_or_else(|| self.home.join(".config"))
    }
}
