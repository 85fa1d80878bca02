//! Notices when a protected name gets a new file. A mount covers only the file that had the name at the start.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bulkhead_profiles::{Watch, name_matches};
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

/// A server can make names such as `.env1` without end, so only this many are reported for each pattern.
const MAX_REPORTS: usize = 3;

pub enum Change {
    Replaced(String),
    Appeared(String),
}

pub struct Watcher<'a> {
    inotify: Inotify,
    /// One folder can have several paths.
    folders: HashMap<WatchDescriptor, Vec<PathBuf>>,
    watch: &'a Watch,
    reported: HashMap<&'a Path, BTreeSet<PathBuf>>,
}

impl<'a> Watcher<'a> {
    /// Must come before the mounts are made, so that no replacement falls between the two.
    pub fn start(watch: &'a Watch) -> Result<Option<Self>> {
        let wanted: BTreeSet<&Path> =
            watch.guarded.iter().chain(&watch.reported).filter_map(|path| path.parent()).collect();
        if wanted.is_empty() {
            return Ok(None);
        }
        let failed = |errno: Errno, setting| {
            anyhow!("cannot watch the masks: {}\n  raise fs.inotify.{setting} with sysctl", errno.desc())
        };
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)
            .map_err(|errno| failed(errno, "max_user_instances"))?;
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        let mut folders: HashMap<_, Vec<_>> = HashMap::new();
        for folder in wanted {
            match inotify.add_watch(folder, events) {
                Ok(descriptor) => folders.entry(descriptor).or_default().push(folder.to_owned()),
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => {}
                Err(errno) => return Err(failed(errno, "max_user_watches")),
            }
        }
        Ok(Some(Self { inotify, folders, watch, reported: HashMap::new() }))
    }

    /// Reads one batch of events. `None` if there was none.
    pub fn changes(&mut self) -> Result<Option<Vec<Change>>> {
        let events = match self.inotify.read_events() {
            Err(Errno::EAGAIN) => return Ok(None),
            other => other?,
        };
        let mut changes = Vec::new();
        for event in events {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                changes.push(Change::Replaced(
                    "possibly a protected file, among more changes than could be followed,".into(),
                ));
            }
            let Some((folders, name)) = self.folders.get(&event.wd).zip(event.name) else { continue };
            for path in folders.iter().map(|folder| folder.join(&name)) {
                let shown = path.to_string_lossy().into_owned();
                if self.watch.guarded.contains(&path) {
                    changes.push(Change::Replaced(shown));
                } else if let Some(pattern) = pattern_for(self.watch, &path) {
                    let reported = self.reported.entry(pattern).or_default();
                    changes.extend(
                        (reported.len() < MAX_REPORTS && reported.insert(path)).then_some(Change::Appeared(shown)),
                    );
                }
            }
        }
        Ok(Some(changes))
    }
}

/// A new `.git` counts, for the `.git/hooks` that it may hold.
fn pattern_for<'a>(watch: &'a Watch, path: &Path) -> Option<&'a Path> {
    let text = path.to_string_lossy();
    let mut patterns = watch.reported.iter().map(PathBuf::as_path);
    patterns.find(|pattern| pattern.starts_with(path) || name_matches(&pattern.to_string_lossy(), &text))
}

impl AsFd for Watcher<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
