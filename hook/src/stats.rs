//! `bulkhead-hook stats`: the servers of every container, as the kernel counts them. A container chooses its cgroups'
//! names and limits, and nothing else that is read here.

use std::path::Path;

use anyhow::Result;
use bulkhead_shim::cgroup::{Cgroup, Membership, SERVER_PREFIX};
use bulkhead_stats::Server;

use crate::store::Store;
use crate::subtree::{LEAF, SUBTREE};

/// A container can make any number of cgroups.
const MAX_IN_A_CONTAINER: usize = 1000;

pub fn gather() -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for record in Store::all()? {
        let cgroups = record.running.map(|running| running.cgroups).unwrap_or_default();
        servers.extend(servers_in(&record.id, &cgroups, MAX_IN_A_CONTAINER));
    }
    let key = |it: &Server| (it.container.clone(), it.name.clone(), it.run.clone());
    servers.sort_by_key(key);
    servers.dedup_by_key(|it| key(it));
    Ok(servers)
}

/// `cgroups` are the container's own.
pub fn servers_in(container: &str, cgroups: &[Membership], most: usize) -> Vec<Server> {
    let subtree = Cgroup::of(cgroups.to_vec()).child(SUBTREE.as_ref());
    let entries = subtree.directory("memory").and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let children = entries
        .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()) && !Path::new(LEAF).ends_with(it.file_name()));
    let mut servers = Vec::new();
    for child in children.map(|entry| entry.file_name()).take(most) {
        let (usage, id) = (subtree.child(child.as_ref()).usage(), child.to_string_lossy());
        // One without the prefix is a bundle that `bulkhead-shim` runs.
        let (name, run) = id.strip_prefix(SERVER_PREFIX).and_then(|id| id.rsplit_once('-')).unwrap_or((&id, ""));
        if usage.tasks != Some(0) {
            servers.push(Server {
                name: name.into(),
                run: run.into(),
                container: Some(container.into()),
                asleep: false,
                uptime_seconds: None,
                usage,
                hosts: None,
                tools: None,
            });
        }
    }
    servers
}
