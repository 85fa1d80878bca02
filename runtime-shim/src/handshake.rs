//! What the child tells its launcher while it starts.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair};
use serde::{Deserialize, Serialize};

use crate::program::CannotRun;

const MAX_REPORT: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Every wall stands. The channel closes once the program runs.
    Ready,
    SetupFailed(String),
    CannotRun(CannotRun),
}

impl From<anyhow::Error> for Report {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(|other| Self::SetupFailed(format!("{other:#}")), Self::CannotRun)
    }
}

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (a, b) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    pub fn send(&self, report: &Report) -> Result<()> {
        send(&self.0, &serde_json::to_vec(report)?, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn peer_is_gone(&self) -> Result<bool> {
        let mut watched = [PollFd::new(&self.0, PollFlags::empty())];
        Ok(poll(&mut watched, Some(&Timespec::default()))? > 0)
    }

    /// Returns once the child's program runs, or with the reason why it never will.
    pub fn await_start(&self) -> Result<()> {
        let mut buffer = vec![0; MAX_REPORT];
        let mut outcome = Err(anyhow!("the sandbox was killed while it started\n  if it has a memory limit, raise it"));
        loop {
            let (length, _) = retry_on_intr(|| recv(&self.0, &mut buffer[..], RecvFlags::empty()))?;
            if length == 0 {
                return outcome;
            }
            outcome = match serde_json::from_slice(&buffer[..length])? {
                Report::Ready => Ok(()),
                Report::SetupFailed(message) => Err(anyhow!(message)),
                Report::CannotRun(cause) => Err(cause.into()),
            };
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
