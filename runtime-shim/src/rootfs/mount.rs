//! One entry of the config's `mounts`.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountFlags};

use super::root::{Root, file_type};
use super::tree::DetachedTree;
use crate::diagnosis::{Step, explain};
use crate::extension::NodeKind;

const FILE_SYSTEMS: [&str; 4] = ["tmpfs", "proc", "devpts", "mqueue"];

/// The options that take something away. A bind mount gets them on every mount below it too.
const RESTRICTIONS: [(&str, MountFlags, MountAttrFlags); 5] = [
    ("ro", MountFlags::RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY),
    ("rro", MountFlags::RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY),
    ("nosuid", MountFlags::NOSUID, MountAttrFlags::MOUNT_ATTR_NOSUID),
    ("nodev", MountFlags::NODEV, MountAttrFlags::MOUNT_ATTR_NODEV),
    ("noexec", MountFlags::NOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC),
];

pub struct Mount {
    destination: PathBuf,
    source: Source,
}

enum Source {
    Bind(PathBuf, MountAttrFlags),
    New(FileSystem),
}

struct FileSystem {
    kind: String,
    flags: MountFlags,
    data: CString,
}

/// A mount whose source has been taken hold of.
pub struct Prepared<'a> {
    destination: &'a Path,
    source: Held<'a>,
}

enum Held<'a> {
    Tree(DetachedTree, FileType),
    New(&'a FileSystem),
}

impl Mount {
    pub fn parse(mount: &oci_spec::runtime::Mount, bundle: &Path) -> Result<Self> {
        let destination = Path::new("/").join(mount.destination());
        let source = Source::parse(mount, bundle).with_context(|| format!("the mount at {}", destination.display()))?;
        Ok(Self { destination, source })
    }

    pub fn prepare(&self, links: ResolveFlags) -> Result<Prepared<'_>> {
        let source = match &self.source {
            Source::New(file_system) => Held::New(file_system),
            Source::Bind(path, attributes) => {
                let source = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), links)
                    .map_err(|error| unreachable_source(path, error))?;
                let tree = DetachedTree::copy_of(&source)
                    .and_then(|tree| tree.restricted(*attributes))
                    .map_err(|error| explain(Step::Privileged("bind it"), error))
                    .with_context(|| path.display().to_string())?;
                Held::Tree(tree, file_type(&source)?)
            }
        };
        Ok(Prepared { destination: &self.destination, source })
    }
}

fn unreachable_source(path: &Path, error: Errno) -> anyhow::Error {
    let advice = match error {
        Errno::LOOP => "a part of that path has become a link, which is not followed",
        Errno::ACCESS => {
            "a sandbox has no capabilities, so the caller needs plain permission to reach it, even as root"
        }
        _ => "check the path",
    };
    anyhow!("cannot open {}: {error}\n  {advice}", path.display())
}

impl Source {
    fn parse(mount: &oci_spec::runtime::Mount, bundle: &Path) -> Result<Self> {
        ensure!(mount.uid_mappings().is_none() && mount.gid_mappings().is_none(), "id-mapped mounts are not supported");
        let kind = mount.typ().clone().unwrap_or_default();
        let mut bind = kind == "bind";
        let (mut flags, mut attributes, mut data) = (MountFlags::empty(), MountAttrFlags::empty(), Vec::new());
        for option in mount.options().iter().flatten().map(String::as_str) {
            match (option, RESTRICTIONS.iter().find(|(name, ..)| *name == option)) {
                (_, Some((_, flag, attribute))) => (flags, attributes) = (flags | *flag, attributes | *attribute),
                ("bind" | "rbind", _) => bind = true,
                ("rw" | "private" | "rprivate" | "relatime", _) => {}
                ("strictatime", _) => flags |= MountFlags::STRICTATIME,
                _ => data.push(option),
            }
        }
        if bind {
            if let Some(option) = data.first() {
                bail!("the option `{option}` is not supported on a bind mount\n  remove it, or use runc");
            }
            return Ok(Self::Bind(bundle.join(mount.source().as_ref().context("it has no `source`")?), attributes));
        }
        ensure!(FILE_SYSTEMS.contains(&kind.as_str()), "the type `{kind}` is not supported\n  remove it, or use runc");
        Ok(Self::New(FileSystem { kind, flags, data: CString::new(data.join(","))? }))
    }
}

impl Prepared<'_> {
    pub fn destination(&self) -> &Path {
        self.destination
    }

    pub fn mount_point(&self) -> NodeKind {
        match self.source {
            Held::New(_) | Held::Tree(_, FileType::Directory) => NodeKind::Directory,
            Held::Tree(..) => NodeKind::MountPoint,
        }
    }

    /// A read-only tmpfs is returned still writable, since mount points may have to be made in it.
    pub fn attach(self, root: &Root) -> Result<Option<OwnedFd>> {
        let target = root.open(self.destination)?;
        let mut step = Step::Privileged("mount there");
        let mut seal_later = false;
        match self.source {
            Held::Tree(tree, _) => tree.attach_to(&target),
            Held::New(FileSystem { kind, flags, data }) => {
                if kind == "proc" {
                    step = Step::MountProc;
                }
                seal_later = kind == "tmpfs" && flags.contains(MountFlags::RDONLY);
                let flags = if seal_later { flags.difference(MountFlags::RDONLY) } else { *flags };
                // Not `fsopen`: AppArmor cannot limit that call to a list of file systems, so a container forbids it.
                rustix::process::fchdir(&target)
                    .and_then(|()| rustix::mount::mount(kind, ".", kind, flags, data.as_c_str()))
                    .map_err(Into::into)
            }
        }
        .map_err(|error| explain(step, error))
        .with_context(|| self.destination.display().to_string())?;
        seal_later.then(|| root.open(self.destination)).transpose()
    }
}
