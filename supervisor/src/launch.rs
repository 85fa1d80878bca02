//! A sandboxed server, from its plan to its exit status.

use std::fs::File;

use anyhow::{Context, Result};
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, Exposure, Identity, Sandbox};
use bulkhead_shim::{Bundle, Container, FORWARDED_SIGNALS, LaunchOptions};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::audit::{Event, Log};
use crate::stderr::Relay;
use crate::supervise::Supervisor;
use crate::watch::Watcher;
use crate::{Client, limits, run_record, state};

pub fn run(
    name: &ServerName,
    identity: &Identity,
    mut sandbox: Sandbox,
    dirs: &Dirs,
    audit: &Log,
    client: Client,
) -> Result<u8> {
    // From here on a signal waits for the server, so that it does not leave a cgroup behind.
    let forwarded: SigSet = FORWARDED_SIGNALS.into_iter().collect();
    forwarded.thread_block()?;
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC)?;

    state::prepare_sandbox(&sandbox, dirs)?;
    let accommodation = limits::accommodate(&mut sandbox, name, &audit.run, dirs)?;
    let cgroup = accommodation.cgroup.as_ref();
    let memory_alarm = cgroup.map(|cgroup| cgroup.memory_alarm()).transpose()?.flatten();
    let watcher = Watcher::start(std::mem::take(&mut sandbox.watch))?;
    audit.record(Event::Start {
        identity,
        read: sandbox.paths(Exposure::Read).collect(),
        write: sandbox.paths(Exposure::Write).collect(),
        env: &sandbox.passed_variables,
        limits: cgroup.map(|_| sandbox.limits.into()),
    })?;

    let (from_server, to_relay) = pipe_with(PipeFlags::CLOEXEC)?;
    let Sandbox { spec, limits, warnings, .. } = sandbox;
    let launched = Container::launch(
        &Bundle { directory: dirs.staging(), spec },
        LaunchOptions { cgroup, stderr: Some(to_relay) },
    );
    let container =
        launched.inspect_err(|error| drop(audit.record(Event::Exit { status: crate::exit_status_for(error) })))?;
    release_streams().context("cannot let go of stdin and stdout")?;
    let relay = Relay::start(name, from_server.into(), &warnings)?;
    run_record::sweep(dirs);

    let supervisor = Supervisor { name, container: &container, cgroup, limits, audit, relay: &relay };
    let status = supervisor.run_to_end(signals, client, memory_alarm, watcher);
    // The relay finishes only once nothing is left to write to it.
    drop(container);
    relay.finish();
    status
}

/// The client must see the end of stdout when the server closes it, and the other way round.
fn release_streams() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}
