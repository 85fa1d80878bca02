//! Builds the container's file tree and moves into it.

mod cgroups;
mod copy_up;
mod devices;
mod id_mapping;
mod layout;
mod mount;
pub mod options;
pub mod tree;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat};
use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};
use rustix::mount::{mount_change, unmount};
use rustix::process::{chdir, fchdir, pivot_root, umask};

pub use self::layout::Layout;
use self::mount::Prepared;
use self::tree::DetachedTree;
use crate::diagnosis::{Step, explain};
use crate::extension::{Node, NodeKind};
use crate::privileges::Privileges;
use crate::root::{Root, file_type};
use crate::sys;
use crate::terminal::Terminal;

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// The tree with its mounts, still at the bundle's root path and still writable, as hooks expect it.
pub struct Built {
    pub root: Root,
    blanks: Blanks,
    /// The mounts that become read-only once everything below them is in place.
    to_seal: Vec<OwnedFd>,
}

pub fn build(layout: &Layout, privileges: &Privileges) -> Result<Built> {
    let links = layout.link_rule();
    let towards_host = layout.towards_host();
    let detach = || {
        mount_change("/", towards_host | Propagation::REC)
            .map_err(|error| explain(Step::Privileged("detach from the caller's mounts"), error))
    };
    // A bind mount can only share with the host if it is taken before the rest stops doing so.
    if !layout.shares_with_host() {
        detach()?;
    }
    // Sources are taken first, so that none of them holds a copy of the tree that is being built.
    let mounts = layout.mounts.iter().map(|mount| mount.prepare(links, towards_host)).collect::<Result<Vec<_>>>()?;
    if layout.shares_with_host() {
        detach()?;
    }
    privileges.become_namespace_root()?;
    let callers_mask = umask(Mode::empty());
    let (root, blanks) = stage(layout, links)
        .map_err(|error| explain(Step::Privileged("mount the sandbox's root"), error))
        .with_context(|| layout.rootfs.display().to_string())?;

    let to_seal = match &layout.skeleton {
        Some(nodes) => attach_to_skeleton(&root, mounts, nodes)?,
        None => attach_to_image(&root, mounts, layout)?,
    };
    if let Some(devices) = &layout.devices {
        devices::add(&root, devices, layout.in_user_namespace)?;
    }
    umask(callers_mask);
    // Where createContainer hooks start.
    fchdir(&root)?;
    Ok(Built { root, blanks, to_seal })
}

impl Built {
    pub fn add_console(&self, terminal: &Terminal) -> Result<()> {
        let path = Path::new("/dev/console");
        // One that is a device is the host's, in a /dev that has been bound.
        if !self.root.open_link(path).is_ok_and(|it| file_type(it) == Ok(FileType::CharacterDevice)) {
            self.root.create(path, &NodeKind::MountPoint)?;
        }
        DetachedTree::copy_of(&terminal.0)?.attach_to(self.root.open_link(path)?).context("cannot provide /dev/console")
    }

    pub fn seal_and_enter(self, layout: &Layout) -> Result<()> {
        let Self { root, blanks, to_seal } = self;
        for link in &layout.pinned_links {
            // The kernel refuses to rename or remove a mount point.
            cover_with_itself(&root.open_link(link)?).with_context(|| format!("cannot pin {}", link.display()))?;
        }
        for path in &layout.read_only_paths {
            let Some(target) = root.open_if_present(path)? else { continue };
            cover_with_itself(&target).with_context(|| format!("cannot make {} read-only", path.display()))?;
        }
        for path in &layout.masked_paths {
            let Some(target) = root.open_if_present(path)? else { continue };
            blanks.cover(&target).with_context(|| format!("cannot mask {}", path.display()))?;
        }
        for mount in to_seal.iter().map(AsFd::as_fd).chain(layout.read_only.then(|| root.as_fd())) {
            sys::restrict_mount(mount, READ_ONLY, Propagation::empty(), false)
                .context("cannot make a mount read-only")?;
        }
        pivot(&root).map_err(|error| explain(Step::Privileged("move into the sandbox's root"), error))?;
        let late = layout.propagation.filter(|it| it.intersects(Propagation::SHARED | Propagation::UNBINDABLE));
        if let Some(propagation) = late {
            mount_change("/", propagation.difference(Propagation::REC)).context("cannot set `rootfsPropagation`")?;
        }
        Ok(())
    }
}

