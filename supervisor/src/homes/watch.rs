//! Looks at a running server's private home whenever that has changed, and once more when the server has ended.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, LostWrite, Sandbox};
use bulkhead_shim::Container;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use rustix::process::{Signal, pidfd_send_signal};

use super::files::Contents;
use super::limit::{DiskLimit, Excess, Size};
use super::lost_writes::LostWrites;
use super::recent_writes::{RecentWrites, TemporaryFolder};
use crate::audit::{Event, Reporter};
use crate::link::News;
use crate::orders::Order;
use crate::poll::wait_for;

/// Closing a watch takes the kernel longer than a whole launch, so a server that ends sooner than this gets none.
const DELAY: Duration = Duration::from_millis(100);
/// After a look, the next waits this many times as long as it took, but within these bounds.
const PAUSE: (u32, Duration, Duration) = (20, Duration::from_millis(20), Duration::from_secs(2));
/// Watches count against a limit of the whole user. With more folders, the disk's free space is polled too.
const MAX_WATCHES: usize = 1000;
const POLL: Duration = Duration::from_secs(1);
const NOTABLE_BYTES: u64 = 1 << 20;
const MAX_BATCHES: usize = 1024;

pub struct HomeWatch {
    inspector: Arc<Mutex<Inspector>>,
    due: Instant,
    thread: Option<JoinHandle<()>>,
    temporary: Option<Arc<TemporaryFolder>>,
    /// For the relay and for `learn`.
    recent: Option<RecentWrites>,
    coverage: Option<Coverage>,
}

/// Tells the relay when a write may have happened: by the watch itself, or at all times while a folder is not watched.
#[derive(Clone)]
struct Coverage {
    news: News,
    is_complete: Arc<AtomicBool>,
}

impl Coverage {
    fn set(&self, is_complete: bool) {
        self.is_complete.store(is_complete, Ordering::SeqCst);
        self.news.announce();
    }
}

/// What wakes the thread that watches.
#[derive(Clone, Copy, PartialEq)]
enum Wake {
    ServerEnded,
    HomeChanged,
}

struct Inspector {
    /// The home first.
    folders: [PathBuf; 3],
    temporary: Option<Arc<TemporaryFolder>>,
    lost_writes: Option<LostWrites>,
    limit: DiskLimit,
    excess: Option<(Excess, Size)>,
}

impl HomeWatch {
    /// Must come before the server starts. Fails if its home is too large for that.
    pub fn new(
        name: &ServerName,
        sandbox: &Sandbox,
        container: &mut Container,
        dirs: &Dirs,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut folders = dirs.folders_of_home(sandbox.home.file_name().unwrap_or_default());
        folders[0] = sandbox.home.clone();
        let mut lost_writes = sandbox.private_home.clone().map(|home| LostWrites::new(home, sandbox.advice.clone()));
        let home = sandbox.private_home.as_ref();
        let temporary = match home.and_then(|home| home.working_folder.as_ref().filter(|it| !it.starts_with(&home.at)))
        {
            Some(path) => container.open_inside(&[path])?.pop().map(|it| Arc::new(TemporaryFolder(path.clone(), it))),
            None => None,
        };
        let (size, _) = measure(&folders, |path, file| {
            if let Some(lost_writes) = &mut lost_writes {
                lost_writes.note(lost_writes.home().at.join(path), file);
            }
        });
        warnings.extend(lost_writes.iter().flat_map(|it| it.warnings(name, &sandbox.home)));
        let limit = DiskLimit::new(sandbox, size, dirs)?;
        let inspector = Inspector { folders, temporary: temporary.clone(), lost_writes, limit, excess: None };
        let (inspector, due) = (Arc::new(Mutex::new(inspector)), Instant::now() + DELAY);
        Ok(Self { inspector, due, thread: None, temporary, recent: None, coverage: None })
    }

    /// Must come before the server starts, and before any [`Self::recent_writes`].
    pub fn keep_recent_writes(&mut self, sandbox: &Sandbox, news: Option<&News>) {
        let Some(home) = sandbox.private_home.clone() else { return };
        self.recent = Some(RecentWrites::new(home, &sandbox.home, self.temporary.as_deref()));
        if let Some(news) = news {
            self.coverage.insert(Coverage { news: news.clone(), is_complete: Arc::default() }).set(false);
        }
    }

    /// Those since the last call.
    pub fn recent_writes(&mut self) -> Vec<LostWrite> {
        if let Some(coverage) = self.coverage.as_ref().filter(|it| !it.is_complete.load(Ordering::SeqCst)) {
            coverage.news.announce();
        }
        self.recent.as_mut().map(|recent| recent.take(self.temporary.as_deref())).unwrap_or_default()
    }

    /// Starts the thread that watches, if it is time. Until that runs, it returns how soon to call again.
    pub fn begin_when_due(&mut self, container: &Container, reporter: &Reporter) -> Option<Duration> {
        if self.thread.is_none() && self.due <= Instant::now() {
            let (inspector, reporter, coverage) = (self.inspector.clone(), reporter.clone(), self.coverage.clone());
            let server = container.as_fd().try_clone_to_owned();
            let start =
                |server| std::thread::Builder::new().spawn(move || watch(&inspector, &server, &reporter, coverage));
            // A neighbour may have used up the container's tasks for a moment.
            self.thread = server.and_then(start).ok();
            self.due = Instant::now() + DELAY;
        }
        self.thread.is_none().then(|| self.due.saturating_duration_since(Instant::now()))
    }

