//! What a config says of the container's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sched::CloneFlags;
use oci_spec::runtime::Linux;
use rustix::fs::ResolveFlags;
use rustix::mount::MountPropagationFlags as Propagation;

use super::devices::{self, Devices};
use super::mount::Mount;
use super::{cgroups, id_mapping, options};
use crate::Bundle;
use crate::cgroup::Cgroup;
use crate::extension::Node;
use crate::namespaces::Namespaces;

pub struct Layout {
    pub(super) rootfs: PathBuf,
    pub(super) read_only: bool,
    pub(super) propagation: Option<Propagation>,
    pub(super) in_user_namespace: bool,
    pub(super) skeleton: Option<Vec<Node>>,
    pub(super) mounts: Vec<Mount>,
    pub(super) links: Vec<Node>,
    /// `None` if `/dev` is bound from the host, where nothing may be made.
    pub(super) devices: Option<Devices>,
    pub(super) cwd: PathBuf,
    pub(super) pinned_links: Vec<PathBuf>,
    pub(super) read_only_paths: Vec<PathBuf>,
    pub(super) masked_paths: Vec<PathBuf>,
}

impl Layout {
    pub fn new(
        bundle: &Bundle,
        linux: &Linux,
        namespaces: &Namespaces,
        cgroup: Option<&Cgroup>,
        skeleton: Option<Vec<Node>>,
        pinned_links: Vec<PathBuf>,
    ) -> Result<Self> {
        let propagation = linux.rootfs_propagation().as_deref().filter(|name| !name.is_empty()).map(|name| {
            options::propagation(name).with_context(|| format!("there is no `rootfsPropagation` called {name}"))
        });
        let propagation = propagation.transpose()?;
        let (mut mounts, mut links) = (Vec::new(), Vec::new());
        for stated in bundle.spec.mounts().iter().flatten() {
            let mut mount = Mount::parse(stated, &bundle.directory)?;
            if mount.options.id_map.is_some() {
                let (links, by_default) = (link_rule(&skeleton), towards_host(propagation, &skeleton));
                id_mapping::user_namespace(stated, linux)
                    .and_then(|namespace| mount.map_ids(namespace, links, by_default))
                    .with_context(|| format!("the mount at {}", mount.destination.display()))?;
            }
            if mount.is("cgroup") {
                let (parts, aliases) = cgroups::expand(mount, cgroup, namespaces.has(CloneFlags::CLONE_NEWCGROUP))?;
                mounts.extend(parts);
                links.extend(aliases);
            } else {
                mounts.push(mount);
            }
        }
        let has_hosts_dev = mounts.iter().any(|it| it.file_system.is_none() && it.destination == Path::new("/dev"));
        let paths = |list: &Option<Vec<String>>| list.iter().flatten().map(PathBuf::from).collect();
        Ok(Self {
            rootfs: bundle.rootfs()?,
            read_only: bundle.spec.root().as_ref().is_some_and(|root| root.readonly() == Some(true)),
            propagation,
            in_user_namespace: namespaces.has(CloneFlags::CLONE_NEWUSER),
            devices: if has_hosts_dev { None } else { Some(devices::wanted(linux, &mounts)?) },
            cwd: bundle.spec.process().as_ref().map(|process| process.cwd().clone()).unwrap_or_default(),
            read_only_paths: paths(linux.readonly_paths()),
            masked_paths: paths(linux.masked_paths()),
            skeleton,
            mounts,
            links,
            pinned_links,
        })
    }

    pub fn mounts_sysfs(&self) -> bool {
        self.mounts.iter().any(|mount| mount.is("sysfs"))
    }

    pub(super) fn shares_with_host(&self) -> bool {
        self.propagation.is_some_and(|propagation| propagation.contains(Propagation::SHARED))
    }

    /// Whether mounts that the host makes later show in the container.
    pub(super) fn towards_host(&self) -> Propagation {
        towards_host(self.propagation, &self.skeleton)
    }

    pub(super) fn link_rule(&self) -> ResolveFlags {
        link_rule(&self.skeleton)
    }
}

fn towards_host(of_root: Option<Propagation>, skeleton: &Option<Vec<Node>>) -> Propagation {
    let is_private = of_root.is_some_and(|propagation| propagation.contains(Propagation::PRIVATE));
    if is_private || skeleton.is_some() { Propagation::PRIVATE } else { Propagation::DOWNSTREAM }
}

fn link_rule(skeleton: &Option<Vec<Node>>) -> ResolveFlags {
    if skeleton.is_some() { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() }
}
