//! Reads git's own files. A server may have written any of them, so git itself is never run: its config can name
//! programs.

pub mod config;
pub mod settings;

mod ignore;
mod index;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};

pub use self::ignore::Ignores;
pub use self::index::{Index, Tracked};
use crate::paths::resolve;

/// For a config, or a list of patterns.
const MAX_TEXT: u64 = 4 << 20;

/// Every path is absolute, and has no link in it.
#[derive(Clone)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// Holds the index.
    pub git_dir: PathBuf,
    /// Holds the objects and the config. It is `git_dir`, except for a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The one whose `.git` is in `folder`. In a worktree or a submodule that is a file, which names another folder.
    pub fn at(folder: &Path) -> Option<Self> {
        let dot_git = resolve(&folder.join(".git")).ok().filter(|found| found.exists())?.path;
        let git_dir = if dot_git.is_dir() { dot_git } else { path_in(&dot_git, "gitdir: ", folder)? };
        let common_dir = path_in(&git_dir.join("commondir"), "", &git_dir).unwrap_or_else(|| git_dir.clone());
        Some(Self { work_tree: folder.to_owned(), git_dir, common_dir })
    }

    /// The settings in its own config files, without what those include.
    pub fn config(&self) -> Vec<config::Setting> {
        let files = [self.common_dir.join("config"), self.git_dir.join("config.worktree")];
        files.iter().filter_map(|path| config::read(path)).flatten().collect()
    }
}

/// The path that a file such as `.git` or `commondir` holds.
pub fn path_in(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(read_file(file, MAX_TEXT).ok()?).ok()?;
    Some(resolve(&base.join(text.lines().next()?.strip_prefix(prefix)?)).ok()?.path)
}

/// A name at a time, since a supervisor may not use `openat2`: no filter can see that call's flags.
fn open_without_links(path: &Path) -> io::Result<File> {
    let (way, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (always, to_pass) = (OFlags::NOFOLLOW | OFlags::CLOEXEC, OFlags::PATH | OFlags::DIRECTORY);
    let mut folder = None;
    for step in way {
        folder = Some(openat(folder.as_ref().map_or(CWD, OwnedFd::as_fd), step, always | to_pass, Mode::empty())?);
    }
    let to_read = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(openat(folder.as_ref().map_or(CWD, OwnedFd::as_fd), name, always | to_read, Mode::empty())?.into())
}

/// The bytes of a regular file. It follows no link, and a FIFO does not block.
pub fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = open_without_links(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > limit {
        return Err(io::Error::other(format!("it is not a file of at most {} MiB", limit >> 20)));
    }
    let mut bytes = Vec::with_capacity(usize::try_from(metadata.len()).map_err(io::Error::other)?);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
