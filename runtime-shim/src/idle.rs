//! What a process gives up when it has nothing to do. A launch runs megabytes of code that waiting never needs again.

use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::sys;

/// After this long without work, a process counts as idle.
pub const DELAY: Duration = Duration::from_millis(300);

/// Frees the heap's unused pages, and unmaps the program's own. Those stay in the kernel's cache for as long as it has room,
/// and come back when they are used.
pub fn release_pages() {
    sys::trim_heap();
    sys::unmap_program();
}

/// Waits for one of `sources` for as long as it takes, and releases the pages if that is long.
pub fn wait(sources: &mut [PollFd]) -> rustix::io::Result<()> {
    let delay = Timespec::try_from(DELAY).or(Err(Errno::INVAL))?;
    if retry_on_intr(|| poll(sources, Some(&delay)))? == 0 {
        release_pages();
        retry_on_intr(|| poll(sources, None))?;
    }
    Ok(())
}
