//! The granted folders whose top level has masks, as they were at the start.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};

pub struct GrantedFolders(Vec<(PathBuf, OwnedFd)>);

impl GrantedFolders {
    pub fn open<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Self> {
        let mut folders = Vec::new();
        for path in paths {
            folders.push((path.clone(), rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?));
        }
        Ok(Self(folders))
    }

    pub fn first(&self) -> Option<&Path> {
        self.0.first().map(|(path, _)| path.as_path())
    }

    pub fn removed(&self) -> Vec<&Path> {
        let is_removed = |held: &OwnedFd| rustix::fs::fstat(held).is_ok_and(|own| own.st_nlink == 0);
        self.0.iter().filter(|(_, held)| is_removed(held)).map(|(path, _)| path.as_path()).collect()
    }

    /// The sandbox still has a folder that has been renamed, but it cannot be searched by its old path.
    pub fn moved(&self) -> Option<&Path> {
        let has_moved = |(path, held): &&(PathBuf, OwnedFd)| {
            let Ok(own) = rustix::fs::fstat(held) else { return true };
            own.st_nlink > 0 && !path.metadata().is_ok_and(|now| (now.dev(), now.ino()) == (own.st_dev, own.st_ino))
        };
        self.0.iter().find(has_moved).map(|(path, _)| path.as_path())
    }
}
