//! Id-mapped mounts, whose files show other owners than they have. The kernel takes the mapping from a user namespace.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use oci_spec::runtime::{Linux, LinuxIdMapping, LinuxNamespaceType, Mount};

use crate::id_maps;
use crate::process::Handle;
use crate::sys::{self, SingleThreaded};

pub fn is_stated(mount: &Mount) -> bool {
    [mount.uid_mappings(), mount.gid_mappings()].into_iter().flatten().any(|map| !map.is_empty())
}

/// One with the mount's own mappings, or else with the container's.
pub fn user_namespace(mount: &Mount, linux: &Linux) -> Result<File> {
    ensure!(rustix::process::geteuid().is_root(), "only root can make an id-mapped mount\n  remove the mapping");
    let maps = if is_stated(mount) {
        [mount.uid_mappings(), mount.gid_mappings()]
    } else {
        let own = linux.namespaces().iter().flatten().find(|it| it.typ() == LinuxNamespaceType::User);
        let own = own.context("it has no mappings, and the container has no user namespace\n  add one of the two")?;
        if let Some(path) = own.path().as_ref().filter(|path| !path.as_os_str().is_empty()) {
            return File::open(path).with_context(|| format!("cannot open the namespace {}", path.display()));
        }
        [linux.uid_mappings(), linux.gid_mappings()]
    };
    let [uids, gids] = maps.map(|map| map.as_deref().unwrap_or_default());
    ensure!(!uids.is_empty() && !gids.is_empty(), "it needs both `uidMappings` and `gidMappings`\n  add the other");
    new_namespace(uids, gids)
}

/// Only a process can make one. It waits until its pipe is closed.
fn new_namespace(uids: &[LinuxIdMapping], gids: &[LinuxIdMapping]) -> Result<File> {
    sys::restore_default_action(Signal::SIGCHLD)?;
    let (reader, writer) = std::io::pipe()?;
    let mut writer = Some(writer);
    let (pid, pidfd) = sys::spawn(SingleThreaded::check()?, CloneFlags::CLONE_NEWUSER, None, || {
        drop(writer.take());
        rustix::io::read(&reader, &mut [0]).is_err().into()
    })
    .context("cannot make a user namespace")?;
    let namespace = std::fs::write(format!("/proc/{pid}/uid_map"), id_maps::text(uids))
        .and_then(|()| std::fs::write(format!("/proc/{pid}/gid_map"), id_maps::text(gids)))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    drop(writer);
    Handle::new(pid, pidfd).reap()?;
    namespace.context("the kernel refuses its mappings")
}
