//! The user's policy file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bulkhead_settings::variable_name::VariableName;
use serde::Deserialize;

use crate::keys::Layer;
use crate::names::{Origin, ServerName};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// With no link in it, so that each spelling of it shares its bindings. It need not exist.
    #[serde(skip)]
    pub path: PathBuf,
    /// With its links, which a server must not get to replace.
    #[serde(skip)]
    pub as_typed: PathBuf,
    pub defaults: Layer,
    pub servers: BTreeMap<ServerName, Layer>,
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
