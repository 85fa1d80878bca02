//! A copy of this process that does what this one should not be able to, and a channel for typed requests to it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::handshake::{self, pack, unpack};
use crate::process::Handle;
use crate::sys::{self, SingleThreaded};

/// Carries messages of any size, each with any descriptors.
pub struct Channel(handshake::Channel);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = handshake::Channel::pair()?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, mut descriptors: Vec<OwnedFd>) -> Result<()> {
        descriptors.push(pack(message)?);
        self.0.send(&(), &descriptors)
    }

    /// `None` once the other side has closed its end.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let Some(((), mut descriptors)) = self.0.receive()? else { return Ok(None) };
        let message = unpack(descriptors.pop().context("a message has lost its content")?)?;
        Ok(Some((message, descriptors)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// For an end of a pair that another program has passed on.
impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(handshake::Channel(socket))
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.0
    }
}

/// Runs `serve` in a copy of this process, which must have no other thread. The copy exits with what `serve` returns.
pub fn start(serve: impl FnOnce(Channel) -> u8) -> Result<(Handle, Channel)> {
    // An ignored SIGCHLD is inherited, and would discard the exit status of what the helper starts.
    sys::restore_default_action(Signal::SIGCHLD)?;
    let (ours, theirs) = Channel::pair()?;
    let our_end = ours.as_fd().as_raw_fd().cast_unsigned();
    // With that end open in the copy too, it would never notice that this process has gone.
    let helper = move || if sys::close_range(our_end, our_end).is_ok() { serve(theirs) } else { u8::MAX };
    // The copy would keep each unused page that this process goes on to use.
    sys::trim_heap();
    let pid = sys::fork(SingleThreaded::check()?, helper).context("cannot start a helper process")?;
    Ok((Handle::open(pid)?, ours))
}

/// As [`start`], but the copy keeps only its standard streams and its channel. So `serve` must use no other descriptor
/// that is open now, and own none.
pub fn start_bare(serve: impl FnOnce(Channel) -> u8) -> Result<(Handle, Channel)> {
    start(|channel| {
        let own = channel.as_fd().as_raw_fd().cast_unsigned();
        let closed = sys::close_range(3, own - 1).and_then(|()| sys::close_range(own + 1, u32::MAX));
        if closed.is_ok() { serve(channel) } else { u8::MAX }
    })
}
