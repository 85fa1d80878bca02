//! `start`, `kill`, `delete`, `pause` and `resume`.

use anyhow::{Context, Result};
use bulkhead_shim::Stage;
use bulkhead_shim::record::{Record, Status};
use nix::sys::signal::Signal;

use crate::globals::Globals;

#[derive(clap::Args)]
pub struct KillArgs {
    /// Send it to every process
    #[arg(short, long)]
    all: bool,
    id: String,
    /// A name or a number
    #[arg(default_value = "TERM")]
    signal: String,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Kill it first if it still runs. One that does not exist is then no error
    #[arg(short, long)]
    force: bool,
    id: String,
}

pub fn start(id: &str, globals: &Globals) -> Result<()> {
    let record = globals.find(id)?;
    let (spec, process) = (record.spec()?, record.start()?);
    globals.debug(&format!("started {id}"));
    record.run_hooks(&spec, Stage::Poststart, process.pid, |error| globals.warn(error))
}

pub fn kill(KillArgs { all, id, signal }: KillArgs, globals: &Globals) -> Result<()> {
    let by_name = format!("SIG{}", signal.to_uppercase().trim_start_matches("SIG")).parse::<Signal>();
    let number = signal.parse().ok().or(by_name.ok().map(|signal| signal as i32));
    let record = globals.find(&id)?;
    record.kill(number.with_context(|| format!("unknown signal {signal:?}"))?, all)
}

pub fn delete(DeleteArgs { force, id }: DeleteArgs, globals: &Globals) -> Result<()> {
    // An empty record, from a launcher that was killed, would otherwise keep the id for ever.
    for root in globals.roots() {
        Record::sweep(&root, |_| {});
    }
    let record = if force { globals.look_for(&id)? } else { Some(globals.find(&id)?) };
    if let Some(record) = record {
        record.delete(force, |error| globals.warn(error))?;
    }
    globals.debug(&format!("deleted {id}"));
    Ok(())
}

pub fn pause(id: &str, globals: &Globals) -> Result<()> {
    let record = globals.find(id)?;
    record.process_if(&[Status::Created, Status::Running]).context("cannot pause")?;
    record.own_cgroup()?.freeze()
}

pub fn resume(id: &str, globals: &Globals) -> Result<()> {
    let record = globals.find(id)?;
    record.process_if(&[Status::Paused]).context("container not paused")?;
    record.own_cgroup()?.thaw()
}
