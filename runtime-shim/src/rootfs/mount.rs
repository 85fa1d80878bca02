//! One entry of the config's `mounts`.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, openat2};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags};

use super::options::Options;
use super::tree::DetachedTree;
use super::{copy_up, id_mapping};
use crate::diagnosis::{Step, explain};
use crate::extension::NodeKind;
use crate::root::{Root, file_type};
use crate::sys;

/// The files of `/proc` that only report, and that LXCFS and its like replace.
const REPLACEABLE_IN_PROC: [&str; 9] =
    ["cpuinfo", "diskstats", "loadavg", "meminfo", "slabinfo", "stat", "swaps", "sys/crypto/fips_enabled", "uptime"];

pub struct Mount {
    pub destination: PathBuf,
    /// `None` for a bind mount.
    pub file_system: Option<String>,
    pub source: PathBuf,
    pub options: Options,
    /// The source of an id-mapped mount. The launcher takes it, since a user namespace has no right to.
    pub mapped: Option<(DetachedTree, FileType)>,
}

/// A mount whose source has been taken hold of.
pub struct Prepared<'a> {
    mount: &'a Mount,
    tree: Option<(DetachedTree, FileType)>,
}

impl Mount {
    pub fn parse(mount: &oci_spec::runtime::Mount, bundle: &Path) -> Result<Self> {
        let destination = Path::new("/").join(mount.destination());
        let parse = || {
            let mut options = Options::parse(mount.options().as_deref().unwrap_or_default())?;
            if id_mapping::is_stated(mount) {
                options.id_map.get_or_insert(false);
            }
            let (kind, source) = (mount.typ().clone().unwrap_or_default(), mount.source().clone());
            let is_bind = options.bind.is_some() || kind == "bind";
            ensure!(is_bind || options.id_map.is_none(), "only a bind mount can be id-mapped\n  remove the mapping");
            ensure!(!options.copies_up || !is_bind && kind == "tmpfs", "`tmpcopyup` is only for a tmpfs\n  remove it");
            if !is_bind {
                let source = source.unwrap_or_else(|| kind.as_str().into());
                return Ok(Self {
                    destination: destination.clone(),
                    file_system: Some(kind),
                    source,
                    options,
                    mapped: None,
                });
            }
            if let Some(option) = options.data.first() {
                bail!("the option `{option}` means nothing on a bind mount\n  remove it");
            }
            let source = bundle.join(source.context("it has no `source`")?);
            Ok(Self { destination: destination.clone(), file_system: None, source, options, mapped: None })
        };
        parse().with_context(|| format!("the mount at {}", destination.display()))
    }

    pub fn is(&self, file_system: &str) -> bool {
        self.file_system.as_deref() == Some(file_system)
    }

    pub fn map_ids(
        &mut self,
        user_namespace: impl AsFd,
        links: ResolveFlags,
        by_default: MountPropagationFlags,
    ) -> Result<()> {
        let (tree, kind) = self.take_source(links, by_default)?;
        tree.map_ids(user_namespace, self.options.id_map == Some(true))
            .context("cannot map its ids, which its file system may not support")?;
        self.mapped = Some((tree, kind));
        Ok(())
    }

    /// `by_default` is the propagation for one that states none, and has no restriction to protect.
    pub fn prepare(&self, links: ResolveFlags, by_default: MountPropagationFlags) -> Result<Prepared<'_>> {
        let tree = match &self.mapped {
            Some((tree, kind)) => Some((tree.as_fd().try_clone_to_owned()?.into(), *kind)),
            None if self.file_system.is_some() => None,
            None => Some(self.take_source(links, by_default)?),
        };
        Ok(Prepared { mount: self, tree })
    }

    fn take_source(&self, links: ResolveFlags, by_default: MountPropagationFlags) -> Result<(DetachedTree, FileType)> {
        let Options { attributes, propagation, bind, .. } = self.options;
        let source = openat2(CWD, &self.source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), links)
            .map_err(|error| unreachable_source(&self.source, error))?;
        let copy = if bind == Some(true) { DetachedTree::copy_of } else { DetachedTree::copy_of_top };
        let by_default = if attributes.is_empty() { by_default } else { MountPropagationFlags::PRIVATE };
        let tree = copy(&source)
            .and_then(|tree| tree.with(attributes, propagation.unwrap_or(by_default)))
            .map_err(|error| explain(Step::Privileged("bind it"), error))
            .with_context(|| self.source.display().to_string())?;
        Ok((tree, file_type(&source)?))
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

