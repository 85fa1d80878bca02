//! The host's policy. Nothing in a container's config can loosen it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::program::{is_executable, on_path, own_path};
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/etc/bulkhead/host.toml";
/// k3s and CRI-O's own packages keep their runtimes in the last two.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/var/lib/rancher/k3s/data/current/bin:/usr/libexec/crio";

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    runtime: Option<PathBuf>,
    binaries: Option<PathBuf>,
    pub capabilities: Strictness,
    pub keep_capabilities: BTreeSet<Capability>,
    pub secrets: Vec<SecretName>,
    pub user: Option<u32>,
    pub nesting: bool,
    pub wrap_claude: bool,
    /// A record leaves it out if it is off, so that an earlier release can read that after a downgrade.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pods_name_agents: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strictness {
    Default,
    Strict,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            runtime: None,
            binaries: None,
            capabilities: Strictness::Default,
            keep_capabilities: BTreeSet::new(),
            secrets: bulkhead_settings::secrets::USUAL.map(|name| SecretName(name.into())).into(),
            user: None,
            nesting: true,
            wrap_claude: false,
            pods_name_agents: false,
        }
    }
}

impl Policy {
    pub fn load(chosen: Option<&Path>) -> Result<Self> {
        let policy: Self = match chosen {
            Some(path) => bulkhead_settings::read(path)?,
            None => bulkhead_settings::read_if_present(Path::new(PATH))?.unwrap_or_default(),
        };
        let origin = chosen.unwrap_or(Path::new(PATH)).display();
        // The working directory is the bundle, which is not the host's to trust.
        ensure!(policy.binaries.as_ref().is_none_or(|it| it.is_absolute()), "{origin}: `binaries` must start with /");
        let is_anchored = |runtime: &PathBuf| runtime.is_absolute() || !runtime.to_string_lossy().contains('/');
        ensure!(policy.runtime.as_ref().is_none_or(is_anchored), "{origin}: `runtime` must be a name, or start with /");
        ensure!(
            policy.nesting || !policy.wrap_claude,
            "{origin}: `wrap_claude` needs `nesting`\n  remove one of the two"
        );
        Ok(policy)
    }

    /// The real runtime.
    pub fn runtime(&self) -> Result<PathBuf> {
        let names =
            self.runtime.as_deref().map_or_else(|| vec![Path::new("runc"), Path::new("crun")], |name| vec![name]);
        let found = names.iter().find_map(|name| find_program(name));
        let found = found
            .with_context(|| format!("cannot find {}\n  install it, or set `runtime` in {PATH}", names[0].display()))?;
        ensure!(found.canonicalize()? != own_path()?, "`runtime` is this program\n  name runc or crun in {PATH}");
        Ok(found)
    }

    /// The programs that containers get, if they may nest: `bulkhead`, and those of its companions that are installed.
    pub fn programs(&self) -> Result<Vec<PathBuf>> {
        if !self.nesting {
            return Ok(Vec::new());
        }
        let path = match &self.binaries {
            Some(folder) => folder.join("bulkhead"),
            None => own_path()?.with_file_name("bulkhead"),
        };
        ensure!(is_executable(&path), "{} is missing\n  install it there, or set `binaries` in {PATH}", path.display());
        let all =
            ["bulkhead", "bulkhead-pull", "bulkhead-remote", "bulkhead-shim"].map(|name| path.with_file_name(name));
        Ok(all.into_iter().filter(|path| is_executable(path)).collect())
    }
}

/// On the caller's PATH, which an engine may leave out, or in the usual places.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let search_path = format!("{}:{SYSTEM_PATH}", std::env::var("PATH").unwrap_or_default());
    on_path(name, search_path.as_ref()).find(|path| path.is_absolute())
}

/// As OCI spells it: `CAP_CHOWN`.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Capability(pub String);

impl TryFrom<String> for Capability {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, known) =
            (caps::to_canonical(&text), caps::all().iter().map(ToString::to_string).collect::<Vec<_>>());
        if known.contains(&name) {
            return Ok(Self(name));
        }
        let nearest = bulkhead_settings::nearest(&name, known.iter().map(String::as_str)).unwrap_or_default();
        Err(format!("`{text}` is not a capability\n  did you mean `{nearest}`?"))
    }
}

/// Safe as a file's name.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(pub String);

impl TryFrom<String> for SecretName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = (1..=200).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_plain
            .then_some(Self(text))
            .ok_or("a secret's name has only letters, digits and _\n  name each variable in full")
    }
}
