//! The layers, folded into what one server gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use bulkhead_egress::lending::{Only, Place};
use bulkhead_egress::{Rule, Rules};
use bulkhead_shim::extension::value_in_env_file;
use serde::Serialize;

use super::{Age, Binding, Cpus, Disk, Entry, Memory, Tasks};
use crate::{ENTRY_PREFIX, Untrusted, secrets};

/// All layers, folded into one.
#[derive(Default)]
pub(crate) struct Settings {
    pub profile: Option<String>,
    pub variables: BTreeMap<String, Variable>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    /// For the sandbox's `/etc`, by their paths.
    pub files: BTreeMap<PathBuf, String>,
    pub rules: Rules,
    /// The command says so, whatever is allowed.
    pub has_no_network: bool,
    pub listen: BTreeSet<u16>,
    pub limits: AskedLimits,
    pub syscalls: Vec<String>,
    pub install_allow: Vec<Rule>,
    pub min_release_age: Option<Age>,
    pub secrets: Vec<Binding>,
    /// A preset's.
    pub usual_secrets: Vec<Binding>,
    pub secret_in: Vec<Place>,
    pub secret_commands: BTreeMap<String, Vec<String>>,
    pub hold_secrets: bool,
    pub only: Vec<Only>,
    pub writable_code: bool,
    pub catalog: bool,
    pub sandbox: bool,
    /// Whether the command comes from an entry whose author is not trusted.
    pub distrusted: bool,
    /// The caller's variables that some layer gives the server, whether or not it ends up with the caller's value.
    pub given: BTreeSet<String>,
    /// The caller's variables that an entry which is not trusted has asked for.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Variable {
    /// From the caller's environment. It may be a secret, so its value is never held.
    Passed,
    /// From the caller's environment too, where it has [`ENTRY_PREFIX`] before its name.
    Carried,
    /// From the file to which the hook has moved it.
    Moved(PathBuf),
    Set(String),
    /// As `docker run -e` gives it. Unlike the policy's, it counts for nothing outside the sandbox.
    Inline(String),
    /// From its line in this file.
    InFile(PathBuf),
    /// A preset's value, in which `{home}`, `{shared}` and `{code}` are yet to be replaced.
    Template(String),
}

#[derive(Default)]
pub(crate) struct AskedLimits {
    pub memory: Option<Memory>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Tasks>,
    pub disk: Option<Disk>,
    /// A preset's, in place of the defaults.
    pub usual_memory: Option<Memory>,
    pub usual_pids: Option<Tasks>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Limits {
    pub memory: Memory,
    pub cpus: Option<Cpus>,
    pub pids: Tasks,
    /// Whether a user or an operator asked for any of them. If not, they may lapse where there is no cgroup.
    pub required: bool,
    /// For the private home, and the other folders that Bulkhead keeps for the server. It needs no cgroup.
    pub disk: Disk,
    /// The default does not apply to a home that was larger already.
    pub disk_is_default: bool,
}

impl Settings {
    /// Lists add up, and a later value replaces an earlier one.
    pub fn layer<'a>(layers: impl IntoIterator<Item = Option<&'a Entry>>) -> Self {
        let mut all = Self { sandbox: true, catalog: true, ..Self::default() };
        for layer in layers.into_iter().flatten() {
            all.profile = layer.profile.clone().or(all.profile);
            all.variables.extend(layer.env.iter().map(|name| (name.to_string(), Variable::Passed)));
            all.variables
                .extend(layer.set.iter().map(|(name, value)| (name.to_string(), Variable::Set(value.clone()))));
            all.given.extend(layer.env.iter().map(ToString::to_string));
            all.given.extend(layer.secret.iter().map(|binding| binding.variable.to_string()));
            all.secrets.extend_from_slice(&layer.secret);
            all.secret_in.extend_from_slice(&layer.secret_in);
            all.secret_commands
                .extend(layer.secret_command.iter().map(|(name, command)| (name.to_string(), command.clone())));
            all.hold_secrets = layer.hold_secrets.unwrap_or(all.hold_secrets);
            all.only.extend_from_slice(&layer.only);
            all.read.extend_from_slice(&layer.read);
            all.write.extend_from_slice(&layer.write);
            all.hide.extend_from_slice(&layer.hide);
            all.rules.allow.extend_from_slice(&layer.allow);
            all.rules.deny.extend_from_slice(&layer.deny);
            all.listen.extend(layer.listen.iter().map(|port| port.0));
            all.limits.memory = layer.memory.or(all.limits.memory);
            all.limits.cpus = layer.cpus.or(all.limits.cpus);
            all.limits.pids = layer.pids.or(all.limits.pids);
            all.limits.disk = layer.disk.or(all.limits.disk);
            all.syscalls.extend_from_slice(&layer.syscalls);
            all.install_allow.extend_from_slice(&layer.install_allow);
            all.min_release_age = layer.min_release_age.or(all.min_release_age);
            all.writable_code = layer.writable_code.unwrap_or(all.writable_code);
            all.catalog = layer.catalog.unwrap_or(all.catalog);
            all.sandbox = layer.sandbox.unwrap_or(all.sandbox);
        }
        all
    }

    /// Says where each value is to be had. What the policy sets, an entry that is not trusted cannot change.
    pub fn with_sources(mut self, untrusted: Option<&Untrusted>) -> Self {
        for (name, variable) in &mut self.variables {
            if matches!(variable, Variable::Passed) && std::env::var_os(name).is_none() {
                *variable = secrets::moved_file(name).map_or(Variable::Passed, Variable::Moved);
            }
        }
        for name in untrusted.iter().flat_map(|entry| &entry.variables).map(ToString::to_string) {
            if !matches!(self.variables.get(&name), Some(Variable::Set(_))) {
                self.variables.insert(name, Variable::Carried);
            }
        }
        Self { distrusted: untrusted.is_some(), ..self }
    }

    pub fn min_release_age_seconds(&self) -> Option<u64> {
        self.min_release_age.map(|age| age.0).filter(|seconds| *seconds > 0)
    }

    pub fn carried(&self) -> Vec<String> {
        self.variables.iter().filter(|(_, it)| matches!(it, Variable::Carried)).map(|(name, _)| name.clone()).collect()
    }

    /// The value that a layer gives the server.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        match self.variables.get(name)? {
            Variable::Passed => std::env::var_os(name),
            Variable::Set(value) | Variable::Inline(value) => Some(value.into()),
            Variable::InFile(path) => value_in_env_file(path, name).ok()?.map(Into::into),
            Variable::Carried => std::env::var_os(format!("{ENTRY_PREFIX}{name}")),
            Variable::Moved(_) | Variable::Template(_) => None,
        }
    }

    /// Whether the server has a value for it by now.
    pub fn gives(&self, name: &str) -> bool {
        matches!(self.variables.get(name), Some(Variable::Moved(_) | Variable::Template(_)))
            || self.variable(name).is_some()
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        let stated = |(name, variable): (&String, &Variable)| match variable {
            Variable::Set(value) => Some((name.clone(), value.clone())),
            _ => None,
        };
        self.variables.iter().filter_map(stated).collect()
    }
}