    /// For when the server has ended. Returns its home's bytes if that has outgrown its limit.
    pub fn finish(&mut self, reporter: &Reporter) -> Option<u64> {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        let mut inspector = self.inspector.lock().unwrap_or_else(PoisonError::into_inner);
        inspector.look(reporter);
        let (excess, size) = inspector.excess?;
        reporter.say(&format!("ended, because {}", inspector.limit.explain(excess, size)));
        if let Err(error) = reporter.helper.ask::<()>(&Order::NoteOutgrownHome) {
            reporter.say(&format!("cannot note that its home is too large: {error:#}"));
        }
        reporter.record(Event::OutOfDisk { bytes: size.bytes });
        Some(size.bytes)
    }
}

/// `visit` gets what is in the first folder. Returns the folders within them all, too.
fn measure(folders: &[PathBuf], mut visit: impl FnMut(&Path, &std::fs::Metadata)) -> (Size, Vec<PathBuf>) {
    let (mut size, mut within) = (Size::default(), Vec::new());
    for (index, folder) in folders.iter().enumerate() {
        let contents = Contents::of(folder, |path, file| {
            size.files += 1;
            if index == 0 {
                visit(path, file);
            }
        });
        size.bytes += contents.bytes;
        size.is_partial |= contents.is_partial;
        within.extend(contents.folders);
    }
    (size, within)
}

impl Inspector {
    /// Returns the folders to watch, the most important first.
    fn look(&mut self, reporter: &Reporter) -> Vec<PathBuf> {
        let (home, lost_writes) = (&self.folders[0], &mut self.lost_writes);
        let (size, mut folders) = measure(&self.folders, |path, file| {
            if let Some(lost_writes) = lost_writes {
                lost_writes.check(lost_writes.home().at.join(path), file, Some(home), reporter);
            }
        });
        folders.sort_by_key(|folder| folder.starts_with(home.join(".cache")));
        if let (Some(temporary), Some(lost_writes)) = (&self.temporary, lost_writes) {
            let contents = temporary.contents(|path, file| lost_writes.check(path, file, None, reporter));
            folders.splice(..0, contents.folders);
        }
        self.excess = self.excess.or(self.limit.check(size).map(|excess| (excess, size)));
        folders
    }
}

/// Returns when the server has ended, and ends it if it outgrows its limit.
fn watch(inspector: &Mutex<Inspector>, server: &OwnedFd, reporter: &Reporter, coverage: Option<Coverage>) {
    let mut inspector = inspector.lock().unwrap_or_else(PoisonError::into_inner);
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
    let mut watched = HashSet::new();
    let coverage = coverage.filter(|it| inotify.as_ref().is_some_and(|watch| it.news.include(watch.as_fd()).is_ok()));
    loop {
        let (start, free_bytes) = (Instant::now(), inspector.limit.space().free_bytes);
        let folders = inspector.look(reporter);
        if inspector.excess.is_some() {
            let _ = pidfd_send_signal(server, Signal::KILL);
            return;
        }
        let events =
            Flags::IN_CREATE | Flags::IN_MOVED_TO | Flags::IN_MODIFY | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        let add = |folder| inotify.as_ref()?.add_watch(folder, events).ok();
        let now: HashSet<_> = folders.iter().take(MAX_WATCHES).filter_map(add).collect();
        let (is_complete, has_new) = (now.len() == folders.len(), !now.is_subset(&watched));
        if let Some(inotify) = &inotify {
            for old in watched.difference(&now) {
                let _ = inotify.rm_watch(*old);
            }
        }
        watched = now;
        if let Some(coverage) = &coverage {
            coverage.set(is_complete && !has_new);
        }
        if has_ended(server, (start.elapsed() * PAUSE.0).clamp(PAUSE.1, PAUSE.2)) {
            return;
        }
        // What was written to a folder before it was watched shows only in another look.
        let mut has_changed = has_new;
        while !has_changed {
            let sources =
                [(Wake::ServerEnded, Some(server.as_fd())), (Wake::HomeChanged, inotify.as_ref().map(AsFd::as_fd))];
            let Ok(events) = wait_for(&sources, (!is_complete).then_some(POLL)) else { break };
            if events.contains(&Wake::ServerEnded) {
                return;
            }
            has_changed = events.contains(&Wake::HomeChanged)
                || watched.is_empty()
                || inspector.limit.space().free_bytes.abs_diff(free_bytes) > NOTABLE_BYTES;
        }
        if let Some(coverage) = &coverage {
            coverage.set(false);
        }
        // The next look sees whatever these were about. A flood of them need not be read to its end.
        for _ in 0..MAX_BATCHES {
            if inotify.as_ref().is_none_or(|inotify| inotify.read_events().is_err()) {
                break;
            }
        }
    }
}

fn has_ended(server: &OwnedFd, within: Duration) -> bool {
    wait_for(&[(Wake::ServerEnded, Some(server.as_fd()))], Some(within)).is_ok_and(|events| !events.is_empty())
}
