//! Puts a socket of the gate's in the place of each granted one. A mount of the real one would lead nowhere once its
//! service has restarted.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bulkhead_profiles::{Dirs, Sandbox};
use oci_spec::runtime::Spec;
use tempfile::TempDir;

use crate::running::by_short_path;

#[derive(Default)]
pub struct UnixSockets {
    /// Each with the path of the real one.
    pub(super) listeners: Vec<(UnixListener, PathBuf)>,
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
}
