//! Watches for changes in the folders that hold protected files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

/// So that a flood of changes does not keep the supervisor from its other work.
const MAX_BATCHES: usize = 256;

pub enum Change {
    Created(PathBuf),
    /// Another file was renamed to this name.
    RenamedTo(PathBuf),
    RenamedFrom(PathBuf),
    Removed(PathBuf),
    Written(PathBuf),
    /// Its mode or its times have changed.
    Touched(PathBuf),
    /// There were more changes than the kernel keeps, or than are read at once.
    Unknown,
}

pub enum Interest {
    /// Such a folder may be HOME, where other programs write all the time.
    NewNames,
    Everything,
}

pub struct Watcher {
    inotify: Inotify,
    /// One folder can have several paths.
    folders: HashMap<WatchDescriptor, BTreeSet<PathBuf>>,
}

fn failed(errno: Errno, setting: &str) -> anyhow::Error {
    anyhow!("cannot watch the masks: {}\n  raise fs.inotify.{setting} with sysctl", errno.desc())
}

impl Watcher {
    pub fn new() -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK);
        Ok(Self { inotify: inotify.map_err(|errno| failed(errno, "max_user_instances"))?, folders: HashMap::new() })
    }

    /// Watches the folders that have these paths now, and no others. Returns whether one of them is new.
    pub fn watch(&mut self, folders: &BTreeMap<PathBuf, Interest>) -> Result<bool> {
        // One folder can have several paths, and the second must not take away what the first asks for.
        let options = Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW | Flags::from_bits_retain(nix::libc::IN_MASK_ADD);
        let mut watched: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (folder, interest) in folders {
            let events = match interest {
                Interest::NewNames => Flags::IN_CREATE | Flags::IN_MOVED_TO,
                Interest::Everything => {
                    Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_MODIFY | Flags::IN_ATTRIB
                }
            };
            match self.inotify.add_watch(folder, events | options) {
                Ok(descriptor) => {
                    watched.entry(descriptor).or_default().insert(folder.clone());
                }
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => {}
                Err(errno) => return Err(failed(errno, "max_user_watches")),
            }
        }
        let is_new = |(descriptor, paths): (&WatchDescriptor, &BTreeSet<PathBuf>)| {
            self.folders.get(descriptor).is_none_or(|known| !known.is_superset(paths))
        };
        let has_new = watched.iter().any(is_new);
        for descriptor in self.folders.keys().filter(|descriptor| !watched.contains_key(descriptor)) {
            // It fails if the folder has been removed.
            let _ = self.inotify.rm_watch(*descriptor);
        }
        self.folders = watched;
        Ok(has_new)
    }

    /// What has happened since the last call. It does not wait.
    pub fn changes(&mut self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for _ in 0..MAX_BATCHES {
            let events = match self.inotify.read_events() {
                Err(Errno::EAGAIN) => return Ok(changes),
                other => other?,
            };
            for event in events {
                if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                    changes.push(Change::Unknown);
                }
                let Some((folders, name)) = self.folders.get(&event.wd).zip(event.name) else { continue };
                changes.extend(folders.iter().map(|folder| change(event.mask, folder.join(&name))));
            }
        }
        // What is still in the queue may end in an overflow, which has to be known before any cover is put back.
        changes.push(Change::Unknown);
        Ok(changes)
    }
}

fn change(event: Flags, path: PathBuf) -> Change {
    if event.contains(Flags::IN_CREATE) {
        Change::Created(path)
    } else if event.contains(Flags::IN_MOVED_TO) {
        Change::RenamedTo(path)
    } else if event.contains(Flags::IN_MOVED_FROM) {
        Change::RenamedFrom(path)
    } else if event.contains(Flags::IN_DELETE) {
        Change::Removed(path)
    } else if event.contains(Flags::IN_MODIFY) {
        Change::Written(path)
    } else {
        Change::Touched(path)
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
