//! `bulkhead-hook`: a wrapper around the OCI runtime, the hook that it adds to each container, and their installer.
//!
//! It runs as root on the host, and trusts nothing that the image or the container's creator chose.
#![forbid(unsafe_code)]

#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod agent_files;
mod apparmor;
mod check;
mod cpuset;
mod edits;
mod files;
mod install;
mod json;
mod mounts;
mod owner;
mod pod;
mod policy;
mod prestart;
mod published;
mod record;
mod rotate;
mod runtime_args;
mod seccomp;
mod secrets;
mod serve;
mod stats;
mod store;
mod subtree;
mod wrapper;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bulkhead_settings::input;
use clap::Parser;

use self::store::Store;

/// Hardens an agent's container. Register it with `install`, then use `docker run --runtime bulkhead`.
///
/// Any other command line is taken for runc's: the container's config is edited, and the real runtime takes over.
#[derive(Parser)]
#[command(name = "bulkhead-hook", version)]
enum Command {
    /// Register the runtime `bulkhead` with Docker or with a Kubernetes node's engine, and load the AppArmor profile
    Install(install::Args),
    /// Undo `install`
    Uninstall(install::Args),
    /// Check the host policy and the operator's files for agents, and that the programs which they need are there
    Check(check::Args),
    /// Give a moved secret of a running container the value that comes on stdin
    Rotate(rotate::Args),
    /// Serve this machine's metrics for Prometheus, and print its containers' audit events as JSON
    Serve(serve::Args),
    /// Show what the servers of every container use, as the kernel counts it
    Stats(bulkhead_stats::Args),
    #[command(hide = true)]
    Prestart { record: PathBuf },
    #[command(hide = true)]
    Poststop { record: PathBuf },
}

pub fn main() -> ExitCode {
    let args: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let own_words = [
        "install",
        "uninstall",
        "check",
        "rotate",
        "serve",
        "stats",
        "prestart",
        "poststop",
        "help",
        "-h",
        "--help",
        "-V",
        "--version",
    ];
    let outcome = match args.first() {
        Some(first) if !own_words.contains(&first.as_str()) => Err(wrapper::hand_over(&args)),
        _ => match Command::parse() {
            Command::Install(args) => install::install(&args),
            Command::Uninstall(args) => install::uninstall(&args),
            Command::Check(args) => check::check(&args),
            Command::Rotate(args) => rotate::rotate(&args),
            Command::Serve(args) => serve::serve(&args),
            Command::Stats(args) => bulkhead_stats::show(&args, stats::gather),
            Command::Prestart { record } => read_state().and_then(|state| prestart::run(&Store::at(record), &state)),
            Command::Poststop { record } => {
                let state = read_state();
                Store::at(record).remove().and(state.map(drop))
            }
        },
    };
    outcome.map_or_else(
        |error| {
            eprintln!("bulkhead-hook: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A hook reads this before anything else: crun dies of SIGPIPE if a hook has ended before the state is written to it.
fn read_state() -> Result<String> {
    input::text(std::io::stdin(), input::LARGE).context("cannot read the container's state from stdin")
}
