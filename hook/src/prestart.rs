//! The prestart hook. The runtime has made the container's mounts, but none of the image's code has run.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_settings::node::EVENTS_FOLDER;
use bulkhead_shim::Root;

use bulkhead_shim::program::Format;
use nix::sched::{CloneFlags, setns};
use rustix::fs::ResolveFlags;
use serde::Deserialize;

use crate::published::Container;
use crate::record::Running;
use crate::store::Store;
use crate::subtree::ProcessList;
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
    let (mut folders, process_lists) = (subtree::mounts(&cgroups)?, ProcessList::all(&cgroups)?);
    if nesting {
        let container = Container { id: record.id.clone(), member: record.member.clone(), cgroups: cgroups.clone() };
        let inbox = container.publish(store.name()).context("cannot make the container known to `serve`")?;
        folders.push((EVENTS_FOLDER.into(), mounts::read_only_copy(&inbox)?));
    }
    let programs = record.policy.programs()?;
    let agent_files = match agent_files::folder_for(record.member.as_ref())? {
        Some(folder) if nesting => {
            let failed = || format!("cannot mount {}", folder.display());
            Some(mounts::read_only_copy(&File::open(&folder).with_context(failed)?).with_context(failed)?)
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
            mounts::for_nesting(&root, &programs, folders).context("cannot prepare the container for sandboxes")?;
        }
        for list in process_lists {
            list.mount(&root).context("cannot show the container its own cgroup.procs")?;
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
