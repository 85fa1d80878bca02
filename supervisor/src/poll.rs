//! Waits for the first of several descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use bulkhead_shim::idle;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// Each source is an event, and the descriptor that becomes readable when it happens. One without a descriptor is left
/// out. Returns the events that have happened, which are none after a timeout.
pub fn wait_for<E: Copy>(sources: &[(E, Option<BorrowedFd>)], timeout: Option<Duration>) -> Result<Vec<E>> {
    let (events, mut polled): (Vec<E>, Vec<PollFd>) =
        sources.iter().filter_map(|(event, fd)| Some((*event, PollFd::new(fd.as_ref()?, PollFlags::IN)))).unzip();
    if let Some(timeout) = timeout {
        let timeout = Timespec::try_from(timeout)?;
        retry_on_intr(|| poll(&mut polled, Some(&timeout)))?;
    } else {
        idle::wait(&mut polled)?;
    }
    Ok(events.into_iter().zip(polled).filter(|(_, fd)| !fd.revents().is_empty()).map(|(event, _)| event).collect())
}
