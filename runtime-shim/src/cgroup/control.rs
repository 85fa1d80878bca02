//! Acting on all of a cgroup's processes, and hearing of those that the kernel kills.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::inotify;

use super::usage::counter;
use super::{Cgroup, write};
use crate::process::Handle;

/// How long the kernel gets to freeze a cgroup, or to empty one.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Why the kernel killed a process for its memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OutOfMemory {
    OwnLimit,
    /// The limit of an enclosing cgroup, or the machine's memory.
    Outside,
}

/// `root` and the cgroups below it, parents first. A container may have made them as deep as it liked.
fn tree(root: &Path) -> Vec<PathBuf> {
    let mut all = vec![root.to_owned()];
    for index in 0.. {
        let Some(entries) = all.get(index).map(|it| it.read_dir().into_iter().flatten().flatten()) else { break };
        all.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    all
}

pub(super) fn processes_below(root: &Path) -> Vec<i32> {
    let listings =
        tree(root).into_iter().filter_map(|directory| fs::read_to_string(directory.join("cgroup.procs")).ok());
    // A process that this pid namespace does not have is listed as 0.
    listings.flat_map(|text| text.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>()).collect()
}

fn retry_until_timeout(mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
    while !is_done()? {
        if start.elapsed() > TIMEOUT {
            return Ok(false);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    Ok(true)
}

impl Cgroup {
    /// `None` if there is no hierarchy to ask.
    pub fn processes(&self) -> Option<Vec<i32>> {
        self.hierarchies.first().map(|hierarchy| processes_below(&hierarchy.directory))
    }

    pub(crate) fn signal_all(&self, number: i32) -> Result<()> {
        let unified = self.hierarchies.iter().find(|it| it.is_unified() && number == libc::SIGKILL);
        if unified.is_some_and(|it| write(&it.directory, "cgroup.kill", 1).is_ok()) {
            return Ok(());
        }
        let listed = || self.processes().unwrap_or_default();
        let handles: Vec<Handle> = listed().into_iter().filter_map(|pid| Handle::open(pid).ok()).collect();
        // A pid may have gone to another process before it was opened.
        let still = listed();
        for handle in handles.iter().filter(|it| still.contains(&it.pid)) {
            handle.signal(number)?;
        }
        Ok(())
    }

    pub(crate) fn is_frozen(&self) -> bool {
        let (file, frozen) = if self.is_v2 { ("cgroup.events", "frozen 1") } else { ("freezer.state", "FROZEN") };
        let state = self.directory("freezer").and_then(|directory| fs::read_to_string(directory.join(file)).ok());
        state.is_some_and(|state| state.lines().any(|line| line == frozen))
    }

    pub fn freeze(&self) -> Result<()> {
        // On v1 a cgroup can stay half frozen until it is asked again.
        if !retry_until_timeout(|| self.ask_freezer(true).map(|()| self.is_frozen()))? {
            self.thaw()?;
            bail!("a process would not freeze\n  try again");
        }
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        self.ask_freezer(false)
    }

    fn ask_freezer(&self, freeze: bool) -> Result<()> {
        let directory = self.needed("freezer")?;
        if self.is_v2 {
            write(directory, "cgroup.freeze", u8::from(freeze))
        } else {
            write(directory, "freezer.state", if freeze { "FROZEN" } else { "THAWED" })
        }
    }

    /// Returns whether nothing is left of it.
    pub fn remove_if_empty(&self) -> bool {
        let is_gone = |result: io::Result<()>| result.map_or_else(|it| it.kind() == ErrorKind::NotFound, |()| true);
        let is_removed = |root: &Path| {
            is_gone(fs::remove_dir(root)) || tree(root).iter().rev().all(|directory| is_gone(fs::remove_dir(directory)))
        };
        // It stops at the first that is in use, so that its figures can still be read from the others.
        self.hierarchies.iter().all(|it| is_removed(&it.directory))
    }

    /// Kills whatever is still in it.
    pub fn remove(&self) -> Result<()> {
        let attempt = || {
            if self.remove_if_empty() {
                return Ok(true);
            }
            self.signal_all(libc::SIGKILL)?;
            // On v1 a frozen process does not die.
            let _ = self.thaw();
            Ok(false)
        };
        if !retry_until_timeout(attempt)? {
            bail!("cannot remove the cgroup, which still has processes\n  try again once they have ended");
        }
        Ok(())
    }

    /// On v2, has the kernel end every process when it kills one for memory. On v1 that takes [`Self::memory_alarm`].
    pub fn end_as_one(&self) -> Result<()> {
        let directory = self.directory("memory").filter(|it| self.is_v2 && it.join("memory.oom.group").exists());
        if let Some(directory) = directory {
            write(directory, "memory.oom.group", 1)?;
        }
        Ok(())
    }

    /// Becomes readable when the kernel may be about to kill for memory, or has done so. A read resets it.
    pub fn memory_alarm(&self) -> Result<OwnedFd> {
        let directory = self.needed("memory")?;
        if self.is_v2 {
            let alarm = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
            inotify::add_watch(&alarm, directory.join("memory.events"), inotify::WatchFlags::MODIFY)
                .context("the cgroup has no memory controller")?;
            return Ok(alarm);
        }
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let control = File::open(directory.join("memory.oom_control"))?;
        write(directory, "cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
        Ok(alarm)
    }

    pub fn out_of_memory(&self) -> Option<OutOfMemory> {
        self.oom_kills().filter(|kills| *kills > 0)?;
        let directory = self.directory("memory")?;
        let failures = if self.is_v2 {
            counter(directory, "memory.events", "oom")
        } else {
            ["memory.failcnt", "memory.memsw.failcnt"].map(|it| self.number("memory", it)).into_iter().max()?
        };
        Some(if failures > Some(0) { OutOfMemory::OwnLimit } else { OutOfMemory::Outside })
    }
}
