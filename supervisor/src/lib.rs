//! One server's life: executes a plan, runs its gate, relays the server's stderr, and keeps state and the audit log.
#![forbid(unsafe_code)]

pub mod audit;
pub mod bindings;
pub mod homes;
pub mod install;
pub mod limits;
pub mod link;
pub mod poll;
pub mod running;
pub mod stderr;

mod client;
mod confinement;
mod deprecated;
mod evidence;
mod exit;
mod gate;
mod helper;
mod launch;
mod masks;
mod memory;
mod observer;
mod orders;
mod progress;
mod reload;
mod secrets;
mod space;
mod state;
mod step_channel;
mod step_report;
mod supervise;
mod suspect;
mod unsandboxed;

use anyhow::{Result, bail, ensure};
use bulkhead_profiles::{Confinement, Dirs, Plan};

pub use self::client::{Caller, Client};
pub use self::reload::Replanner;
pub use self::state::{create_private, mountable_program, prepare, prepare_sandbox, remember_policy};

#[derive(PartialEq)]
pub enum Mode {
    Serve,
    /// The same, and what the server lacks goes to the audit log.
    Learn,
    /// This command takes the server's place.
    Shell(Vec<String>),
}

/// Runs the plan's server to its end, and returns its exit status. The process must have no other thread.
pub fn run(plan: &Plan, dirs: &Dirs, client: Client, run_id: Option<String>, mode: Mode) -> Result<u8> {
    run_as(plan, dirs, client.into(), run_id, &mode, false)
}

/// As [`run`], but the process confines itself for good before the server starts. So it can do little more than exit after this.
pub fn run_confined(plan: &Plan, dirs: &Dirs, caller: Caller, run_id: Option<String>, mode: Mode) -> Result<u8> {
    run_as(plan, dirs, caller, run_id, &mode, true)
}

fn run_as(
    plan: &Plan,
    dirs: &Dirs,
    caller: Caller,
    run_id: Option<String>,
    mode: &Mode,
    is_confined: bool,
) -> Result<u8> {
    ensure!(plan.install_request().is_none(), "its package was removed as soon as it was installed\n  start it again");
    bindings::claim(plan, dirs).inspect_err(|_| audit::record_failed_start(dirs, &plan.name, audit::Step::Plan))?;
    let audit = audit::Log::new(dirs, &plan.name, run_id)?;
    match &plan.confinement {
        Confinement::Sandbox(sandbox) => launch::run(plan, sandbox, dirs, &audit, caller, mode, is_confined),
        Confinement::None { .. } if *mode != Mode::Serve => {
            bail!("{} says `sandbox = false`, so it sees all that you do\n  remove that line", plan.name.table())
        }
        Confinement::None { command, set, carried } => Err(unsandboxed::exec(plan, command, set, carried, &audit)),
    }
}

/// 126 and 127 as in a shell, and 125 for a failure of Bulkhead's own.
pub fn exit_status_for(error: &anyhow::Error) -> u8 {
    error.downcast_ref().map_or(OWN_FAILURE, bulkhead_shim::program::CannotRun::exit_status)
}

pub const OWN_FAILURE: u8 = 125;
