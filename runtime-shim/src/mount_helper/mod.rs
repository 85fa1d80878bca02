//! A process that can change the mounts of a running container, on its launcher's request.
//!
//! The kernel drops a mount when the file that it covers is replaced from outside. Mounting again takes a process with
//! one thread that has joined the container's user and mount namespaces, and the launcher can be neither. The helper
//! is in none of the container's other namespaces, so nothing inside can see it. No request can show the container a
//! file that it could not see, or let it write one that it could not write.

mod covers;
mod processes;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use nix::sched::{CloneFlags, setns};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use self::covers::Covers;
use self::processes::Stopped;
use crate::helper::Channel;
use crate::process::Handle;
use crate::sys::{self, SingleThreaded};
use crate::{Container, mountinfo};

/// What can be mounted over a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cover {
    /// An empty file or folder.
    Mask,
    /// The same file, folder or link, read-only.
    ReadOnly,
    /// The same folder, so that it cannot be renamed.
    Pin,
    /// A read-only tree that is made from this list, in which the empty path is its root and a folder comes before its
    /// content. It goes over a mask, so that the mask shows when it is removed.
    StandIn(Vec<(OsString, StandIn)>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StandIn {
    Folder {
        mode: u32,
    },
    File {
        #[serde(with = "as_base64")]
        content: Vec<u8>,
        mode: u32,
    },
    Link(OsString),
}

/// How a process has a path open, past the mount that covers it now.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Hold {
    Reading,
    /// Or there is no telling, since the process keeps others from looking.
    Writing,
}

/// A list of numbers would take ten times as long.
mod as_base64 {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Paths travel as `OsString`, since a `PathBuf` can be sent only if it is UTF-8.
#[derive(Serialize, Deserialize)]
enum Request {
    Stop,
    Resume,
    Mounts,
    Cover(Vec<(OsString, Cover)>),
    RemoveStandIns(Vec<OsString>),
    Holds(Vec<OsString>),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Done,
    Mounts(Vec<(u64, OsString)>),
    Holds(Vec<Option<Hold>>),
}

/// The helper ends when this is dropped, or the launcher dies. Every path is one in the container.
pub struct MountHelper {
    process: Handle,
    channel: Channel,
}

impl MountHelper {
    /// The calling process must have no other thread.
    pub fn start() -> Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        let helper = || serve(&theirs).is_err().into();
        let (pid, pidfd) = sys::spawn(SingleThreaded::check()?, CloneFlags::empty(), None, helper)
            .context("cannot start the process that keeps the masks in place")?;
        Ok(Self { process: Handle::new(pid, pidfd), channel: ours })
    }

    /// Must come before the container's program is started, and before any other request.
    pub fn join(&self, container: &mut Container) -> Result<()> {
        // Its first process is not dumpable, so only that process can open these.
        let namespaces = container.open_inside(&["/proc/self/ns/user", "/proc/self/ns/mnt"].map(Path::new))?;
        self.channel.send(&(), namespaces)
    }

    /// Stops every process in the container but the first, and returns once none of them runs.
    pub fn stop(&self) -> Result<()> {
        self.ask(&Request::Stop).map(drop)
    }

    pub fn resume(&self) -> Result<()> {
        self.ask(&Request::Resume).map(drop)
    }

    /// Each mount's id, and where it is now.
    pub fn mounts(&self) -> Result<Vec<(u64, PathBuf)>> {
        let Reply::Mounts(mounts) = self.ask(&Request::Mounts)? else { bail!(OUT_OF_TURN) };
        Ok(mounts.into_iter().map(|(id, path)| (id, path.into())).collect())
    }

    /// In order. A path that has gone or has been replaced meanwhile may be passed over, so check [`Self::mounts`].
    pub fn cover(&self, covers: Vec<(PathBuf, Cover)>) -> Result<()> {
        self.ask(&Request::Cover(covers.into_iter().map(|(path, cover)| (path.into(), cover)).collect())).map(drop)
    }

    /// It removes only stand-ins that it has mounted itself.
    pub fn remove_stand_ins(&self, paths: Vec<PathBuf>) -> Result<()> {
        self.ask(&Request::RemoveStandIns(convert(paths))).map(drop)
    }

    /// For each path, whether a process has it or something in it open.
    pub fn holds(&self, paths: Vec<PathBuf>) -> Result<Vec<Option<Hold>>> {
        let Reply::Holds(holds) = self.ask(&Request::Holds(convert(paths)))? else { bail!(OUT_OF_TURN) };
        Ok(holds)
    }

    fn ask(&self, request: &Request) -> Result<Reply> {
        Ok(self.channel.ask(request, "the process that keeps the masks in place has ended")?.0)
    }
}

const OUT_OF_TURN: &str = "the process that keeps the masks in place has answered out of turn";

impl Drop for MountHelper {
    fn drop(&mut self) {
        // Otherwise it ends when the channel closes, which comes only after this.
        if self.process.signal(libc::SIGKILL).is_ok() {
            let _ = self.process.reap();
        }
    }
}

fn convert<A: Into<B>, B>(paths: Vec<A>) -> Vec<B> {
    paths.into_iter().map(Into::into).collect()
}

fn serve(launcher: &Channel) -> Result<()> {
    let mut entered = enter(launcher).map(Covers::new);
    let mut stopped = Stopped::default();
    launcher.obey_all(|request, _| {
        let covers = entered.as_mut().map_err(|error| anyhow!("{error:#}"))?;
        match request {
            Request::Stop => stopped.stop_all().map(|()| Reply::Done),
            Request::Resume => stopped.resume().map(|()| Reply::Done),
            Request::Mounts => mounts().map(Reply::Mounts),
            Request::Cover(wanted) => {
                covers.put(wanted.into_iter().map(|(path, cover)| (path.into(), cover)).collect()).map(|()| Reply::Done)
            }
            Request::RemoveStandIns(paths) => covers.remove_stand_ins(&convert(paths)).map(|()| Reply::Done),
            Request::Holds(paths) => processes::holds(&convert(paths)).map(Reply::Holds),
        }
    })
}

/// Lets go of all that is the launcher's, and joins the container. From then on `/` and `/proc` are the container's.
fn enter(launcher: &Channel) -> Result<OwnedFd> {
    sys::erase_environment();
    sys::erase_arguments();
    launcher.close_other_descriptors(0)?;
    let ((), namespaces) = launcher.receive()?.context("the launcher has given up")?;
    let [user, mount] = <[OwnedFd; 2]>::try_from(namespaces).ok().context("the launcher has sent no namespaces")?;
    setns(user, CloneFlags::CLONE_NEWUSER).context("cannot join the sandbox's user namespace")?;
    setns(&mount, CloneFlags::CLONE_NEWNS).context("cannot join the sandbox's mount namespace")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(mount)
}

fn mounts() -> Result<Vec<(u64, OsString)>> {
    let table = std::fs::read("/proc/1/mountinfo").context("cannot read the sandbox's mount table")?;
    Ok(mountinfo::ids(&table).into_iter().map(|(id, path)| (id, path.into())).collect())
}
