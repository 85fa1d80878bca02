//! The socket between an install and the process that runs one of its steps. The request goes one way, and a line of
//! JSON for each [`Message`] the other. The sandboxed installer never has it, so it cannot speak for Bulkhead or the gate.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use bulkhead_store::Diagnostic;
use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// A line of the installer's stderr. A package can choose its text.
    Printed(String),
    /// From the step's supervisor or its gate, such as a host that was blocked.
    Notice(Diagnostic),
    /// Why the installer could not be run to its end.
    Failed(Diagnostic),
}

/// The step's end of the socket.
pub struct Parent(Mutex<UnixStream>);

/// It takes the place of stderr, and so belongs to the whole process as that does.
static PARENT: OnceLock<Parent> = OnceLock::new();

/// `None` unless this process runs an install step.
pub fn parent() -> Option<&'static Parent> {
    PARENT.get()
}

impl Parent {
    /// The socket arrives as stdin, which the installer would inherit. So it moves to a descriptor that the sandbox
    /// closes, and an empty pipe takes its place.
    pub fn take_from_stdin() -> Result<&'static Self> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let (empty, _) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::stdio::dup2_stdin(empty)?;
        Ok(PARENT.get_or_init(|| Self(Mutex::new(socket))))
    }

    pub fn receive<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        serde_json::from_reader(std::io::BufReader::new(&*socket))
            .map_err(|error| anyhow!("cannot read the install step: {error}"))
    }

    /// A parent that has gone is no error: the step is then ended, as any server whose client dies.
    pub fn send(&self, message: &Message) {
        if let Ok(mut line) = serde_json::to_vec(message) {
            line.push(b'\n');
            let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line);
        }
    }
}
