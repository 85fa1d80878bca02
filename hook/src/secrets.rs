//! The secrets that left the environment, and their tmpfs in the container.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
pub use bulkhead_settings::secrets::FOLDER;
use bulkhead_shim::extension::NodeKind;
use bulkhead_shim::{DetachedTree, Root};
use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, chmodat, chownat, fchmod, fchown, fstat, openat,
    openat2, renameat, unlinkat,
};
use rustix::io::Errno;

use crate::mounts;
use crate::owner::Owner;
use crate::record::{Record, digest};

const MAX_ENTRIES: usize = 1000;
/// In a volume of Kubernetes, each file is a link through this one, which a rotation replaces.
const PRESENT_VERSION: &str = "..data";
/// Where such a volume stays in view as a whole, so that links into it follow a rotation.
const VOLUME: &str = "..volume";

/// Values by name. It has no `Debug` and no `Display`, and only this module can reach a value.
#[derive(Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn insert(&mut self, name: &str, value: String) {
        self.0.insert(name.to_owned(), value);
    }

    pub fn digests(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.clone(), digest(value))).collect()
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&self.0)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // The parser's own error could quote a value.
        serde_json::from_slice(bytes).map(Self).ok().context("the handed-over secrets are damaged")
    }

    /// Covers the container's `/run/secrets` with a tmpfs that holds the secrets and whatever was there before.
    /// Returns its device, if it was needed.
    pub fn mount(&self, root: &Root, owner: Owner) -> Result<Option<u64>> {
        let folder = mounts::folder_to_cover(root, FOLDER)?;
        let earlier = earlier_entries(&folder)?;
        let covered = fstat(&folder)?;
        let lets_agent_in = covered.st_uid == owner.uid || covered.st_mode & 0o001 != 0;
        if !earlier.is_empty() && self.0.is_empty() {
            // There is nothing to add, so the folder stays live.
            return Ok(None);
        }
        ensure!(
            lets_agent_in || earlier.is_empty(),
            "{FOLDER} holds files and is closed to the agent's user, who would have to enter it\n  mount those files one by one"
        );
        let is_volume = earlier.iter().any(|(name, ..)| name == PRESENT_VERSION);
        let volume = if is_volume { Some(DetachedTree::copy_of(folder.try_clone()?)?) } else { None };
        let tmpfs = mounts::cover_with_tmpfs(&folder)?;
        if lets_agent_in && !is_volume {
            // The files that were there must be no easier to reach than before, nor the folder harder to write.
            chownat(
                &tmpfs,
                ".",
                Some(Uid::from_raw(covered.st_uid)),
                Some(Gid::from_raw(covered.st_gid)),
                AtFlags::empty(),
            )?;
            chmodat(&tmpfs, ".", Mode::from_raw_mode(covered.st_mode), AtFlags::empty())?;
        }
        for (name, value) in &self.0 {
            ensure!(
                !earlier.iter().any(|(it, ..)| it == name.as_str()),
                "{name} is both a variable and a file in {FOLDER}\n  remove one"
            );
            write_secret(&tmpfs, name, value, owner)?;
        }
        if let Some(volume) = volume {
            mounts::attach(volume, &tmpfs, &Path::new("/").join(VOLUME), &NodeKind::Directory)?;
        }
        for (name, kind, tree) in earlier {
            let place = Path::new("/").join(&name);
            if !is_volume {
                mounts::attach(tree, &tmpfs, &place, &kind)?;
            } else if !name.as_bytes().starts_with(b"..") {
                tmpfs.create_with_parents(&place, &NodeKind::Link(Path::new(VOLUME).join(name)))?;
            }
        }
        Ok(Some(fstat(&tmpfs)?.st_dev))
    }
}

/// Each entry as a bind mount. A link is bound as the link that it is, and never followed.
fn earlier_entries(folder: &OwnedFd) -> Result<Vec<(std::ffi::OsString, NodeKind, DetachedTree)>> {
    let listing = Dir::new(openat(folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
    let mut entries = Vec::new();
    for entry in listing {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name == "." || name == ".." {
            continue;
        }
        ensure!(entries.len() < MAX_ENTRIES, "{FOLDER} has more than {MAX_ENTRIES} entries\n  move some into a folder");
        let source = openat(folder, &name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let is_folder = FileType::from_raw_mode(fstat(&source)?.st_mode) == FileType::Directory;
        entries.push((
            name,
            if is_folder { NodeKind::Directory } else { NodeKind::MountPoint },
            DetachedTree::copy_of(source)?,
        ));
    }
    Ok(entries)
}

fn write_secret(folder: impl AsFd, name: &str, value: &str, owner: Owner) -> std::io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(folder, name, flags, Mode::empty())?);
    file.write_all(value.as_bytes())?;
    fchown(&file, Some(Uid::from_raw(owner.uid)), Some(Gid::from_raw(owner.gid)))?;
    Ok(fchmod(&file, Mode::RUSR | Mode::RGRP)?)
}

/// Gives each value that `docker exec -e` brought a file of its own, `NAME.1` and so on, and returns those files by name.
pub fn deliver_new(secrets: &Secrets, record: &Record) -> Result<Vec<(String, String)>> {
    let is_new = |(name, value): &(&String, &String)| record.secret_digests.get(*name) != Some(&digest(value));
    let deliver = |(name, value): (&String, &String)| {
        let file = running_tmpfs(record).and_then(|folder| find_or_write(&folder, name, value, record.owner()));
        Ok((name.clone(), file.with_context(|| format!("cannot put {name} into the container's {FOLDER}"))?))
    };
    secrets.0.iter().filter(is_new).map(deliver).collect()
}

/// A reader gets the old value or the new. The record keeps the first one's digest, since `exec` goes on bringing that.
pub fn replace(record: &Record, name: &str, value: &str) -> Result<()> {
    let (folder, draft) = (running_tmpfs(record)?, format!(".{name}.new"));
    let _ = unlinkat(&folder, &draft, AtFlags::empty());
    write_secret(&folder, &draft, value, record.owner())?;
    Ok(renameat(&folder, &draft, &folder, name)?)
}

/// The container has been running, and may have put anything at that path. Only the hook's own tmpfs will do.
fn running_tmpfs(record: &Record) -> Result<OwnedFd> {
    let running = record.running.as_ref().context("the container is not running")?;
    let root = rustix::fs::open(format!("/proc/{}/root", running.pid), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let folder = Root::new(root, ResolveFlags::empty()).open(Path::new(FOLDER))?;
    ensure!(
        Some(fstat(&folder)?.st_dev) == running.secrets_device,
        "it is not the hook's tmpfs\n  give the container this variable when it starts"
    );
    Ok(folder)
}

fn find_or_write(folder: &OwnedFd, name: &str, value: &str, owner: Owner) -> Result<String> {
    for file in (1..=MAX_ENTRIES).map(|number| format!("{name}.{number}")) {
        match write_secret(folder, &file, value, owner) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::EXIST) => {}
            other => return Ok(other.map(|()| file)?),
        }
        let (flags, mut content) = (OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, String::new());
        let opened = openat2(folder, &file, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV);
        let read = opened.map(|it| File::from(it).take(value.len() as u64 + 1).read_to_string(&mut content));
        if matches!(read, Ok(Ok(_))) && content == value {
            return Ok(file);
        }
    }
    bail!("it has had {MAX_ENTRIES} values already\n  restart the container")
}
