//! How a supervisor and the helper of its relay talk. The supervisor gets its end in place of stdin.

pub mod contacts;
mod news;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bulkhead_policy::Permission;
use bulkhead_profiles::MissingPermission;
use bulkhead_shim::helper::Channel;
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

pub use self::news::News;

/// The hidden flag of `bulkhead run` that says that stdin is such a link.
pub const RELAYED_FLAG: &str = "relayed";

/// The first message. The server's real stdin comes with it, the pipe for [`contacts`], and the descriptors of the [`News`].
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub run_id: String,
    pub for_session: Vec<Permission>,
    /// Whether a call has failed before while nobody observed the server's files.
    pub has_failed_unobserved: bool,
    /// A named pipe, for the addresses that the server wants opened in the user's browser.
    pub pages_pipe: PathBuf,
}

/// From the helper, once it has had [`Report::Launched`]. Each gets one report.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With the ports at which it listens in vain, if a call has failed.
    Collect { has_failed: bool },
    /// Let the user's browser reach this port of the server's for a while.
    ForwardCallback(u16),
    /// Plan again, and apply the hosts.
    Reload { for_session: Vec<Permission> },
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Its package is installed. `manifest` tells the relay where to keep what this start lists.
    Planned {
        manifest: serde_json::Value,
    },
    /// `could_observe_more` is set if a failed call should turn the observer on.
    Launched {
        could_observe_more: bool,
    },
    /// What the server has lacked since the last such report.
    Collected(Vec<MissingPermission>),
    Reloaded {
        needs_new_sandbox: bool,
    },
    Forwarded(Result<(), String>),
    /// The same as `Collected`, unasked, once the server has ended.
    Ended(Vec<MissingPermission>),
}

/// The supervisor's end.
pub struct Link {
    channel: Channel,
    pub greeting: Greeting,
    pub(crate) news: News,
    pub(crate) contacts: Arc<contacts::Writer>,
}

impl Link {
    /// Puts the server's real stdin in its place.
    pub fn from_stdin() -> Result<Self> {
        let channel = Channel::from(rustix::stdio::stdin().try_clone_to_owned()?);
        let (greeting, descriptors) = channel.receive().ok().flatten().context("only a relay can start this")?;
        let Ok([stdin, contacts, announced, epoll]) = <[_; 4]>::try_from(descriptors) else {
            bail!("the relay has sent no stdin")
        };
        rustix::stdio::dup2_stdin(stdin)?;
        // The relay has blocked those that it forwards, and that is inherited.
        SigSet::all().thread_unblock()?;
        let (news, contacts) = (News::from_descriptors(announced, epoll), Arc::new(contacts::Writer::new(contacts)));
        Ok(Self { channel, greeting, news, contacts })
    }

    /// If the helper has gone, the server is about to be ended for that.
    pub fn report(&self, report: &Report) {
        let _ = self.channel.send(report, Vec::new());
    }

    /// The helper may read this only after the supervisor has ended, so it must fit the socket's buffer.
    /// Returns how many have been left out.
    pub(crate) fn report_end(&self, lacks: Vec<MissingPermission>) -> usize {
        const ROOM: usize = 64 * 1024;
        let mut size = 0;
        let (fitting, left_out): (Vec<_>, Vec<_>) = lacks.into_iter().partition(|lack| {
            size += serde_json::to_vec(lack).map_or(0, |bytes| bytes.len() + 1);
            size < ROOM
        });
        self.report(&Report::Ended(fitting));
        left_out.len()
    }

    /// `None` once the helper has gone.
    pub(crate) fn request(&self) -> Option<Request> {
        self.channel.receive().ok().flatten().map(|(request, _)| request)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
