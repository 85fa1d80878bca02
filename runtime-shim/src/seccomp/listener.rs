//! Answers for the calls that a filter marks with `SCMP_ACT_NOTIFY`.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::process::Handle;
use crate::sys::{self, SingleThreaded};

/// BPF's instruction that returns a constant.
const RETURN: u16 = 6;

/// What a listener would cost a process that this one starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Support {
    /// A filter of this process has the only listener that there can be, or forbids one.
    Absent,
    /// Each call waits for the scheduler, as before Linux 6.6.
    Slow,
    Fast,
}

/// Tries it in a copy of this process, which must have no other thread.
pub fn support() -> Result<Support> {
    let try_it = || {
        let allow = libc::sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        let _ = rustix::thread::set_no_new_privs(true);
        match sys::load_seccomp_filter(&[allow], libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
            Ok(Some(listener)) if sys::wake_listener_synchronously(listener.as_fd()).is_ok() => Support::Fast as u8,
            Ok(Some(_)) => Support::Slow as u8,
            _ => Support::Absent as u8,
        }
    };
    sys::restore_default_action(nix::sys::signal::Signal::SIGCHLD)?;
    let status = Handle::open(sys::fork(SingleThreaded::check()?, try_it)?)?.reap()?;
    Ok([Support::Slow, Support::Fast].into_iter().find(|it| *it as u8 == status).unwrap_or(Support::Absent))
}

/// A call that waits for its answer.
pub struct Call {
    /// The calling thread.
    pub pid: u32,
    pub name: Option<&'static str>,
    pub args: [u64; 6],
}

/// Lets each call go on if `decide` says so, and fails it with EPERM if not. Returns once no process has the filter.
///
/// The caller can change what an argument points to after it has been looked at, so the decision must not rest on that.
pub fn serve(listener: &OwnedFd, mut decide: impl FnMut(&Call) -> bool) -> Result<()> {
    // An older kernel is only slower.
    let _ = sys::wake_listener_synchronously(listener.as_fd());
    loop {
        let mut source = [PollFd::new(listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut source, None))?;
        if !source[0].revents().contains(PollFlags::IN) {
            return Ok(());
        }
        // Either fails if a signal has taken the caller away meanwhile.
        let Ok(request) = sys::receive_notification(listener.as_fd()) else { continue };
        let number = usize::try_from(request.data.nr).ok().and_then(syscalls::Sysno::new);
        let goes_on = decide(&Call { pid: request.pid, name: number.map(|call| call.name()), args: request.data.args });
        let _ = sys::answer_notification(listener.as_fd(), request.id, goes_on);
    }
}
