//! The user's policy file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_settings::quantities::Scalar;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::names::Origin;
use super::{Entry, ServerName, VariableName};
use crate::Dirs;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    #[serde(skip)]
    pub path: PathBuf,
    /// With its links, which a server must not get to replace.
    #[serde(skip)]
    pub as_typed: PathBuf,
    pub defaults: Entry,
    pub servers: BTreeMap<ServerName, Entry>,
    pub origins: BTreeMap<Origin, OriginEntry>,
    pub entries: Entries,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OriginEntry {
    pub env: Vec<VariableName>,
}

/// About the entries that `agent` and `wrap -` do not trust.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entries {
    pub expand_any_variable: bool,
}

/// The policy file in effect, by its real path, so that each spelling of it shares its bindings.
pub fn locate(chosen: Option<&Path>, dirs: &Dirs) -> Result<PathBuf> {
    let path = as_typed(chosen, dirs)?;
    Ok(path.canonicalize().unwrap_or(path))
}

fn as_typed(chosen: Option<&Path>, dirs: &Dirs) -> Result<PathBuf> {
    let path = chosen.map_or_else(|| dirs.default_policy(), |path| dirs.expand(path));
    std::path::absolute(path).context("--policy needs a file's path")
}

impl Policy {
    pub fn load(chosen: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        let path = locate(chosen, dirs)?;
        let policy: Self = match chosen {
            Some(_) => bulkhead_settings::read(&path)?,
            None => bulkhead_settings::read_if_present(&path)?.unwrap_or_default(),
        };
        ensure!(
            policy.defaults.sandbox != Some(false),
            "{}: `sandbox = false` is not allowed under [defaults]\n  put it under [servers.NAME], for one server",
            path.display()
        );
        Ok(Self { path, as_typed: as_typed(chosen, dirs)?, ..policy })
    }
}

/// A relative path would grant something else in each directory that a client is started from.
pub fn anchored_paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    let paths = Vec::<PathBuf>::deserialize(deserializer)?;
    match paths.iter().find(|path| !path.is_absolute() && !path.starts_with("~")) {
        Some(path) => {
            Err(D::Error::custom(format!("`{}` is a relative path\n  start it with / or ~/", path.display())))
        }
        None => Ok(paths),
    }
}

/// `PORT = 8000` means what `PORT = "8000"` does.
pub fn scalar_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<VariableName, String>, D::Error> {
    let values = BTreeMap::<VariableName, Scalar>::deserialize(deserializer)?;
    Ok(values.into_iter().map(|(name, Scalar(value))| (name, value)).collect())
}