fn is_procfs(file: impl AsFd) -> Result<bool> {
    Ok(fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}

impl Prepared<'_> {
    pub fn destination(&self) -> &Path {
        &self.mount.destination
    }

    pub fn mount_point(&self) -> NodeKind {
        match self.tree {
            None | Some((_, FileType::Directory)) => NodeKind::Directory,
            Some(_) => NodeKind::MountPoint,
        }
    }

    /// Masks, read-only paths and AppArmor all go by name, so an image must not get to move `/proc` or `/sys`, or to
    /// put anything else in their place.
    pub fn check_place(&self, root: &Root) -> Result<()> {
        let (mount, shown) = (self.mount, self.destination().display());
        let target = root.open(self.destination())?;
        let (place, top) = (fstat(&target)?, fstat(root)?);
        ensure!((place.st_dev, place.st_ino) != (top.st_dev, top.st_ino), "the mount at {shown} would cover the root");
        if mount.is("proc") || mount.is("sysfs") {
            ensure!(
                file_type(root.open_link(self.destination())?)? == FileType::Directory,
                "{shown} is a link or a file in the image\n  make it a folder"
            );
        }
        let is_replaceable = REPLACEABLE_IN_PROC.iter().any(|it| mount.destination == Path::new("/proc").join(it));
        ensure!(
            !is_procfs(&target)? || is_replaceable,
            "the mount at {shown} would cover a part of /proc\n  remove it"
        );
        let is_proc = root.open_if_present("/proc".as_ref())?.map(fstat).transpose()?;
        if is_proc.is_some_and(|proc| (proc.st_dev, proc.st_ino) == (place.st_dev, place.st_ino)) {
            let brings_procfs = self.tree.as_ref().map_or(Ok(mount.is("proc")), |(tree, _)| is_procfs(tree))?;
            ensure!(brings_procfs, "only a procfs can be mounted at /proc\n  remove the mount at {shown}");
        }
        Ok(())
    }

    /// A read-only tmpfs is returned still writable, since mount points may have to be made in it.
    /// `mode` is for a tmpfs that states none.
    pub fn attach(self, root: &Root, mode: Option<u32>) -> Result<Option<OwnedFd>> {
        let Mount { destination, file_system, source, options, .. } = self.mount;
        let target = root.open(destination)?;
        let step = if self.mount.is("proc") { Step::MountProc } else { Step::Privileged("mount there") };
        let failed = |error| explain(step, error).context(destination.display().to_string());
        if let Some((tree, _)) = self.tree {
            return tree.attach_to(&target).map(|()| None).map_err(failed);
        }
        let is_tmpfs = self.mount.is("tmpfs");
        let seal_later = is_tmpfs && options.flags.contains(MountFlags::RDONLY);
        let flags = if seal_later { options.flags.difference(MountFlags::RDONLY) } else { options.flags };
        let mode = if is_tmpfs { mode.map(|mode| format!("mode={mode:o}")) } else { None };
        let data = CString::new(mode.iter().chain(&options.data).cloned().collect::<Vec<_>>().join(","))?;
        let covered = if options.copies_up { Some(copy_up::open_folder(&target, c".")?) } else { None };
        // Not `fsopen`: AppArmor cannot limit that call to a list of file systems, so a container forbids it.
        rustix::process::fchdir(&target)
            .and_then(|()| rustix::mount::mount(source, ".", file_system.as_deref().unwrap_or(""), flags, &*data))
            .map_err(|error| failed(error.into()))?;
        if let Some(covered) = covered {
            copy_up::copy(&covered, &root.open(destination)?)
                .with_context(|| format!("cannot copy what {} holds into its tmpfs", destination.display()))?;
        }
        if let Some(propagation) = options.propagation {
            sys::restrict_mount(root.open(destination)?.as_fd(), MountAttrFlags::empty(), propagation, false)?;
        }
        if seal_later { Ok(Some(root.open(destination)?)) } else { Ok(None) }
    }
}
