//! What the launcher and its child tell each other.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::program::CannotRun;

pub const MAX_MESSAGE: usize = 16 * 1024;
/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;

/// From the launcher.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The launcher has done its part: the id maps, or its hooks.
    Proceed,
    /// [`crate::Additions`] may come with it.
    Start,
    MakeSocket {
        ipv6: bool,
    },
    /// Only before `Start`.
    Open {
        paths: Vec<PathBuf>,
    },
}

/// From the child.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// From the intermediate process, which has made the child.
    Made {
        pid: i32,
    },
    /// The launcher's end of it comes with it.
    Terminal,
    /// The launcher's hooks can run.
    Mounted,
    /// The seccomp filter's listener comes with it.
    Listener,
    /// Every wall stands.
    Waiting,
    /// Sockets of the container's network come with it.
    Sockets,
    /// The files that `Open` asked for come with it.
    Opened,
    /// The program is about to replace the child, which closes the channel.
    Executing,
    /// The program runs under init.
    Started,
    SetupFailed(String),
    CannotRun(CannotRun),
}

impl From<anyhow::Error> for Report {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast() {
            Ok(CannotRun::NotFound(text)) => Self::CannotRun(CannotRun::NotFound(shortened(&text))),
            Ok(CannotRun::NotExecutable(text)) => Self::CannotRun(CannotRun::NotExecutable(shortened(&text))),
            Err(other) => Self::SetupFailed(shortened(&format!("{other:#}"))),
        }
    }
}

/// It may quote a path of any length, and has to fit a message even with every character escaped.
fn shortened(text: &str) -> String {
    let (characters, kept): (Vec<char>, _) = (text.chars().collect(), MAX_MESSAGE / 16);
    match characters.len().checked_sub(kept).filter(|tail| *tail > kept) {
        Some(tail) => characters[..kept].iter().chain(&['…']).chain(&characters[tail..]).collect(),
        None => text.to_owned(),
    }
}

pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (a, b) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[OwnedFd]) -> Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, descriptors)
    }

    pub fn send_bytes(&self, bytes: &[u8], descriptors: &[OwnedFd]) -> Result<()> {
        if descriptors.is_empty() {
            // A seccomp profile that denies the socket calls still lets this through.
            return Ok(retry_on_intr(|| rustix::io::write(&self.0, bytes)).map(drop)?);
        }
        send_descriptors(&self.0, bytes, descriptors)
    }

    pub fn await_go_ahead(&self) -> Result<()> {
        ensure!(matches!(self.receive()?, Some((Request::Proceed, _))), "the launcher has given up");
        Ok(())
    }

    /// `None` once the other side has closed its end.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let Some((bytes, descriptors)) = self.receive_bytes()? else { return Ok(None) };
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }

    pub fn receive_bytes(&self) -> Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let (mut buffer, mut control) = (vec![0; MAX_MESSAGE], RecvAncillaryBuffer::new(&mut space));
        let length = loop {
            let receive =
                || recvmsg(&self.0, &mut [IoSliceMut::new(&mut buffer)], &mut control, RecvFlags::CMSG_CLOEXEC);
            match retry_on_intr(receive) {
                // The other side left a message unread. What it sent is still to be had.
                Err(rustix::io::Errno::CONNRESET) => {}
                other => break other?.bytes,
            }
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        buffer.truncate(length);
        Ok(if length == 0 { None } else { Some((buffer, descriptors)) })
    }

    pub fn peer_is_gone(&self) -> Result<bool> {
        let mut watched = [PollFd::new(&self.0, PollFlags::empty())];
        Ok(poll(&mut watched, Some(&Timespec::default()))? > 0)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Puts `content` into a file in memory, whose descriptor fits any message.
pub fn pack(content: &impl Serialize) -> Result<OwnedFd> {
    let mut file = File::from(memfd_create("message", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(content)?)?;
    file.rewind()?;
    Ok(file.into())
}

pub fn unpack<T: DeserializeOwned>(packed: OwnedFd) -> Result<T> {
    let mut bytes = Vec::new();
    File::from(packed).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Sends `bytes` over a Unix socket, with `descriptors` attached.
pub fn send_descriptors(socket: impl AsFd, bytes: &[u8], descriptors: &[OwnedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let borrowed: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut control = SendAncillaryBuffer::new(&mut space);
    ensure!(control.push(SendAncillaryMessage::ScmRights(&borrowed)), "too many sockets");
    match sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
        Err(rustix::io::Errno::TOOMANYREFS) => bail!(
            "another process of this user has more descriptors in transit on its Unix sockets than the kernel allows\n  \
             `grep -s 'scm_fds: [1-9]' /proc/*/fdinfo/*` shows which; end it, or raise `ulimit -n`"
        ),
        other => Ok(other.map(drop)?),
    }
}
