//! Puts a socket of the gate's in the place of each granted one. A mount of the real one would lead nowhere once its
//! service has restarted.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_egress::UnixConnector;
use bulkhead_profiles::{Dirs, Sandbox};
use oci_spec::runtime::Spec;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use tempfile::TempDir;

use crate::orders::{Helper, Order};
use crate::running::by_short_path;

#[derive(Default)]
pub struct UnixSockets {
    /// Each with the path of the real one.
    listeners: Vec<(UnixListener, PathBuf)>,
    /// Their names are needed only until they are mounted.
    _folder: Option<TempDir>,
}

impl UnixSockets {
    pub fn put_into(spec: &mut Spec, sandbox: &Sandbox, dirs: &Dirs) -> Result<Self> {
        if sandbox.forwarded_sockets.is_empty() {
            return Ok(Self::default());
        }
        let folder = tempfile::Builder::new().prefix("sockets-").tempdir_in(&dirs.state)?;
        let mut listeners = Vec::new();
        for mount in spec.mounts_mut().iter_mut().flatten() {
            let Some(real) = mount.source().clone().filter(|it| sandbox.forwarded_sockets.contains(it)) else {
                continue;
            };
            let own = folder.path().join(listeners.len().to_string());
            let listener = by_short_path(&own, |path| UnixListener::bind(path));
            listeners.push((listener.with_context(|| format!("cannot listen at {}", own.display()))?, real));
            mount.set_source(Some(own));
        }
        Ok(Self { listeners, _folder: Some(folder) })
    }

    /// For once they are mounted.
    pub fn lead_through(self, helper: &Helper) -> Vec<(UnixListener, UnixConnector)> {
        let with_connector = |(listener, real): (UnixListener, PathBuf)| {
            let helper = helper.clone();
            let connector: UnixConnector = Box::new(move || {
                let ((), mut descriptors) = helper.ask_for_descriptors(&Order::Connect(real.clone()))?;
                Ok(descriptors.pop().context("the helper has sent no socket")?.into())
            });
            (listener, connector)
        };
        self.listeners.into_iter().map(with_connector).collect()
    }
}

/// It never waits. The path had no link when it was granted, and none is followed, since another server could have put one
/// there since.
pub fn connect_to_service(path: &Path) -> std::io::Result<OwnedFd> {
    let found = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", found.as_raw_fd()))?)?;
    Ok(socket)
}
