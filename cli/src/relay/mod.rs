//! `bulkhead run --mcp`, as three kinds of process.
//!
//! The relay reads what the client and the server send, and is confined. Its helper, a copy from before that, starts
//! supervisors, judges refusals, stores answers and writes the logs, and checks each request for that. A supervisor is a
//! plain `run`.

pub mod call_log;
pub mod control;
pub mod manifests;
pub mod outline;
pub mod pins;
pub mod preinstalled;

mod confinement;
mod helper;
mod host;
mod last_words;
mod orders;
mod page_pipe;
mod pump;

use std::time::Instant;

use anyhow::Result;
use bulkhead_profiles::{Dirs, Request};
use bulkhead_relay::{Session, Terms};
use bulkhead_shim::FORWARDED_SIGNALS;
use bulkhead_shim::helper::Channel;
use bulkhead_supervisor::Client;
use bulkhead_supervisor::link::News;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::control::ControlSocket;
use self::host::Machine;
use self::outline::Outline;
use self::pump::Pump;

/// Serves the client until it ends, and returns the exit status. The process must have no other thread.
pub fn run(request: Request, outline: Outline, dirs: &Dirs, client: Client) -> Result<u8> {
    let Outline { grantee, is_sandboxed, is_lazy, idle_stop, may_ask, caveats, tools, manifest } = outline;
    let starts_at_once = manifest.as_ref().is_none_or(|manifest| !manifest.exists());
    let terms = Terms {
        name: grantee.name.to_string(),
        is_lazy,
        idle_stop,
        may_ask,
        caveats,
        tools,
        secret: manifests::random_text()?,
        own_prefix: format!("bulkhead-{}-", manifests::random_text()?),
    };

    let forwarded: SigSet = FORWARDED_SIGNALS.into_iter().collect();
    forwarded.thread_block()?;
    bulkhead_shim::confinement::hide_memory()?;
    let (news, socket) = (News::new()?, control::new_path(dirs));
    // It is inherited, since a server could keep a descriptor from being sent later.
    let (to_call_log, from_relay) = Channel::pair()?;
    let (process, channel) = bulkhead_shim::helper::start(|channel| {
        let status = helper::serve(&channel, from_relay, request, &grantee, news.clone(), dirs);
        let _ = std::fs::remove_file(&socket);
        status
    })?;
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC)?;
    let machine = Machine::new(process, channel, to_call_log, news, manifest, grantee.name.clone());
    let control = ControlSocket::open(&socket, grantee, is_sandboxed, dirs)?;
    confinement::confine(&control.grantee, dirs)?;
    Pump::new(Session::new(machine, terms, starts_at_once, Instant::now()), signals, client, control)?.run()
}
