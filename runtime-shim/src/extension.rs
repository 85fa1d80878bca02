//! The one annotation that carries what an OCI config cannot say. Other runtimes ignore it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_settings::input;
use oci_spec::runtime::Spec;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "dev.bulkhead.sandbox";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Extension {
    /// Run the process under an init that reaps and forwards signals.
    pub init: bool,
    /// Variables that the process gets from the launcher's environment. Only their names are ever written down.
    pub pass_env: Vec<String>,
    /// Where some of those are, if not in the launcher's variable of the same name.
    pub pass_from: BTreeMap<String, ValueSource>,
    /// When set, the root is a fresh tmpfs, and these are all the files that are made, in it or in a mount. No link is
    /// then followed on the way to a mount's source or destination. Nodes and mounts must both be sorted by path.
    pub skeleton: Option<Vec<Node>>,
    /// Links that must be neither replaced nor removed.
    pub pinned_links: Vec<PathBuf>,
    /// When set, Landlock denies every file access but these.
    pub landlock: Option<Vec<FileRule>>,
    /// When set, every address is local in the network namespace, and the launcher gets sockets on these ports.
    pub interception: Option<Interception>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Interception {
    pub udp_port: u16,
    pub tcp_ports: Vec<u16>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub path: PathBuf,
    pub kind: NodeKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeKind {
    Directory,
    /// An empty file for a mount to cover.
    MountPoint,
    File(String),
    Link(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileRule {
    pub path: PathBuf,
    pub access: FileAccess,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileAccess {
    List,
    /// Read and execute.
    Read,
    Write,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ValueSource {
    Variable(String),
    File(PathBuf),
    /// The variable's line in a file such as `docker run --env-file` takes.
    EnvFile(PathBuf),
}

/// The entries of such a file. A name alone stands for the caller's variable.
pub fn env_file_entries(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    // As for Docker, only LF ends a line, and one CR before that is dropped.
    let lines = text.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line).trim_start());
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_once('=').map_or((line.trim_end(), None), |(name, value)| (name, Some(value))))
}

/// The last line for `name` counts.
pub fn value_in_env_file(path: &Path, name: &str) -> std::io::Result<Option<String>> {
    let text = input::file(path, input::SMALL)?;
    Ok(env_file_entries(&text).filter(|(key, _)| *key == name).last().and_then(|(_, value)| value).map(Into::into))
}

impl Extension {
    /// Looked up one by one: listing the environment would copy every secret to the heap, which init inherits.
    pub(crate) fn value_of(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let (path, read) = match self.pass_from.get(name) {
            Some(ValueSource::File(path)) => (path, input::secret(path).map(Some)),
            Some(ValueSource::EnvFile(path)) => (path, value_in_env_file(path, name)),
            Some(ValueSource::Variable(other)) => return Ok(std::env::var_os(other).map(OsStringExt::into_vec)),
            None => return Ok(std::env::var_os(name).map(OsStringExt::into_vec)),
        };
        Ok(read.with_context(|| format!("cannot read {name} from {}", path.display()))?.map(String::into_bytes))
    }

    pub fn of(spec: &Spec) -> Result<Self> {
        match spec.annotations().as_ref().and_then(|all| all.get(ANNOTATION)) {
            Some(text) => serde_json::from_str(text).with_context(|| format!("the annotation {ANNOTATION} is invalid")),
            None => Ok(Self::default()),
        }
    }

    pub fn attach_to(&self, spec: &mut Spec) -> Result<()> {
        let text = serde_json::to_string(self).context("a path is not valid UTF-8, which an OCI config cannot hold")?;
        spec.annotations_mut().get_or_insert_default().insert(ANNOTATION.to_owned(), text);
        Ok(())
    }
}
