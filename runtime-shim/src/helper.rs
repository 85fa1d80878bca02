//! A copy of this process that does what this one should not be able to, and a channel for typed requests to it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::handshake::{self, MAX_MESSAGE};
use crate::idle;
use crate::process::Handle;
use crate::sys::{self, SingleThreaded};

/// Carries messages of any size, each with any descriptors.
///
/// A long message goes in parts, and not as a descriptor: the kernel limits those in transit for each user, so a container
/// could make such a message fail.
pub struct Channel(handshake::Channel);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = handshake::Channel::pair()?;
        Ok((Self(one), Self(other)))
    }

    /// It waits for the other side if the message is larger than the socket's buffer.
    pub fn send(&self, message: &impl Serialize, mut descriptors: Vec<OwnedFd>) -> Result<()> {
        let mut bytes = serde_json::to_vec(message)?;
        // The last part is known by being short.
        if bytes.len().is_multiple_of(MAX_MESSAGE) {
            bytes.push(b' ');
        }
        for part in bytes.chunks(MAX_MESSAGE) {
            self.0.send_bytes(part, &std::mem::take(&mut descriptors))?;
        }
        Ok(())
    }

    /// `None` once the other side has closed its end.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let Some((mut bytes, descriptors)) = self.0.receive_bytes()? else { return Ok(None) };
        while bytes.len().is_multiple_of(MAX_MESSAGE) {
            let (part, _) = self.0.receive_bytes()?.context("a message has been cut short")?;
            bytes.extend(part);
        }
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }

    /// Sends an order to [`Self::obey_all`], and returns its answer. `if_gone` is the error if nobody answers.
    pub fn ask<T: DeserializeOwned>(&self, order: &impl Serialize, if_gone: &'static str) -> Result<(T, Vec<OwnedFd>)> {
        self.send(order, Vec::new()).context(if_gone)?;
        let (answer, descriptors) = self.receive::<Result<T, String>>()?.context(if_gone)?;
        Ok((answer.map_err(|why| anyhow!(why))?, descriptors))
    }

    /// Answers each order until the other side closes its end. `obey` adds the descriptors that go with its answer.
    pub fn obey_all<O: DeserializeOwned, A: Serialize>(
        &self,
        mut obey: impl FnMut(O, &mut Vec<OwnedFd>) -> Result<A>,
    ) -> Result<()> {
        loop {
            idle::wait(&mut [PollFd::new(self, PollFlags::IN)])?;
            let Some((order, _)) = self.receive()? else { return Ok(()) };
            let mut descriptors = Vec::new();
            let answer = obey(order, &mut descriptors).map_err(|error| format!("{error:#}"));
            if let Err(error) = self.send(&answer, descriptors) {
                // The kernel may refuse the descriptors, and then nothing has been sent.
                self.send(&Err::<(), _>(format!("{error:#}")), Vec::new())?;
            }
        }
    }

    /// For a copy of a process, which drops none of the descriptors' owners.
    pub(crate) fn close_other_descriptors(&self, first: u32) -> std::io::Result<()> {
        let own = self.as_fd().as_raw_fd().cast_unsigned();
        sys::close_range(first, own - 1)?;
        sys::close_range(own + 1, u32::MAX)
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
    start(|channel| if channel.close_other_descriptors(3).is_ok() { serve(channel) } else { u8::MAX })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_length_arrives_whole_with_its_descriptor() {
        let (ours, theirs) = Channel::pair().unwrap();
        // Two bytes of each are its quotes.
        let lengths = [0, MAX_MESSAGE - 3, MAX_MESSAGE - 2, MAX_MESSAGE - 1, 2 * MAX_MESSAGE - 2, 1 << 20];
        let helper = std::thread::spawn(move || {
            theirs.obey_all(|text: String, descriptors| {
                descriptors.push(std::fs::File::open("/dev/null")?.into());
                Ok(text)
            })
        });
        for length in lengths {
            let text = "x".repeat(length);
            let (answer, descriptors) = ours.ask::<String>(&text, "gone").unwrap();
            assert_eq!((answer, descriptors.len()), (text, 1));
        }
        drop(ours);
        helper.join().unwrap().unwrap();
    }
}
