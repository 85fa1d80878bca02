//! Joins the caller's terminal to a container's own, so that the container never holds the caller's.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// How long the last output may take. A process that was left behind can keep the terminal open for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);

fn callers_terminal() -> Option<BorrowedFd<'static>> {
    [stdin(), stdout(), stderr()].into_iter().find(|stream| isatty(stream))
}

pub fn is_at_hand() -> bool {
    callers_terminal().is_some()
}

pub fn is_interactive() -> bool {
    isatty(stdin()) && isatty(stdout())
}

/// The caller's terminal is raw until this is dropped.
pub struct Relay {
    outer: OwnedFd,
    inner: File,
    before: Termios,
    drained: Receiver<()>,
}

impl Relay {
    /// It takes copies of stdin and stdout, so the caller may close its own.
    pub fn start(inner: OwnedFd) -> Result<Self> {
        let outer = callers_terminal().context("there is no terminal to attach to")?.try_clone_to_owned()?;
        let (before, inner) = (tcgetattr(&outer)?, File::from(inner));
        let copy_of = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
        let inward = (copy_of(stdin())?, copy_of(inner.as_fd())?);
        let outward = (copy_of(inner.as_fd())?, copy_of(stdout())?);
        let (done, drained) = mpsc::channel();
        let relay = Self { outer, inner, before, drained };

        let mut raw = relay.before.clone();
        raw.make_raw();
        tcsetattr(&relay.outer, OptionalActions::Now, &raw)?;
        relay.resize();
        std::thread::Builder::new().spawn(move || pump(inward))?;
        std::thread::Builder::new().spawn(move || {
            pump(outward);
            drop(done);
        })?;
        Ok(relay)
    }

    pub fn resize(&self) {
        let _ = tcgetwinsize(&self.outer).and_then(|size| tcsetwinsize(&self.inner, size));
    }
}

/// Not `io::copy`, whose `splice` would hold a pipe's lock while it waits.
fn pump((mut from, mut to): (File, File)) {
    let mut buffer = [0; 4096];
    while from.read(&mut buffer).is_ok_and(|length| length > 0 && to.write_all(&buffer[..length]).is_ok()) {}
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.drained.recv_timeout(DRAIN_TIME);
        let _ = tcsetattr(&self.outer, OptionalActions::Now, &self.before);
    }
}
