//! The container's device files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid, chownat, fstat, makedev, mknodat};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::mount::Mount;
use super::tree::DetachedTree;
use crate::extension::NodeKind;
use crate::root::Root;
use crate::standard_devices::STANDARD_DEVICES;

const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub struct Devices {
    files: Vec<Device>,
    links: Vec<(&'static str, &'static str)>,
}

struct Device {
    path: PathBuf,
    kind: FileType,
    number: u64,
    mode: Mode,
    owner: (u32, u32),
}

/// A mount at one of their paths takes its place.
pub fn wanted(linux: &Linux, mounts: &[Mount]) -> Result<Devices> {
    let stated = linux.devices().iter().flatten().filter(|device| device.path() != Path::new("/dev/ptmx"));
    let mut devices = stated.map(Device::stated).collect::<Result<Vec<_>>>()?;
    for (path, major, minor) in STANDARD_DEVICES {
        if devices.iter().all(|device| device.path != Path::new(path)) {
            let (kind, mode) = (FileType::CharacterDevice, Mode::from_raw_mode(0o666));
            devices.push(Device { path: path.into(), kind, number: makedev(major, minor), mode, owner: (0, 0) });
        }
    }
    let is_free = |path: &Path| mounts.iter().all(|mount| mount.destination != path);
    devices.retain(|device| is_free(&device.path));
    Ok(Devices { files: devices, links: LINKS.into_iter().filter(|(path, _)| is_free(path.as_ref())).collect() })
}

/// In a user namespace no device can be made, so the host's own are bound.
pub fn add(root: &Root, devices: &Devices, in_user_namespace: bool) -> Result<()> {
    root.create_through_links("/dev".as_ref(), &NodeKind::Directory)?;
    for device in &devices.files {
        let must_bind = in_user_namespace && device.kind != FileType::Fifo;
        let provide = || if must_bind || !device.make(root)? { device.bind(root) } else { Ok(()) };
        provide().with_context(|| format!("cannot provide {}", device.path.display()))?;
    }
    for (path, target) in &devices.links {
        root.create(path.as_ref(), &NodeKind::Link(target.into()))?;
    }
    Ok(())
}

impl Device {
    fn stated(device: &LinuxDevice) -> Result<Self> {
        let path = Path::new("/").join(device.path());
        let kind = match device.typ() {
            LinuxDeviceType::B => FileType::BlockDevice,
            LinuxDeviceType::C | LinuxDeviceType::U => FileType::CharacterDevice,
            LinuxDeviceType::P => FileType::Fifo,
            LinuxDeviceType::A => bail!("the device {} has no `type`\n  give b, c, u or p", path.display()),
        };
        let numbers = u32::try_from(device.major()).ok().zip(u32::try_from(device.minor()).ok());
        let (major, minor) = numbers.with_context(|| format!("{} has no valid device number", path.display()))?;
        let mode = Mode::from_raw_mode(device.file_mode().unwrap_or(0o666));
        let owner = (device.uid().unwrap_or(0), device.gid().unwrap_or(0));
        ensure!(owner.0 != u32::MAX && owner.1 != u32::MAX, "-1 is not an id");
        Ok(Self { path, kind, number: makedev(major, minor), mode, owner })
    }

    /// Returns whether it could. Where the image has something else of that name, a mount has to cover it.
    fn make(&self, root: &Root) -> Result<bool> {
        let (parent, name) = self.path.parent().zip(self.path.file_name()).context("it has no name")?;
        root.create_through_links(parent, &NodeKind::Directory)?;
        let parent = root.open(parent)?;
        match mknodat(&parent, name, self.kind, self.mode, self.number) {
            Err(Errno::EXIST) => return self.is(root.open_link(&self.path)?),
            Err(Errno::PERM) => return Ok(false),
            other => other?,
        }
        if self.owner != (0, 0) {
            let (uid, gid) = (Uid::from_raw(self.owner.0), Gid::from_raw(self.owner.1));
            chownat(&parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(true)
    }

    fn is(&self, file: impl rustix::fd::AsFd) -> Result<bool> {
        let found = fstat(file)?;
        Ok(FileType::from_raw_mode(found.st_mode) == self.kind && found.st_rdev == self.number)
    }

    fn bind(&self, root: &Root) -> Result<()> {
        let source = rustix::fs::open(&self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        ensure!(self.is(&source)?, "the host has another file at that path");
        if let Some(parent) = self.path.parent().filter(|parent| *parent != Path::new("/dev")) {
            root.create_through_links(parent, &NodeKind::Directory)?;
        }
        root.create(&self.path, &NodeKind::MountPoint)?;
        // Writes to a device still work. What this stops is a chmod of the host's node by its owner, root.
        let node = DetachedTree::copy_of(source)?.restricted(MountAttrFlags::MOUNT_ATTR_RDONLY)?;
        Ok(node.attach_to(root.open(&self.path)?)?)
    }
}
