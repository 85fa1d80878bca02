//! Joins each connection to a Unix socket in the sandbox to the socket that is at the caller's path by then.

use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use tokio::net::{UnixListener, UnixStream};

use super::{State, bounds};
use crate::{Cause, Refusal};

pub async fn serve(state: Rc<State>, listener: UnixListener, real: PathBuf) {
    let real: Rc<Path> = real.into();
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(bounds::PAUSE).await;
            continue;
        };
        let (state, real, taken) = (state.clone(), real.clone(), state.connections.take());
        let refuse = move |cause| state.refuse(Refusal { host: None, port: None, cause });
        let slot = match taken {
            Ok(slot) => slot,
            Err(cause) => {
                refuse(cause);
                continue;
            }
        };
        tokio::task::spawn_local(async move {
            match connect(&real).await {
                Ok(mut service) => drop(tokio::io::copy_bidirectional(&mut client, &mut service).await),
                Err(error) => refuse(Cause::Unreachable(format!("{}: {error}", real.display()))),
            }
            drop(slot);
        });
    }
}

/// The path had no link when it was granted. None is followed, since another server could have put one there since.
async fn connect(path: &Path) -> io::Result<UnixStream> {
    let found = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    UnixStream::connect(format!("/proc/self/fd/{}", found.as_raw_fd())).await
}
