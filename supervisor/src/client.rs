//! The process that started us. A server does not outlive it.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use rustix::stdio::{stdin, stdout};

pub struct Client {
    /// Readable once the client has died. A parent-death signal would not do: it also fires when one thread ends.
    pub(crate) pidfd: Option<OwnedFd>,
}

impl Client {
    /// To be called first of all: once the client has died, our parent is some other process.
    pub fn find() -> Result<Self> {
        // Under `docker exec` the parent is in another pid namespace, out of sight.
        let Some(parent) = getppid() else { return Ok(Self { pidfd: None }) };
        let pidfd = pidfd_open(parent, PidfdFlags::empty());
        ensure!(
            getppid() == Some(parent) && !streams_are_abandoned()?,
            "the client has gone, so the server is not started"
        );
        Ok(Self {
            pidfd: Some(pidfd.context("cannot watch the client, which needs Linux 5.15 and the pidfd_open call")?),
        })
    }
}

/// The only trace of a client that died before we could look at it.
fn streams_are_abandoned() -> Result<bool> {
    let mut streams = [stdin(), stdout()].map(|stream| PollFd::from_borrowed_fd(stream, PollFlags::empty()));
    Ok(poll(&mut streams, Some(&Timespec::default()))? == streams.len())
}
