//! The mounts that the prestart hook makes. The runtime is not asked to make them: some versions of runc follow a
//! link in the image when they create the mount point of a procfs.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::extension::NodeKind;
use bulkhead_shim::{DetachedTree, Root};
use rustix::fs::{FileType, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen};

const OWN_FOLDER: &str = "/run/bulkhead";
pub const BINARIES: &str = "/run/bulkhead/bin";
/// Holds `claude`, as a link to `bulkhead`. It is on PATH only if the policy says so.
pub const FRONT: &str = "/run/bulkhead/front";

/// Opens a folder of the container that is about to be covered, and makes it if need be. The image may have a link on
/// the way. That cannot lead out of the container, but it could lead onto its root or its /proc.
pub fn folder_to_cover(root: &Root, path: &str) -> Result<OwnedFd> {
    const SYSFS_MAGIC: rustix::fs::FsWord = 0x6265_6572;
    root.create_with_parents(Path::new(path), &NodeKind::Directory)?;
    let folder = root.open(Path::new(path))?;
    let (place, top) = (fstat(&folder)?, fstat(root)?);
    ensure!(
        FileType::from_raw_mode(place.st_mode) == FileType::Directory
            && ![PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fstatfs(&folder)?.f_type)
            && (place.st_dev, place.st_ino) != (top.st_dev, top.st_ino),
        "the image's {path} is a file, or a link to a place that cannot be covered\n  make it a folder"
    );
    Ok(folder)
}

/// It must be taken while the host's mounts are in view.
pub fn read_only_copy(source: &File) -> Result<DetachedTree> {
    let attributes =
        MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(DetachedTree::copy_of(source)?.restricted(attributes)?)
}

/// Returns the new, empty tmpfs.
pub fn cover_with_tmpfs(folder: &OwnedFd) -> Result<Root> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", "bulkhead"), ("mode", "755"), ("size", "4m"), ("nr_inodes", "4096")] {
        fsconfig_set_string(&context, key, value)?;
    }
    fsconfig_create(&context)?;
    let attributes =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let tmpfs = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;
    DetachedTree::from(tmpfs.try_clone()?).attach_to(folder)?;
    Ok(Root::new(tmpfs, ResolveFlags::NO_SYMLINKS))
}

pub fn attach(tree: DetachedTree, within: &Root, path: &Path, kind: &NodeKind) -> Result<()> {
    within.create_with_parents(path, kind)?;
    tree.attach_to(within.open(path)?).with_context(|| format!("cannot mount {}", path.display()))
}

/// `folders` are the cgroup subtree's mounts and the inbox, each with its path in the container.
pub fn for_nesting(root: &Root, programs: &[PathBuf], folders: Vec<(PathBuf, DetachedTree)>) -> Result<()> {
    // The kernel lets a sandbox mount a procfs only if one that has no masks is mounted somewhere. It passes that one's
    // read-only flag on for good, which is what keeps the host's /proc/sys out of reach.
    let proc = root.open(Path::new("/proc"))?;
    ensure!(
        fstatfs(&proc)?.f_type == PROC_SUPER_MAGIC,
        "the container has no /proc\n  mount one, or turn `nesting` off"
    );
    let unmasked = DetachedTree::copy_of_top(proc)?.restricted(MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    let folder = folder_to_cover(root, OWN_FOLDER)?;
    attach(unmasked, &cover_with_tmpfs(&folder)?, Path::new("/proc"), &NodeKind::Directory)?;

    // A second tmpfs puts it out of sight.
    let visible = cover_with_tmpfs(&folder)?;
    let within = |place: &Path| place.strip_prefix(OWN_FOLDER).map(|rest| Path::new("/").join(rest));
    for (place, tree) in folders {
        attach(tree, &visible, &within(&place)?, &NodeKind::Directory)?;
    }
    let front = within(&Path::new(FRONT).join("claude"))?;
    visible.create_with_parents(&front, &NodeKind::Link(Path::new(BINARIES).join("bulkhead")))?;

    // `su`, `sudo` and sshd reset PATH. The links go only into the container's own layer, and never into a volume.
    let is_own_layer =
        |folder: &OwnedFd| fstat(folder).is_ok_and(|it| fstat(root).is_ok_and(|top| top.st_dev == it.st_dev));
    let on_every_path = root.open(Path::new("/usr/local/bin")).ok().filter(is_own_layer);
    let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NOSUID;
    for program in programs {
        let name = program.file_name().unwrap_or_default();
        let place = Path::new(BINARIES).join(name);
        let binary = DetachedTree::copy_of(File::open(program)?)?.restricted(read_only)?;
        attach(binary, &visible, &within(&place)?, &NodeKind::MountPoint)?;
        if let Some(folder) = &on_every_path {
            let _ = rustix::fs::symlinkat(place, folder, name);
        }
    }
    Ok(())
}
