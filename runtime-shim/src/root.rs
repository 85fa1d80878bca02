//! Every path inside the container is opened here, relative to its root, so that no link can lead out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::fs::{fstat, mkdirat, mknodat, openat, openat2, readlinkat, statat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::extension::NodeKind;

const ATTEMPTS: usize = 64;

pub struct Root {
    directory: OwnedFd,
    resolve: ResolveFlags,
}

pub fn file_type(file: impl AsFd) -> rustix::io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}

impl Root {
    pub fn new(directory: OwnedFd, links: ResolveFlags) -> Self {
        Self { directory, resolve: ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | links }
    }

    /// The root that this process has.
    pub(crate) fn current() -> Result<Self> {
        Ok(Self::new(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, ResolveFlags::empty()))
    }

    /// Unlike `chdir`, it cannot be led out by a link in `/proc/self/fd`.
    pub(crate) fn change_to(&self, path: &Path) -> rustix::io::Result<()> {
        rustix::process::fchdir(self.resolve(path, OFlags::DIRECTORY)?)
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let open =
            || openat2(&self.directory, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), self.resolve);
        // The kernel asks for another try when a rename anywhere races with a `..`.
        std::iter::repeat_with(open)
            .take(ATTEMPTS)
            .find(|result| !matches!(result, Err(Errno::AGAIN)))
            .ok_or(Errno::AGAIN)?
    }

    pub fn open(&self, path: &Path) -> Result<OwnedFd> {
        self.resolve(path, OFlags::empty()).with_context(|| cannot_open(path))
    }

    pub fn open_link(&self, path: &Path) -> Result<OwnedFd> {
        self.resolve(path, OFlags::NOFOLLOW).with_context(|| cannot_open(path))
    }

    pub fn open_if_present(&self, path: &Path) -> Result<Option<OwnedFd>> {
        match self.resolve(path, OFlags::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            other => other.map(Some).with_context(|| cannot_open(path)),
        }
    }

    pub fn create_with_parents(&self, path: &Path, kind: &NodeKind) -> Result<()> {
        if self.open_if_present(path)?.is_some() {
            return Ok(());
        }
        if let Some(parent) = path.parent() {
            self.create_with_parents(parent, &NodeKind::Directory)?;
        }
        self.create(path, kind)
    }

    /// As [`Self::create_with_parents`], but a dangling link stays, and what it names is made.
    pub fn create_through_links(&self, path: &Path, kind: &NodeKind) -> Result<()> {
        // The kernel ends a chain of links that is too long, and with it this recursion.
        if self.open_if_present(path)?.is_some() {
            return Ok(());
        }
        let parent = path.parent().with_context(|| cannot_open(path))?;
        self.create_through_links(parent, &NodeKind::Directory)?;
        match self.resolve(path, OFlags::NOFOLLOW).and_then(|link| readlinkat(link, "", Vec::new())) {
            Ok(target) => self.create_through_links(&parent.join(OsStr::from_bytes(target.as_bytes())), kind),
            Err(_) if path.ends_with("..") => Ok(()),
            Err(_) => self.create(path, kind),
        }
    }

    /// Makes `path` what `kind` says. A link or an empty thing that is in the way gives way; nothing else does.
    pub fn create(&self, path: &Path, kind: &NodeKind) -> Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).with_context(|| cannot_open(path))?;
        let parent = self.open(parent)?;
        // Another launch may be making the same node in a shared home, so each step can find its work done or undone.
        for _ in 0..ATTEMPTS {
            let outcome = match make(&parent, name, kind) {
                Err(Errno::EXIST) => keep_or_remove(&parent, name, kind),
                other => other.map(|()| true),
            };
            match outcome {
                Ok(true) => return Ok(()),
                Ok(false) | Err(Errno::NOENT) => {}
                Err(Errno::EXIST | Errno::NOTEMPTY) => bail!(
                    "{}: something else is there\n  move that away, in the folder that is mounted there",
                    cannot_create(path)
                ),
                Err(error) => return Err(error).with_context(|| cannot_create(path)),
            }
        }
        Err(Errno::AGAIN).with_context(|| cannot_create(path))
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

fn cannot_open(path: &Path) -> String {
    format!("cannot open {} in the sandbox", path.display())
}

fn cannot_create(path: &Path) -> String {
    format!("cannot create {} in the sandbox", path.display())
}

fn make(parent: &OwnedFd, name: &OsStr, kind: &NodeKind) -> rustix::io::Result<()> {
    let file_mode = Mode::from_raw_mode(0o644);
    match kind {
        NodeKind::Directory => mkdirat(parent, name, Mode::from_raw_mode(0o755)),
        NodeKind::MountPoint => mknodat(parent, name, FileType::RegularFile, file_mode, 0),
        NodeKind::Link(target) => symlinkat(target, parent, name),
        NodeKind::File(text) => {
            let file_mode = if text.starts_with("#!") { Mode::from_raw_mode(0o755) } else { file_mode };
            let file =
                openat(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, file_mode)?;
            File::from(file)
                .write_all(text.as_bytes())
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
        }
    }
}

/// Says whether what is there will do. If not, removes it.
fn keep_or_remove(parent: &OwnedFd, name: &OsStr, kind: &NodeKind) -> rustix::io::Result<bool> {
    let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let removal = match (FileType::from_raw_mode(found.st_mode), kind) {
        (FileType::Directory, NodeKind::Directory) | (FileType::RegularFile, NodeKind::MountPoint) => return Ok(true),
        (FileType::Symlink, NodeKind::Link(target))
            if readlinkat(parent, name, Vec::new())?.as_bytes() == target.as_os_str().as_bytes() =>
        {
            return Ok(true);
        }
        (FileType::Directory, _) => AtFlags::REMOVEDIR,
        (FileType::RegularFile, _) if found.st_size > 0 => return Err(Errno::EXIST),
        _ => AtFlags::empty(),
    };
    unlinkat(parent, name, removal).map(|()| false)
}
