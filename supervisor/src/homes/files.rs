//! Goes through a tree that a server has written. It follows no link, and stays on one file system.

use std::collections::{HashSet, VecDeque};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Default)]
pub struct Contents {
    /// On the disk.
    pub bytes: u64,
    pub last_written: Option<SystemTime>,
    /// The root first, and those with fewer steps before those with more.
    pub folders: Vec<PathBuf>,
    /// Whether a folder is closed or too deep to be listed, so that `bytes` is too low.
    pub is_partial: bool,
}

impl Contents {
    /// `visit` gets each file, link and empty folder, by its path within `root`.
    pub fn of(root: &Path, visit: impl FnMut(&Path, &Metadata)) -> Self {
        Self::of_some(root, |_| true, visit)
    }

    /// The same, but it enters only the folders that are wanted.
    pub fn of_some(root: &Path, is_wanted: impl Fn(&Path) -> bool, mut visit: impl FnMut(&Path, &Metadata)) -> Self {
        let mut contents = Self::default();
        let Ok(own) = root.metadata() else { return contents };
        let (mut pending, mut linked) = (VecDeque::from([(root.to_owned(), own.clone())]), HashSet::new());
        while let Some((folder, metadata)) = pending.pop_front() {
            let entries = match folder.read_dir() {
                Ok(entries) => entries,
                Err(error) => {
                    contents.is_partial |= error.kind() != ErrorKind::NotFound;
                    continue;
                }
            };
            let mut is_empty = true;
            for entry in entries.flatten() {
                is_empty = false;
                let metadata = match entry.metadata() {
                    Ok(metadata) => metadata,
                    Err(error) => {
                        contents.is_partial |= error.kind() != ErrorKind::NotFound;
                        continue;
                    }
                };
                // Only a folder's device tells: overlayfs gives its files others.
                if metadata.is_dir()
                    && (metadata.dev() != own.dev() || !is_wanted(entry.path().strip_prefix(root).unwrap_or(root)))
                {
                    continue;
                }
                if metadata.is_dir() || metadata.nlink() == 1 || linked.insert(metadata.ino()) {
                    contents.bytes += metadata.blocks() * 512;
                }
                if metadata.is_dir() {
                    pending.push_back((entry.path(), metadata));
                } else {
                    contents.last_written = contents.last_written.max(metadata.modified().ok());
                    visit(entry.path().strip_prefix(root).unwrap_or(root), &metadata);
                }
            }
            if is_empty && folder != root {
                visit(folder.strip_prefix(root).unwrap_or(root), &metadata);
            }
            contents.folders.push(folder);
        }
        contents
    }
}
