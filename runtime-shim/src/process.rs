//! Holding on to a process. A pid alone will not do, since the kernel gives it out again.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use serde::{Deserialize, Serialize};

pub use crate::deprecated::Sighting;
use crate::sys;

/// The exit status for a failure of this runtime's own.
pub(crate) const FAILED: u8 = 125;

/// Becomes readable when the process ends.
pub struct Handle {
    pub pid: i32,
    pidfd: OwnedFd,
}

impl Handle {
    pub(crate) fn new(pid: i32, pidfd: OwnedFd) -> Self {
        Self { pid, pidfd }
    }

    pub fn open(pid: i32) -> rustix::io::Result<Self> {
        Ok(Self { pid, pidfd: pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty())? })
    }

    /// One that has already ended is no error.
    pub fn signal(&self, number: i32) -> Result<()> {
        match sys::send_signal(self.pidfd.as_fd(), number) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(error).context("cannot send the signal"),
            _ => Ok(()),
        }
    }

    pub fn ends_within(&self, timeout: Option<Duration>) -> Result<bool> {
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref()))? > 0)
    }

    pub fn has_ended(&self) -> Result<bool> {
        self.ends_within(Some(Duration::ZERO))
    }

    /// A process lets go of its mount namespace early in its exit.
    pub fn has_mounts(&self) -> bool {
        let table = std::fs::File::open(format!("/proc/{}/mountinfo", self.pid));
        !table.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT | libc::ESRCH)))
    }

    /// For a child of this process. Returns its status as a shell would: 128+N for signal N.
    pub fn reap(&self) -> Result<u8> {
        let status = retry_on_intr(|| waitid(WaitId::PidFd(self.as_fd()), WaitIdOptions::EXITED))?;
        let status = status.ok_or(Errno::CHILD)?;
        Ok(shell_status(status.exit_status(), status.terminating_signal()))
    }

    /// This process and all below it, the oldest first.
    pub fn family(&self) -> Result<Vec<i32>> {
        let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut all: Vec<(i32, Stat)> = pids.filter_map(|pid| Some((pid, Stat::of(pid)?))).collect();
        all.sort_by_key(|(_, stat)| stat.started);
        let mut family = vec![self.pid];
        for index in 0.. {
            let Some(&parent) = family.get(index) else { break };
            family.extend(all.extract_if(.., |(_, stat)| stat.parent == parent).map(|(pid, _)| pid));
        }
        Ok(family)
    }

    /// The oldest of its children.
    pub(crate) fn first_child(&self) -> Result<Option<Self>> {
        let child = self.family()?.get(1).and_then(|pid| Self::open(*pid).ok());
        let is_ours = |child: &Self| Stat::of(child.pid).is_some_and(|stat| stat.parent == self.pid);
        let child = child.filter(is_ours);
        Ok(if self.has_ended()? { None } else { child })
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

struct Stat {
    parent: i32,
    /// In clock ticks since the boot.
    started: u64,
}

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The process chooses its name, which comes before the last bracket.
        let mut fields = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        Some(Self { parent: fields.nth(1)?.parse().ok()?, started: fields.nth(17)?.parse().ok()? })
    }
}

/// What tells a process from every other, past and future. It can be stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fingerprint {
    pid: i32,
    started: u64,
    namespace: u64,
    boot: String,
}

pub enum ProcessState {
    Alive(Handle),
    Gone,
    /// Its pid is one of another pid namespace, and means nothing here.
    OutOfSight,
}

impl Fingerprint {
    pub fn of(pid: i32) -> Result<Self> {
        Self::here()?.of_another(pid)
    }

    pub(crate) fn of_another(&self, pid: i32) -> Result<Self> {
        Ok(Self { pid, started: Stat::of(pid).context("/proc does not show the process")?.started, ..self.clone() })
    }

    fn here() -> Result<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot's id")?;
        Ok(Self { pid: 0, started: 0, namespace: std::fs::metadata("/proc/self/ns/pid")?.ino(), boot })
    }

    pub fn look_up(&self) -> Result<ProcessState> {
        let here = Self::here()?;
        if self.boot != here.boot {
            return Ok(ProcessState::Gone);
        }
        if self.namespace != here.namespace {
            return Ok(ProcessState::OutOfSight);
        }
        let handle = match Handle::open(self.pid) {
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(ProcessState::Gone),
            other => other?,
        };
        let is_the_one = Stat::of(self.pid).is_some_and(|stat| stat.started == self.started);
        Ok(if is_the_one && !handle.has_ended()? { ProcessState::Alive(handle) } else { ProcessState::Gone })
    }
}

pub(crate) fn shell_status(exit: Option<i32>, signal: Option<i32>) -> u8 {
    exit.or(signal.map(|signal| 128 + signal)).and_then(|status| status.try_into().ok()).unwrap_or(FAILED)
}
