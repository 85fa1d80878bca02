//! The cgroup subtree that the agent's user may manage. It lies below the container's limits:
//!
//! ```text
//! <the engine's cgroup>/    the limits, out of the container's reach
//!     bulkhead/             owned by the agent's user, and mounted at /run/bulkhead/cgroup
//!         agent/            the container's own processes
//!         bulkhead-<id>/    one for each server
//! ```
//!
//! The leaf matters even without servers: in a user namespace, root can mount the cgroup that it is in, and write its limits.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::cgroup::{self, CONTROLLERS, DELEGATED, Membership};
use bulkhead_shim::{DetachedTree, Root};

use crate::mounts::read_only_copy;
use crate::owner::Owner;

pub const SUBTREE: &str = "bulkhead";
pub const LEAF: &str = "bulkhead/agent";

/// Found in `/proc`, because the systemd driver and crun both put the cgroup elsewhere than `cgroupsPath` reads.
pub fn create(pid: u32, owner: Owner) -> Result<Vec<Membership>> {
    let own = Membership::of("self")?;
    let mut cgroups = Membership::of(&pid.to_string())?;
    // Where the runtime leaves a hierarchy alone, the container is still in the engine's own cgroup.
    cgroups.retain(|cgroup| !own.contains(cgroup));
    ensure!(
        !delegated(&cgroups).is_empty(),
        "the container has no cgroup of its own\n  give it one, or turn `nesting` off"
    );
    for cgroup in &cgroups {
        let leaf = cgroup.directory.join(LEAF);
        fs::create_dir_all(&leaf)
            .and_then(|()| if cgroup.has("cpuset") { cgroup::inherit_cpuset(&leaf) } else { Ok(()) })
            .with_context(|| format!("cannot create {}", leaf.display()))?;
    }
    for (cgroup, _) in delegated(&cgroups) {
        let subtree = cgroup.directory.join(SUBTREE);
        hand_over(&subtree, owner, 0o775)?;
        // On v2, to move between two cgroups takes write access to this file in their common parent.
        if cgroup.is_unified() {
            hand_over(&subtree.join("cgroup.procs"), owner, 0o664)?;
        }
    }
    Ok(cgroups)
}

fn hand_over(path: &Path, owner: Owner, mode: u32) -> Result<()> {
    chown(path, Some(owner.uid), Some(owner.gid))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot give {} to the agent's user", path.display()))
}

/// The hierarchies that have the controllers for a server's limits, each with its place in the container.
fn delegated(cgroups: &[Membership]) -> Vec<(&Membership, PathBuf)> {
    let v1 = |name| Some((cgroups.iter().find(|cgroup| cgroup.has(name))?, Path::new(DELEGATED).join(name)));
    match cgroups.iter().find(|cgroup| cgroup.is_unified()) {
        Some(v2) if v1("memory").is_none() => vec![(v2, DELEGATED.into())],
        _ => CONTROLLERS.into_iter().filter_map(v1).collect(),
    }
}

/// The mounts to attach in the container. They must be taken while the host's mounts are in view.
pub fn mounts(cgroups: &[Membership]) -> Result<Vec<(PathBuf, DetachedTree)>> {
    let copy = |cgroup: &Membership| DetachedTree::copy_of(File::open(cgroup.directory.join(SUBTREE))?);
    delegated(cgroups).into_iter().map(|(cgroup, place)| Ok((place, copy(cgroup)?))).collect()
}

/// The list of processes in the engine's cgroup is empty, and platforms look there for what a turn has left running. So the
/// container gets the leaf's list in its place.
pub struct ProcessList {
    place: PathBuf,
    /// The device and the inode of the empty list.
    empty: (u64, u64),
    leafs: DetachedTree,
}

impl ProcessList {
    /// They must be taken while the host's mounts are in view.
    pub fn all(cgroups: &[Membership]) -> Result<Vec<Self>> {
        let mut lists = Vec::new();
        for (cgroup, _) in delegated(cgroups) {
            let empty = cgroup.directory.join("cgroup.procs").metadata()?;
            lists.push(Self {
                place: cgroup.mount_point.join("cgroup.procs"),
                empty: (empty.dev(), empty.ino()),
                leafs: read_only_copy(&File::open(cgroup.directory.join(LEAF).join("cgroup.procs"))?)?,
            });
        }
        Ok(lists)
    }

    pub fn mount(self, root: &Root) -> Result<()> {
        let Some(target) = root.open_if_present(&self.place)? else { return Ok(()) };
        let found = rustix::fs::fstat(&target)?;
        if (found.st_dev, found.st_ino) == self.empty {
            self.leafs.attach_to(target)?;
        }
        Ok(())
    }
}

/// Moves the waiting container into the leaf. Any earlier, and the engine would take the leaf for the container's
/// cgroup, and report no limit.
pub fn settle(cgroups: &[Membership]) -> Result<()> {
    for cgroup in cgroups {
        for pid in fs::read_to_string(cgroup.directory.join("cgroup.procs"))?.lines() {
            cgroup::write(&cgroup.directory.join(LEAF), "cgroup.procs", pid)?;
        }
    }
    for (cgroup, _) in delegated(cgroups).into_iter().filter(|(cgroup, _)| cgroup.is_unified()) {
        cgroup::enable_controllers(&cgroup.directory)?;
        cgroup::enable_controllers(&cgroup.directory.join(SUBTREE))?;
    }
    Ok(())
}
