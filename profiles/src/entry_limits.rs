//! What `wrap` must not grant a server, although its entry names it. A flag counts as the user's own wish, so one that
//! conflicts with the policy or the ceilings would lift a restriction, or keep the server from starting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_egress::Rule;
use bulkhead_policy::{Ceilings, Inferred, Layer, NamedPath, ProjectAccess, ServerName};

use crate::builtin::LEARNING;
use crate::dirs::Dirs;
use crate::discover::is_too_wide;
use crate::learning::{ENGINE_PORT, ENGINE_SOCKET, SPECIAL_ADDRESS, is_engine_socket, is_metadata_service};
use crate::policy;

const ABOVE_CEILINGS: &str = "is more than the operator's ceilings allow";

/// The default knows of no policy and no ceilings.
#[derive(Default)]
pub struct EntryLimits {
    real_home: PathBuf,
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
    project: Option<ProjectAccess>,
    /// These lift no limit, since each may be for another program or another project. Where one holds, it grants by itself.
    approved_writes: Vec<PathBuf>,
    is_approved_to_write_every_project: bool,
}

/// How many parts the longest of the `granted` paths has that holds `path`. In a sandbox, that grant decides.
pub fn depth_of_nearest(granted: &[PathBuf], path: &Path) -> Option<usize> {
    granted.iter().filter(|own| path.starts_with(own)).map(|own| own.iter().count()).max()
}

/// The path need not exist yet.
pub fn without_links(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.exists())?;
    Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
}

pub fn real_search_path() -> Vec<PathBuf> {
    let variable = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&variable).filter_map(|folder| folder.canonicalize().ok()).collect()
}

fn real_path(path: &Path, dirs: &Dirs) -> Option<PathBuf> {
    without_links(&dirs.expand(path))
}

impl Table {
    fn of(layer: &Layer, dirs: &Dirs) -> Self {
        let real = |paths: &[PathBuf]| paths.iter().filter_map(|path| real_path(path, dirs)).collect();
        Self {
            listened_ports: layer.listen.iter().map(|port| port.0).collect(),
            hidden: real(&layer.hide),
            read: real(&layer.read),
            written: real(&layer.write),
            project: layer.project,
            ..Self::default()
        }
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
            let only_in = approval.only_in.as_ref().and_then(|project| real_path(project, dirs));
            for permission in approval.allowed() {
                match permission.key.as_str() {
                    "listen" => table.listened_ports.extend(permission.value.parse::<u16>()),
                    "read" => table.read.extend(real_path(permission.value.as_ref(), dirs)),
                    "write" => table.approved_writes.extend(real_path(permission.value.as_ref(), dirs)),
                    "project" if permission.value == "write" => {
                        table.approved_writes.extend(only_in.clone());
                        table.is_approved_to_write_every_project |= approval.only_in.is_none();
                    }
                    "project" if only_in.is_some() => table.read.extend(only_in.clone()),
                    "project" if table.project.is_none() && policy.defaults.project.is_none() => {
                        table.project = Some(ProjectAccess::Read);
                    }
                    _ => {}
                }
            }
        }
        Ok(Self {
            real_home: without_links(&dirs.home).unwrap_or_default(),
            ceilings: policy::load_ceilings()?,
            defaults: Table::of(&policy.defaults, dirs),
            servers,
        })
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
    pub fn check_read(&self, name: &ServerName, path: &Path) -> Result<(), &'static str> {
        if self.tables(name).flat_map(|table| &table.hidden).any(|hidden| path.starts_with(hidden)) {
            return Err("is under `hide` in your policy");
        }
        self.ceilings.check_path(path, false).map_err(|_| ABOVE_CEILINGS)
    }

    /// `projects` are the folders that the entry may have as its project. No path has a link in it.
    pub fn check_write(&self, name: &ServerName, path: &Path, projects: &[PathBuf]) -> Result<(), &'static str> {
        self.check_read(name, path)?;
        // Only one of them will be the project, so none can lift a limit that holds with another.
        let mut cases: Vec<Option<&PathBuf>> = projects.iter().map(Some).collect();
        // An entry that starts in a folder such as HOME has no project, unless the client names one.
        if projects.is_empty() || !projects.iter().all(|folder| self.can_be_written_as_project(folder)) {
            cases.push(None);
        }
        if cases.into_iter().any(|project| self.only_lets_read(name, path, project)) {
            return Err("is more than your policy or your approval gives it there");
        }
        self.ceilings.check_path(path, true).map_err(|_| ABOVE_CEILINGS)
    }

    /// There a `--read` would be the nearer grant, and take away what the user has approved.
    pub fn is_below_approved_write(&self, name: &ServerName, path: &Path, projects: &[PathBuf]) -> bool {
        let Some(table) = self.servers.get(name) else { return false };
        let projects = if table.is_approved_to_write_every_project { projects } else { &[] };
        let projects = projects.iter().filter(|folder| self.can_be_written_as_project(folder));
        table.approved_writes.iter().chain(projects).any(|folder| path.starts_with(folder) && path != folder)
    }

    /// Whether `project = "write"` makes the folder writable for a server that starts there.
    fn can_be_written_as_project(&self, folder: &Path) -> bool {
        let (home, search_path) = (&self.real_home, &real_search_path());
        let project = NamedPath { path: folder, is_bare: true, home, project: Some(folder), search_path };
        !is_too_wide(folder, home) && project.most_access() == Inferred::Write
    }

    fn only_lets_read(&self, name: &ServerName, path: &Path, project: Option<&PathBuf>) -> bool {
        let mut access = self.defaults.project;
        let (mut read, mut written) = (Vec::new(), self.defaults.written.clone());
        if let Some(table) = self.servers.get(name) {
            read.extend_from_slice(&table.read);
            written.extend_from_slice(&table.written);
            access = table.project.or(access);
        }
        match access {
            Some(ProjectAccess::Read) => read.extend(project.cloned()),
            Some(ProjectAccess::Write) => written.extend(project.cloned()),
            None => {}
        }
        let nearest_write = depth_of_nearest(&written, path);
        // What every server may read is a limit only where it lies within a grant to write.
        if nearest_write.is_some() {
            read.extend_from_slice(&self.defaults.read);
        }
        depth_of_nearest(&read, path) > nearest_write
    }

    /// `path` and `home` have no link in them.
    pub fn check_socket(&self, name: &ServerName, path: &Path, home: &Path) -> Result<(), &'static str> {
        if is_engine_socket(path, home) { Err(ENGINE_SOCKET) } else { self.check_write(name, path, &[]) }
    }
}
