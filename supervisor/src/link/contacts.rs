//! Tells a relay which hosts its server has reached or been refused, through a pipe that the relay empties at the start
//! and the end of each call. Neither side ever waits for the other.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rustix::pipe::{PipeFlags, pipe_with};

/// The ends for the relay and for the supervisor.
pub fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    Ok(pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?)
}

pub(crate) struct Writer {
    pipe: OwnedFd,
    /// The lines that are in the pipe. So a long transfer takes only one.
    unread: Mutex<BTreeSet<String>>,
}

impl Writer {
    pub fn new(pipe: OwnedFd) -> Self {
        Self { pipe, unread: Mutex::default() }
    }

    pub fn tell(&self, host: &str, is_refused: bool) {
        let line = format!("{}{host}\n", if is_refused { '-' } else { '+' });
        let mut unread = self.unread.lock().unwrap_or_else(PoisonError::into_inner);
        if rustix::io::ioctl_fionread(&self.pipe) == Ok(0) {
            unread.clear();
        }
        if !unread.contains(&line) && rustix::io::write(&self.pipe, line.as_bytes()).is_ok() {
            unread.insert(line);
        }
    }
}

/// Each host since the last call, and whether it was refused.
pub fn take(pipe: &OwnedFd) -> Vec<(String, bool)> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(pipe).ok().and_then(|count| count.try_into().ok()).unwrap_or(0)];
    if bytes.is_empty() || rustix::io::read(pipe, &mut bytes).is_err() {
        return Vec::new();
    }
    let contact = |line: &str| Some((line.get(1..)?.to_owned(), line.starts_with('-')));
    String::from_utf8_lossy(&bytes).lines().filter_map(contact).collect()
}
