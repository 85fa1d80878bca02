//! The prestart hook. The runtime has made the container's mounts, but none of the image's code has run.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_shim::Root;

use bulkhead_shim::program::Format;
use nix::sched::{CloneFlags, setns};
use rustix::fs::ResolveFlags;
use serde::Deserialize;

use crate::record::Running;
use crate::store::Store;
use crate::{agent_files, mounts, subtree};

#[derive(Deserialize)]
struct State {
    pid: u32,
}

pub fn run(store: &Store, state: &str) -> Result<()> {
    let secrets = store.take_secrets()?;
    let mut record = store.load()?;
    let State { pid } = serde_json::from_str(state).context("stdin holds no OCI state")?;
    let nesting = record.policy.nesting;
    let cgroups = if nesting { subtree::create(pid, record.owner())? } else { Vec::new() };
    let cgroup_mounts = subtree::mounts(&cgroups)?;
    let programs = record.policy.programs()?;
    let agent_files = match agent_files::folder_for(record.member.as_ref())? {
        Some(folder) if nesting => {
            Some(agent_files::read_only_copy(&folder).with_context(|| format!("cannot mount {}", folder.display()))?)
        }
        _ => None,
    };

    let secrets_device = in_mount_namespace_of(pid, || {
        // The container has not moved into its root yet, so every path in it is resolved by `Root`, and never by the kernel's `/`.
        let root = Root::new(
            File::open(&record.rootfs).context("cannot open the container's root")?.into(),
            ResolveFlags::empty(),
        );
        if let Some(launcher) = programs.first() {
            check_loader(launcher, &root)?;
            mounts::for_nesting(&root, &programs, cgroup_mounts)
                .context("cannot prepare the container for sandboxes")?;
        }
        if let Some(files) = agent_files {
            agent_files::mount(&root, files)?;
        }
        secrets.mount(&root, record.owner()).context("cannot mount the secrets")
    })?;
    if record.starts_at_once {
        subtree::settle(&cgroups)?;
    }
    record.running = Some(Running { pid, secrets_device, cgroups });
    store.save(&record)
}

fn in_mount_namespace_of<T>(pid: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (own, containers) = (File::open("/proc/self/ns/mnt")?, File::open(format!("/proc/{pid}/ns/mnt"))?);
    setns(containers, CloneFlags::CLONE_NEWNS).context("cannot enter the container's mount namespace")?;
    let result = work();
    setns(own, CloneFlags::CLONE_NEWNS).context("cannot leave the container's mount namespace")?;
    result
}

fn check_loader(launcher: &Path, root: &Root) -> Result<()> {
    let Format::Elf { loader: Some(loader) } = Format::of(launcher)? else { return Ok(()) };
    ensure!(
        root.open_if_present(&loader)?.is_some(),
        "{} is linked dynamically, and the image lacks its loader {}\n  install a static build of Bulkhead",
        launcher.display(),
        loader.display()
    );
    Ok(())
}
