//! What `wrap` must not grant a server, although its entry names it. A flag counts as the user's own wish, so one that
//! conflicts with the policy or the ceilings would lift a restriction, or keep the server from starting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_egress::Rule;
use bulkhead_policy::{Ceilings, Layer, ServerName};

use crate::builtin::LEARNING;
use crate::dirs::Dirs;
use crate::learning::{ENGINE_PORT, ENGINE_SOCKET, SPECIAL_ADDRESS, is_engine_socket, is_metadata_service};
use crate::policy;

const ABOVE_CEILINGS: &str = "is more than the operator's ceilings allow";

/// The default knows of no policy and no ceilings.
#[derive(Default)]
pub struct EntryLimits {
    ceilings: Ceilings,
    defaults: Table,
    servers: BTreeMap<ServerName, Table>,
}

#[derive(Default)]
struct Table {
    listened_ports: Vec<u16>,
    hidden: Vec<PathBuf>,
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
}

fn real_path(path: &Path, dirs: &Dirs) -> Option<PathBuf> {
    dirs.expand(path).canonicalize().ok()
}

impl Table {
    fn of(layer: &Layer, dirs: &Dirs) -> Self {
        let real = |paths: &[PathBuf]| paths.iter().filter_map(|path| real_path(path, dirs)).collect();
        Self {
            listened_ports: layer.listen.iter().map(|port| port.0).collect(),
            hidden: real(&layer.hide),
            read: real(&layer.read),
            written: real(&layer.write),
        }
    }

    /// As in the sandbox, the nearest grant decides.
    fn only_lets_read(&self, path: &Path) -> bool {
        let is_among = |granted: &[PathBuf], folder: &Path| granted.iter().any(|own| own == folder);
        for folder in path.ancestors() {
            if is_among(&self.written, folder) {
                return false;
            }
            if is_among(&self.read, folder) {
                return true;
            }
        }
        false
    }
}

/// Each error is the rest of a sentence that begins with "it".
impl EntryLimits {
    pub fn load(dirs: &Dirs) -> Result<Self> {
        let policy = policy::load(None, dirs)?;
        let mut servers: BTreeMap<ServerName, Table> =
            policy.servers.iter().map(|(name, layer)| (name.clone(), Table::of(layer, dirs))).collect();
        for approval in policy::load_approvals(dirs)?.all {
            let table = servers.entry(approval.name().clone()).or_default();
            for permission in approval.allowed() {
                match permission.key.as_str() {
                    "listen" => table.listened_ports.extend(permission.value.parse::<u16>()),
                    "read" => table.read.extend(real_path(permission.value.as_ref(), dirs)),
                    "write" => table.written.extend(real_path(permission.value.as_ref(), dirs)),
                    _ => {}
                }
            }
        }
        Ok(Self { ceilings: policy::load_ceilings()?, defaults: Table::of(&policy.defaults, dirs), servers })
    }

    fn tables(&self, name: &ServerName) -> impl Iterator<Item = &Table> {
        [&self.defaults].into_iter().chain(self.servers.get(name))
    }

    /// As much of `rule` as the server may have.
    pub fn lower_rule(&self, name: &ServerName, rule: &Rule) -> Result<Rule, &'static str> {
        let port = rule.allowed_port();
        if is_metadata_service(rule) {
            return Err(SPECIAL_ADDRESS);
        }
        if LEARNING.engine_ports.contains(&port) {
            return Err(ENGINE_PORT);
        }
        if self.tables(name).any(|table| table.listened_ports.contains(&port)) {
            return Err("has a port that the server listens on");
        }
        self.ceilings.lower(rule).ok_or(ABOVE_CEILINGS)
    }

    /// `path` has no link in it.
    pub fn check_path(&self, name: &ServerName, path: &Path, writable: bool) -> Result<(), &'static str> {
        if self.tables(name).flat_map(|table| &table.hidden).any(|hidden| path.starts_with(hidden)) {
            return Err("is under `hide` in your policy");
        }
        if writable && self.servers.get(name).is_some_and(|table| table.only_lets_read(path)) {
            return Err("is more than your policy or your approval gives it there");
        }
        self.ceilings.check_path(path, writable).map_err(|_| ABOVE_CEILINGS)
    }

    /// `path` and `home` have no link in them.
    pub fn check_socket(&self, name: &ServerName, path: &Path, home: &Path) -> Result<(), &'static str> {
        if is_engine_socket(path, home) { Err(ENGINE_SOCKET) } else { self.check_path(name, path, true) }
    }
}
