//! Makes the child, in its namespaces and its cgroup.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, setns};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::diagnosis::{Step, explain};
use crate::handshake::{Channel, Report};
use crate::limits::Limits;
use crate::namespaces::{KINDS, Namespaces};
use crate::process::Handle;
use crate::sys::{self, SingleThreaded};

/// `flags` are the namespaces to make at once. `child` is told how the first part of its limits went.
pub fn spawn(
    namespaces: &Namespaces,
    flags: CloneFlags,
    limits: &Limits,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(Result<()>) -> u8,
) -> Result<Handle> {
    let alone = SingleThreaded::check().map_err(|error| explain(Step::Namespaces, error))?;
    let needs_intermediate =
        !namespaces.joined.is_empty() || flags.contains(CloneFlags::CLONE_NEWUSER) && !limits.is_empty();
    if !needs_intermediate {
        let (pid, pidfd) = sys::spawn(alone, flags, cgroup, || child(limits.make_room()))
            .map_err(|error| explain(Step::Namespaces, error))?;
        return Ok(Handle::new(pid, pidfd));
    }

    // A process cannot join a pid namespace, only its children can. So an intermediate process goes first, makes the
    // child as its own sibling, and ends.
    let (ours, theirs) = Channel::pair()?;
    let intermediate = move || {
        let made = limits.make_room().and_then(|()| join(namespaces, flags)).and_then(|()| {
            sys::spawn(alone, flags | CloneFlags::CLONE_PARENT, None, || child(Ok(())))
                .map_err(|error| explain(Step::Namespaces, error))
        });
        theirs.send(&made.map_or_else(Report::from, |(pid, _)| Report::Made { pid }), &[]).is_err().into()
    };
    let (pid, pidfd) =
        sys::spawn(alone, CloneFlags::empty(), cgroup, intermediate).context("cannot start a process")?;
    let intermediate_failed = Handle::new(pid, pidfd).reap()? != 0;
    match if intermediate_failed { None } else { ours.receive()? } {
        // It is our child and has not been reaped, so the pid is still its own.
        Some((Report::Made { pid }, _)) => Ok(Handle::open(pid)?),
        Some((Report::SetupFailed(message), _)) => bail!(message),
        _ => bail!("the process was killed while it started\n  if the container has a memory limit, raise it"),
    }
}

fn join(namespaces: &Namespaces, to_be_made: CloneFlags) -> Result<()> {
    sys::erase_environment();
    sys::erase_arguments();
    // The child appears among the container's processes while it still holds the host's descriptors. In a new user
    // namespace it has to stay dumpable a moment longer, for its id maps.
    if !to_be_made.contains(CloneFlags::CLONE_NEWUSER) {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    // Some may belong to the host's user namespace and others to the joined one, so each gets a try on either side.
    let (user, mut others): (Vec<_>, Vec<_>) =
        namespaces.joined.iter().partition(|(kind, _)| *kind == CloneFlags::CLONE_NEWUSER);
    others.retain(|(kind, namespace)| setns(namespace.as_fd(), *kind).is_err());
    for (kind, namespace) in user.into_iter().chain(others) {
        let name = KINDS.iter().find(|known| known.1 == *kind).map_or("", |known| known.2);
        setns(namespace.as_fd(), *kind).with_context(|| format!("cannot join the {name} namespace"))?;
    }
    Ok(())
}
