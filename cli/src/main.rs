//! `bulkhead`: runs each MCP server in a sandbox of its own.
#![forbid(unsafe_code)]

mod commands;
mod server_flags;

use std::process::ExitCode;

use bulkhead_supervisor::{OWN_FAILURE, exit_status_for, stderr};
use clap::Parser;

/// Runs each MCP server in a sandbox of its own.
#[derive(Parser)]
#[command(name = "bulkhead", version)]
enum Command {
    /// Run a server in a sandbox
    Run(commands::run::Args),
    /// Show what a server would get, and start nothing
    Explain(commands::explain::Args),
    /// Write a server's sandbox as an OCI bundle
    Bundle(commands::bundle::Args),
    /// Free a policy entry for the next command that uses its name
    Rebind(commands::rebind::Args),
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { OWN_FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match command {
        Command::Run(args) => commands::run::execute(args),
        Command::Explain(args) => commands::explain::execute(args).map(|()| 0),
        Command::Bundle(args) => commands::bundle::execute(args).map(|()| 0),
        Command::Rebind(args) => commands::rebind::execute(&args).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        stderr::say(&format!("{error:#}"));
        exit_status_for(&error)
    }))
}