/// An empty file and an empty directory, on a read-only mount, to mask paths with. The container's `/dev/null` would not
/// do, since its image could have put something else there.
struct Blanks {
    file: OwnedFd,
    directory: OwnedFd,
}

impl Blanks {
    fn cover(&self, target: &OwnedFd) -> Result<()> {
        let blank = if file_type(target)? == FileType::Directory { &self.directory } else { &self.file };
        Ok(DetachedTree::copy_of(blank)?.attach_to(target)?)
    }
}

/// Covers the bundle's root directory, in this mount namespace only, with a tmpfs that holds the blanks, and that with
/// the new root.
fn stage(layout: &Layout, links: ResolveFlags) -> std::io::Result<(Root, Blanks)> {
    let open = |path: &Path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let place = layout.rootfs.as_path();
    let tmpfs = || rustix::mount::mount("tmpfs", place, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755");
    let image = match layout.skeleton {
        Some(_) => None,
        None => Some(DetachedTree::copy_of(open(place)?)?),
    };
    tmpfs()?;
    let scratch = Root::new(open(place)?, links);
    let blank = |name: &str, kind| scratch.create(name.as_ref(), &kind).and_then(|()| scratch.open(name.as_ref()));
    let blanks = Blanks {
        file: blank("/file", NodeKind::MountPoint).map_err(std::io::Error::other)?,
        directory: blank("/directory", NodeKind::Directory).map_err(std::io::Error::other)?,
    };
    sys::restrict_mount(scratch.as_fd(), READ_ONLY, Propagation::empty(), false)?;
    match image {
        Some(image) => image.attach_to(&scratch)?,
        None => tmpfs()?,
    }
    Ok((Root::new(open(place)?, links), blanks))
}

fn attach_to_skeleton(root: &Root, mounts: Vec<Prepared>, nodes: &[Node]) -> Result<Vec<OwnedFd>> {
    let mut nodes = nodes.iter().peekable();
    let mut to_seal = Vec::new();
    for mount in mounts {
        while let Some(node) = nodes.next_if(|node| node.path.as_path() <= mount.destination()) {
            root.create(&node.path, &node.kind)?;
        }
        to_seal.extend(mount.attach(root, None)?);
    }
    for node in nodes {
        root.create(&node.path, &node.kind)?;
    }
    Ok(to_seal)
}

fn attach_to_image(root: &Root, mounts: Vec<Prepared>, layout: &Layout) -> Result<Vec<OwnedFd>> {
    let mut to_seal = Vec::new();
    for mount in mounts {
        // A tmpfs has the permissions of the folder that it covers.
        let covered = root.open_if_present(mount.destination())?.map(fstat).transpose()?;
        if covered.is_none() {
            root.create_through_links(mount.destination(), &mount.mount_point())?;
        }
        mount.check_place(root)?;
        to_seal.extend(mount.attach(root, covered.map(|folder| folder.st_mode & 0o7777))?);
    }
    for link in &layout.links {
        root.create(&link.path, &link.kind)?;
    }
    root.create_through_links(&layout.cwd, &NodeKind::Directory)?;
    Ok(to_seal)
}

fn cover_with_itself(target: &OwnedFd) -> std::io::Result<()> {
    DetachedTree::copy_of(target)?.restricted(READ_ONLY)?.attach_to(target)
}

fn pivot(root: &Root) -> rustix::io::Result<()> {
    fchdir(root)?;
    // This stacks the old root on the new one, from where it can be detached with no directory to hold it.
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")
}
