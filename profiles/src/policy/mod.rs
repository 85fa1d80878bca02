//! What is wanted for a server: the user's policy and the flags, in layers, under the operator's ceilings.

mod binding;
mod ceilings;
mod file;
mod names;
pub(crate) mod preset;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bulkhead_egress::Rule;
use bulkhead_egress::lending::{Only, Place};
pub use bulkhead_settings::quantities::{Age, Cpus, Disk, Memory, Port, Tasks};
pub use bulkhead_settings::variable_name::VariableName;
use serde::Deserialize;

pub use self::binding::Binding;
pub(crate) use self::ceilings::Ceilings;
pub(crate) use self::file::Policy;
pub use self::file::locate;
pub use self::names::ServerName;
pub(crate) use self::preset::Preset;
pub use self::settings::Limits;
pub(crate) use self::settings::{AskedLimits, Settings, Variable};

/// One layer: a table of the policy file, or the flags.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub profile: Option<String>,
    pub env: Vec<VariableName>,
    #[serde(deserialize_with = "file::scalar_values")]
    pub set: BTreeMap<VariableName, String>,
    #[serde(deserialize_with = "file::anchored_paths")]
    pub read: Vec<PathBuf>,
    #[serde(deserialize_with = "file::anchored_paths")]
    pub write: Vec<PathBuf>,
    #[serde(deserialize_with = "file::anchored_paths")]
    pub hide: Vec<PathBuf>,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    pub listen: Vec<Port>,
    pub memory: Option<Memory>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Tasks>,
    pub disk: Option<Disk>,
    pub syscalls: Vec<String>,
    pub install_allow: Vec<Rule>,
    pub secret: Vec<Binding>,
    pub secret_in: Vec<Place>,
    pub secret_command: BTreeMap<VariableName, Vec<String>>,
    pub hold_secrets: Option<bool>,
    pub only: Vec<Only>,
    pub min_release_age: Option<Age>,
    pub writable_code: Option<bool>,
    pub catalog: Option<bool>,
    pub sandbox: Option<bool>,
}
