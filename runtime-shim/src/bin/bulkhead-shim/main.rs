//! `bulkhead-shim`: runc's command line, over the runtime that `bulkhead run` uses.
#![forbid(unsafe_code)]

mod attach;
mod commands;
mod globals;
mod own_binary;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::commands::{control, create, events, exec, list, ps, spec, update};
use self::globals::Globals;

/// A small OCI runtime that takes runc's commands and flags
#[derive(Parser)]
#[command(name = "bulkhead-shim", disable_version_flag = true, arg_required_else_help = true)]
struct Arguments {
    #[command(flatten)]
    globals: Globals,
    /// Print the version
    #[arg(short, long)]
    version: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Create a container, which then waits for `start`
    Create(create::Args),
    /// Start a created container's program
    Start { id: String },
    /// Create a container, start it, wait for it and delete it
    Run(create::RunArgs),
    /// Print a container's state
    State { id: String },
    /// Send a signal to a container's first process
    Kill(control::KillArgs),
    /// Remove a container, and all that it holds
    Delete(control::DeleteArgs),
    /// Run another process in a container
    Exec(Box<exec::Args>),
    /// List the containers, and the servers that `bulkhead run` has started
    List(list::Args),
    /// List a container's processes
    Ps(ps::Args),
    /// Print a container's metrics, and its kills for memory
    Events(events::Args),
    /// Change a container's limits
    Update(Box<update::Args>),
    /// Freeze a container's processes
    Pause { id: String },
    /// Let a paused container go on
    Resume { id: String },
    /// Write an example config.json
    Spec(spec::Args),
    /// Print what this runtime supports
    Features,
    #[command(hide = true, alias = "restore")]
    Checkpoint {
        #[arg(allow_hyphen_values = true)]
        _ignored: Vec<String>,
    },
}

fn run(command: Command, globals: &Globals) -> Result<u8> {
    match command {
        Command::Run(args) => return create::run(args, globals),
        Command::Exec(args) => return exec::run(*args, globals),
        Command::Create(args) => create::create(args, globals),
        Command::Start { id } => control::start(&id, globals),
        Command::State { id } => list::state(&id, globals),
        Command::Kill(args) => control::kill(args, globals),
        Command::Delete(args) => control::delete(args, globals),
        Command::List(args) => list::list(args, globals),
        Command::Ps(args) => ps::run(args, globals),
        Command::Events(args) => events::run(args, globals),
        Command::Update(args) => update::run(*args, globals),
        Command::Pause { id } => control::pause(&id, globals),
        Command::Resume { id } => control::resume(&id, globals),
        Command::Spec(args) => spec::run(args),
        Command::Features => commands::print(&format!("{:#}", bulkhead_shim::features::describe())),
        Command::Checkpoint { .. } => anyhow::bail!("this runtime does not support checkpoint and restore\n  use runc"),
    }
    .map(|()| 0)
}

fn main() -> ExitCode {
    let Arguments { globals, version, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return u8::from(error.print().is_err() || error.use_stderr()).into(),
    };
    // runc's, so that a caller can tell its failure from the process's.
    let own_failure = if matches!(command, Some(Command::Exec(_))) { 255 } else { 1 };
    let outcome = match command {
        Some(command) if !version => run(command, &globals),
        None if !version => Err(anyhow::anyhow!("no command is given\n  `bulkhead-shim --help` lists them")),
        _ => {
            let (own, spec) = (env!("CARGO_PKG_VERSION"), bulkhead_shim::OCI_VERSION);
            commands::print(&format!("bulkhead-shim version {own}\nspec: {spec}")).map(|()| 0)
        }
    };
    match outcome {
        Ok(status) => status.into(),
        Err(error) => {
            globals.log_failure(&error);
            own_failure.into()
        }
    }
}
