//! What a supervisor asks of its helper. Once it is confined, it can change no file and reach no Unix socket by itself.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use bulkhead_policy::Permission;
use bulkhead_shim::helper::Channel;
use bulkhead_shim::process::Handle;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const HELPER_HAS_ENDED: &str = "the supervisor's helper has ended";

/// Each gets one answer: a `Result` of nothing, unless it names another type.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// An event for the audit log. The answer comes before it is written, and has the failure of an earlier one.
    Record(Map<String, Value>),
    /// The rules that hold now, and whether more than those has changed. It takes the session's permissions.
    Replan(Vec<Permission>),
    /// The text that the file of the secret of this name has now.
    ReadSecret(String),
    /// A connection to this granted socket comes with the answer.
    Connect(PathBuf),
    /// Whether a worktree's `.git`, which may be outside the grants, leads to this git directory. Not every path is UTF-8.
    CheckWorktree { dot_git: OsString, git_dir: OsString },
    /// Has the next start know that the home has outgrown its limit.
    NoteOutgrownHome,
    /// The last event. The answer comes once all are written, and the record and the cgroup are gone.
    Finish(Map<String, Value>),
    /// The caller's [`crate::client::Afterwards`].
    DoAfterwards { has_served: bool },
}

/// The supervisor's hold on its helper, for any thread.
#[derive(Clone)]
pub struct Helper(Arc<Connection>);

struct Connection {
    process: Handle,
    channel: Mutex<Channel>,
}

impl Helper {
    pub fn new(process: Handle, channel: Channel) -> Self {
        Self(Arc::new(Connection { process, channel: Mutex::new(channel) }))
    }

    pub fn ask_for_descriptors<T: DeserializeOwned>(&self, order: &Order) -> Result<(T, Vec<OwnedFd>)> {
        self.0.channel.lock().unwrap_or_else(PoisonError::into_inner).ask(order, HELPER_HAS_ENDED)
    }

    pub fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        Ok(self.ask_for_descriptors(order)?.0)
    }

    /// Waits for it, which a container's first process may not do.
    pub fn end(&self) {
        self.0.stop();
    }
}

/// Becomes readable when the helper ends.
impl AsFd for Helper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.process.as_fd()
    }
}

impl Connection {
    /// Both steps fail harmlessly a second time.
    fn stop(&self) {
        if self.process.signal(Signal::SIGKILL as i32).is_ok() {
            let _ = self.process.reap();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop();
    }
}
