//! The mounts that the helper makes.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount, unmount};

use super::{Cover, StandIn};
use crate::DetachedTree;
use crate::root::file_type;

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// Where masks and stand-ins are made, in a mount namespace of their own. Every container has this folder.
const SCRATCH: &str = "/dev";

pub struct Covers {
    mount_namespace: OwnedFd,
    /// While a mount is held open, the kernel gives its id to no other.
    stand_ins: Vec<OwnedFd>,
}

impl Covers {
    pub fn new(mount_namespace: OwnedFd) -> Self {
        Self { mount_namespace, stand_ins: Vec::new() }
    }

    pub fn put(&mut self, wanted: Vec<(PathBuf, Cover)>) -> Result<()> {
        let mut contents = Vec::new();
        for (path, cover) in &wanted {
            contents.push(content_of(cover, path)?);
        }
        for ((path, cover), made) in wanted.iter().zip(self.make_trees(&contents)?) {
            let Some(target) = open(path)? else { continue };
            match self.attach(&target, cover, made) {
                // The file has just been replaced or removed, which took away the mount that `target` is on. The
                // launcher sees that change too, and covers the path again.
                Err(_) if !is_in_sandbox(&target)? => {}
                other => other.with_context(|| format!("cannot protect {}", path.display()))?,
            }
        }
        Ok(())
    }

    /// Before Linux 6.15 only a file system that is mounted somewhere can be bound from. So the trees are made in a copy
    /// of the container's mount namespace, which ends when this process leaves it.
    fn make_trees(&self, contents: &[Vec<(OsString, StandIn)>]) -> Result<Vec<Option<DetachedTree>>> {
        if contents.iter().all(Vec::is_empty) {
            return Ok(contents.iter().map(|_| None).collect());
        }
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
        let make = || {
            mount("tmpfs", SCRATCH, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
            let roots = (0..).map(|number: usize| Path::new(SCRATCH).join(number.to_string()));
            contents.iter().zip(roots).map(|(content, root)| make_tree(&root, content)).collect::<Result<Vec<_>>>()
        };
        let trees = make().context("cannot make a mask");
        setns(&self.mount_namespace, CloneFlags::CLONE_NEWNS).context("cannot return to the sandbox's mounts")?;
        trees
    }

    fn attach(&mut self, target: &OwnedFd, cover: &Cover, made: Option<DetachedTree>) -> Result<()> {
        let tree = match (cover, made) {
            (Cover::ReadOnly, _) => DetachedTree::copy_of(target)?.restricted(READ_ONLY)?,
            (Cover::Pin, _) => DetachedTree::copy_of(target)?,
            (_, Some(tree)) if is_folder(&tree)? == is_folder(target)? => tree,
            _ => return Ok(()),
        };
        let held = tree.as_fd().try_clone_to_owned()?;
        match tree.attach_to(target) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            other => other?,
        }
        if matches!(cover, Cover::StandIn(_)) {
            self.forget_unmounted_stand_ins()?;
            self.stand_ins.push(held);
        }
        Ok(())
    }

    fn forget_unmounted_stand_ins(&mut self) -> Result<()> {
        let mounts = super::mounts()?;
        self.stand_ins.retain(|held| mount_id(held).is_ok_and(|own| mounts.iter().any(|(id, _)| *id == own)));
        Ok(())
    }

    pub fn remove_stand_ins(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let Some(topmost) = open(path)?.map(mount_id).transpose()? else { continue };
            if self.stand_ins.iter().any(|held| mount_id(held) == Ok(topmost)) {
                // Nothing inside can change where the path leads, since each folder on the way is pinned or read-only.
                match unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
                    Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
                    Err(error) => return Err(error).with_context(|| format!("cannot unmount {}", path.display())),
                }
            }
        }
        Ok(())
    }
}

/// Empty for a cover that is the path itself, and for a path that has gone.
fn content_of(cover: &Cover, path: &Path) -> Result<Vec<(OsString, StandIn)>> {
    let blank = match (cover, open(path)?) {
        (Cover::StandIn(content), _) => return Ok(content.clone()),
        (Cover::Mask, Some(target)) if is_folder(&target)? => StandIn::Folder { mode: 0o755 },
        (Cover::Mask, Some(_)) => StandIn::File { content: Vec::new(), mode: 0o644 },
        _ => return Ok(Vec::new()),
    };
    Ok(vec![(OsString::new(), blank)])
}

fn make_tree(root: &Path, content: &[(OsString, StandIn)]) -> Result<Option<DetachedTree>> {
    if content.is_empty() {
        return Ok(None);
    }
    let mut folders: Vec<&Path> = Vec::new();
    for (relative, part) in content {
        let relative = Path::new(relative);
        // Each part goes into a folder that has just been made, so that neither `..` nor a link can lead elsewhere.
        let is_plain = relative.components().all(|name| matches!(name, Component::Normal(_)));
        ensure!(is_plain && relative.parent().is_none_or(|parent| folders.contains(&parent)), "a part has no folder");
        let path: PathBuf = root.iter().chain(relative).collect();
        match part {
            StandIn::Folder { mode } => {
                fs::create_dir(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o755))?;
                folders.push(relative);
            }
            StandIn::File { content, mode } => {
                std::io::Write::write_all(&mut fs::File::create_new(&path)?, content)?;
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o755))?;
            }
            StandIn::Link(_) if folders.is_empty() => bail!("a link cannot stand alone"),
            StandIn::Link(target) => symlink(target, &path)?,
        }
    }
    let root = open(root)?.context("it has gone")?;
    Ok(Some(DetachedTree::copy_of(root)?.restricted(READ_ONLY)?))
}

/// It follows no link. `None` if the path has gone, or has come to lead through one.
pub fn open(path: &Path) -> Result<Option<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot open {}", path.display())),
    }
}

fn is_folder(file: impl AsFd) -> Result<bool> {
    Ok(file_type(file)? == FileType::Directory)
}

/// Whether the mount that `file` is on is still one of the sandbox's.
fn is_in_sandbox(file: impl AsFd) -> Result<bool> {
    let own = mount_id(file)?;
    Ok(super::mounts()?.iter().any(|(id, _)| *id == own))
}

pub fn mount_id(file: impl AsFd) -> rustix::io::Result<u64> {
    Ok(statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
