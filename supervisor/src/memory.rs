//! Notices that a server is at its memory limit, where it is not left to the kernel to end it.
//!
//! On cgroup v1 the kernel kills one process, and not the whole server. On v2 it counts a kill for each cgroup above as
//! well, and an engine then calls the agent's whole container `OOMKilled`. So in a container the kernel is asked to slow
//! the server down just below its limit, and the supervisor ends it there. The kernel's own limit stays behind that.

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use bulkhead_shim::cgroup::{Cgroup, DELEGATED};
use rustix::event::{Timespec, epoll};

/// The server is slowed down in the last 32nd of its limit.
const SHARE_FOR_SLOWING: u64 = 32;

pub struct MemoryWatch {
    alarm: OwnedFd,
    slowing: Option<Slowing>,
    /// Whether the supervisor ends the server, and the kernel has killed nothing.
    pub has_met_limit: bool,
}

struct Slowing {
    from_bytes: u64,
    /// `memory.high`, which a confined supervisor could not open.
    setting: File,
    _events: File,
}

impl Slowing {
    /// `bulkhead-shim update` can change the limit while the server runs.
    fn follow_limit(&mut self, cgroup: &Cgroup) -> Result<()> {
        let limit = cgroup.number("memory", "memory.max").unwrap_or(u64::MAX);
        let from_bytes = limit - limit / SHARE_FOR_SLOWING;
        if from_bytes != self.from_bytes {
            self.setting.write_all(from_bytes.to_string().as_bytes()).context("cannot write memory.high")?;
            self.from_bytes = from_bytes;
        }
        Ok(())
    }
}

impl MemoryWatch {
    pub fn start(cgroup: &Cgroup) -> Result<Option<Self>> {
        if !cgroup.is_v2() {
            return Ok(Some(Self { alarm: cgroup.memory_alarm()?, slowing: None, has_met_limit: false }));
        }
        let Some(directory) = cgroup.directory("memory").filter(|it| it.starts_with(DELEGATED)) else {
            return Ok(None);
        };

        // Not inotify, of which a user has only 128 on the whole node.
        let (alarm, events) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, File::open(directory.join("memory.events"))?);
        rustix::io::read(&events, &mut [0; 512])?;
        epoll::add(&alarm, &events, epoll::EventData::new_u64(0), epoll::EventFlags::PRI | epoll::EventFlags::ET)?;
        let setting =
            File::options().write(true).open(directory.join("memory.high")).context("cannot open memory.high")?;
        let mut slowing = Slowing { from_bytes: u64::MAX, setting, _events: events };
        slowing.follow_limit(cgroup)?;
        Ok(Some(Self { alarm, slowing: Some(slowing), has_met_limit: false }))
    }

    pub fn reset_alarm(&self) -> Result<()> {
        if self.slowing.is_some() {
            epoll::wait(&self.alarm, &mut [MaybeUninit::uninit()], Some(&Timespec::default()))?;
        } else {
            rustix::io::read(&self.alarm, &mut [0; 8])?;
        }
        Ok(())
    }

    pub fn server_must_end(&mut self, cgroup: &Cgroup) -> bool {
        if let Some(slowing) = &mut self.slowing
            && slowing.follow_limit(cgroup).is_ok()
        {
            self.has_met_limit |= bytes_that_cannot_be_freed(cgroup) >= slowing.from_bytes;
        }
        self.has_met_limit || cgroup.out_of_memory().is_some()
    }
}

impl AsFd for MemoryWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }
}

/// The kernel counts a tmpfs as cached files, and cannot free it.
fn bytes_that_cannot_be_freed(cgroup: &Cgroup) -> u64 {
    let used = cgroup.number("memory", "memory.current").unwrap_or(0);
    let kinds = cgroup.counters("memory", "memory.stat");
    let bytes = |kind: &str| kinds.get(kind).copied().unwrap_or(0);
    (used + bytes("shmem")).saturating_sub(bytes("file") + bytes("slab_reclaimable"))
}
