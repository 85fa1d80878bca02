//! The process that started us. A server does not outlive it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use rustix::stdio::{stdin, stdout};

use crate::link::Link;
use crate::reload::Replanner;

/// Work for when the server has ended, and the supervisor can no longer do it. It must use no descriptor that is open now.
/// Its argument is false if the run has failed, and so has no exit status of the server's.
pub type Afterwards<'a> = &'a dyn Fn(bool) -> Result<()>;

/// Whom a server is run for.
pub struct Caller<'a> {
    pub client: Client,
    /// Set if the client is a relay's helper.
    pub link: Option<Link>,
    /// Without one, the server's hosts stay as they are.
    pub replanner: Option<Replanner>,
    pub afterwards: Option<Afterwards<'a>>,
}

impl From<Client> for Caller<'_> {
    fn from(client: Client) -> Self {
        Self { client, link: None, replanner: None, afterwards: None }
    }
}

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

    /// Becomes readable when the client dies.
    pub fn death(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }
}

/// The only trace of a client that died before we could look at it.
fn streams_are_abandoned() -> Result<bool> {
    let mut streams = [stdin(), stdout()].map(|stream| PollFd::from_borrowed_fd(stream, PollFlags::empty()));
    Ok(poll(&mut streams, Some(&Timespec::default()))? == streams.len())
}
