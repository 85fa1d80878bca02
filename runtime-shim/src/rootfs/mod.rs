//! Builds the container's file tree and moves into it.

mod mount;
pub mod root;
pub mod tree;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_spec::runtime::Linux;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{chdir, fchdir, pivot_root};

use self::mount::{Mount, Prepared};
use self::root::{Root, file_type};
use self::tree::DetachedTree;
use crate::diagnosis::{Step, explain};
use crate::extension::{Node, NodeKind};
use crate::{Bundle, sys};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

pub struct Layout {
    rootfs: PathBuf,
    read_only: bool,
    skeleton: Option<Vec<Node>>,
    mounts: Vec<Mount>,
    pinned_links: Vec<PathBuf>,
    read_only_paths: Vec<PathBuf>,
    masked_paths: Vec<PathBuf>,
}

impl Layout {
    pub fn new(
        bundle: &Bundle,
        linux: &Linux,
        skeleton: Option<Vec<Node>>,
        pinned_links: Vec<PathBuf>,
    ) -> Result<Self> {
        let paths = |list: &Option<Vec<String>>| list.iter().flatten().map(PathBuf::from).collect();
        let mounts = bundle.spec.mounts().iter().flatten().map(|mount| Mount::parse(mount, &bundle.directory));
        Ok(Self {
            rootfs: bundle.rootfs()?,
            read_only: bundle.spec.root().as_ref().is_some_and(|root| root.readonly() == Some(true)),
            skeleton,
            mounts: mounts.collect::<Result<_>>()?,
            pinned_links,
            read_only_paths: paths(linux.readonly_paths()),
            masked_paths: paths(linux.masked_paths()),
        })
    }
}

pub fn build(layout: &Layout) -> Result<Root> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .map_err(|error| explain(Step::Privileged("detach from the caller's mounts"), error))?;
    let links = if layout.skeleton.is_some() { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() };
    // Sources are taken first, so that none of them holds a copy of the tree that is being built.
    let mounts = layout.mounts.iter().map(|mount| mount.prepare(links)).collect::<Result<Vec<_>>>()?;
    let (root, blanks) = stage(layout, links)
        .map_err(|error| explain(Step::Privileged("mount the sandbox's root"), error))
        .with_context(|| layout.rootfs.display().to_string())?;

    let mut to_seal = attach_all(&root, mounts, layout.skeleton.as_deref())?;
    add_devices(&root)?;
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
    if layout.read_only {
        to_seal.push(root.as_fd().try_clone_to_owned()?);
    }
    for mount in to_seal {
        sys::restrict_mount(mount.as_fd(), READ_ONLY, false).context("cannot make a mount read-only")?;
    }
    Ok(root)
}

/// Takes `root` so that its descriptor is closed by its owner.
pub fn enter(root: Root) -> Result<()> {
    pivot(&root).map_err(|error| explain(Step::Privileged("move into the sandbox's root"), error))
}

/// An empty file and an empty directory, on a read-only mount, to mask paths with.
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

/// Covers the bundle's root directory, in this mount namespace only, with a tmpfs that holds the blanks and the new root.
fn stage(layout: &Layout, links: ResolveFlags) -> std::io::Result<(Root, Blanks)> {
    let open = |path: &Path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let tmpfs =
        |path: &Path| rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755");
    let image = match layout.skeleton {
        Some(_) => None,
        None => Some(DetachedTree::copy_of(open(&layout.rootfs)?)?),
    };
    tmpfs(&layout.rootfs)?;
    chdir(&layout.rootfs)?;
    let (file, directory, root) = (Path::new("file"), Path::new("directory"), Path::new("root"));
    std::fs::write(file, "")?;
    std::fs::create_dir(directory)?;
    std::fs::create_dir(root)?;
    sys::restrict_mount(open(Path::new("."))?.as_fd(), READ_ONLY, false)?;
    match image {
        Some(image) => image.attach_to(open(root)?)?,
        None => tmpfs(root)?,
    }
    Ok((Root::new(open(root)?, links), Blanks { file: open(file)?, directory: open(directory)? }))
}

/// Returns the mounts that become read-only once everything below them is in place.
fn attach_all(root: &Root, mounts: Vec<Prepared>, skeleton: Option<&[Node]>) -> Result<Vec<OwnedFd>> {
    let mut nodes = skeleton.unwrap_or_default().iter().peekable();
    let mut to_seal = Vec::new();
    for mount in mounts {
        while let Some(node) = nodes.next_if(|node| node.path.as_path() <= mount.destination()) {
            root.create(&node.path, &node.kind)?;
        }
        if skeleton.is_none() {
            root.create_with_parents(mount.destination(), &mount.mount_point())?;
        }
        to_seal.extend(mount.attach(root)?);
    }
    nodes.try_for_each(|node| root.create(&node.path, &node.kind))?;
    Ok(to_seal)
}

fn add_devices(root: &Root) -> Result<()> {
    root.create_with_parents(Path::new("/dev"), &NodeKind::Directory)?;
    for device in DEVICES.map(Path::new) {
        root.create(device, &NodeKind::MountPoint)?;
        let bind = || -> Result<()> {
            let node = DetachedTree::copy_of(rustix::fs::open(device, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
            // Writes to a device still work. What this stops is a chmod of the host's node by its owner, root.
            Ok(node.restricted(READ_ONLY)?.attach_to(root.open(device)?)?)
        };
        bind().with_context(|| format!("cannot provide {}", device.display()))?;
    }
    DEVICE_LINKS.iter().try_for_each(|(path, target)| root.create(Path::new(path), &NodeKind::Link(target.into())))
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
