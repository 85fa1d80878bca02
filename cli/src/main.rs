//! `bulkhead`: runs each MCP server in a sandbox of its own.
#![forbid(unsafe_code)]

mod ahead;
mod approvals;
mod browser;
mod commands;
mod configs;
mod configured;
mod detached_install;
mod key_flags;
mod live;
mod log;
mod log_reader;
mod mcp;
mod output;
mod preview;
mod relay;
mod server_flags;
mod terminal;
mod trial;

use std::path::Path;
use std::process::ExitCode;

use bulkhead_profiles::Dirs;
use bulkhead_supervisor::{Client, OWN_FAILURE, install, stderr};
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use zeroizing_alloc::ZeroAlloc;

/// A sandbox's init is a copy of this process, which by then has read files such as `~/.npmrc`.
#[global_allocator]
static WIPES_WHAT_IS_FREED: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

/// Runs each MCP server in a sandbox of its own.
#[derive(Parser)]
#[command(name = "bulkhead", version)]
struct CommandLine {
    /// Explain on stderr each choice that is made for a server, as BULKHEAD_LOG=debug does
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a server in a sandbox
    Run(commands::run::Args),
    /// Show each server: whether it is protected, whether it runs, and what it waits for
    Status(commands::status::Args),
    /// Give a server a host, a folder or more, even while it runs; alone, go through the open requests
    Allow(commands::allow::Args),
    /// Take back what `allow` or an answer has given, and close its open connections
    Revoke(commands::revoke::Args),
    /// Show how servers have changed their tools' definitions, and accept that
    Review(commands::review::Args),
    /// Start a server as `run` would, list its tools, call one, and sum up what was denied
    Try(commands::trial::Args),
    /// Find out what a server lacks, and propose the policy table for it
    Learn(commands::learn::Args),
    /// Open a shell that sees what a server sees
    Shell(commands::shell::Args),
    /// Show what each running server uses
    Stats(bulkhead_stats::Args),
    /// End a running server
    Stop(commands::stop::Args),
    /// Read or follow the audit log
    Audit(commands::audit::Args),
    /// Read or follow the log of tool calls
    Calls(commands::calls::Args),
    /// Try each wall on this machine, and say what is left exposed
    Doctor(commands::doctor::Args),
    /// Make a client start each of its stdio servers through `bulkhead run`
    Wrap(commands::wrap::Args),
    /// Undo `wrap`
    Unwrap(commands::unwrap::Args),
    /// Start Claude Code with its servers sandboxed, and its token in no environment
    Agent(commands::agent::Args),
    /// Give moved secrets back, as variables, to one process that cannot read a file
    WithSecrets(commands::with_secrets::Args),
    /// Show what a server would get, and start nothing
    Explain(commands::explain::Args),
    /// Write a server's sandbox as an OCI bundle
    Bundle(commands::bundle::Args),
    /// Give a table of the policy to a command, or to the next one that uses its name
    Rebind(commands::rebind::Args),
    /// Install a server's package ahead of its first start
    Install(commands::install::Args),
    /// Copy the installed packages and their manifests to a folder, for an image or a read-only volume
    Export(commands::export::Args),
    /// Show the installed packages and their pins
    List(commands::list::Args),
    /// Move pins to the newest versions that their commands allow
    Update(commands::update::Args),
    /// Check the installed files against their pins, and the pins against OSV's advisories
    Verify(commands::verify::Args),
    /// Remove the versions that updates replaced, and what killed installs left
    Prune(commands::prune::Args),
    /// Show the servers' private homes and their sizes, or remove one
    Homes(commands::homes::Args),
    /// Print the script that completes these commands in a shell
    Completions(commands::completions::Args),
    #[command(name = install::STEP_COMMAND, hide = true)]
    InstallStep,
    /// For `bulkhead-hook check`.
    #[command(hide = true)]
    CheckAgentFiles { folder: std::path::PathBuf },
}

fn parse() -> Result<CommandLine, clap::Error> {
    let mut args = std::env::args_os();
    if args.next().is_some_and(|name| Path::new(&name).ends_with(commands::agent::CLAUDE)) {
        return CommandLine::try_parse_from(
            ["bulkhead", "agent", "--", commands::agent::CLAUDE].map(Into::into).into_iter().chain(args),
        );
    }
    CommandLine::try_parse()
}

fn main() -> ExitCode {
    let line = match parse() {
        Ok(line) => line,
        Err(usage) => {
            let _ = usage.print();
            if usage.kind() == ErrorKind::UnknownArgument
                && usage.to_string().contains("[-- <COMMAND>")
                && !std::env::args_os().any(|arg| arg == "--")
            {
                stderr::say("a server's command goes after --");
            }
            return if usage.use_stderr() { OWN_FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let outcome = log::start(line.verbose).and_then(|()| execute(line.command));
    ExitCode::from(outcome.unwrap_or_else(|error| output::report_failure(&error)))
}

fn execute(command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Run(args) => commands::run::serve(args),
        Command::Status(args) => commands::status::execute(&args).map(|()| 0),
        Command::Allow(args) => commands::allow::execute(&args),
        Command::Revoke(args) => commands::revoke::execute(&args).map(|()| 0),
        Command::Learn(args) => commands::learn::execute(args),
        Command::Shell(args) => commands::shell::execute(args),
        Command::Stats(args) => commands::stats::execute(&args).map(|()| 0),
        Command::Stop(args) => commands::stop::execute(&args).map(|()| 0),
        Command::Audit(args) => commands::audit::execute(&args).map(|()| 0),
        Command::Calls(args) => commands::calls::execute(&args).map(|()| 0),
        Command::Review(args) => commands::review::execute(&args).map(|()| 0),
        Command::Doctor(args) => commands::doctor::execute(&args),
        Command::Wrap(args) => commands::wrap::execute(&args),
        Command::Unwrap(args) => commands::unwrap::execute(&args),
        Command::Agent(args) => commands::agent::execute(args),
        Command::WithSecrets(args) => commands::with_secrets::execute(&args),
        Command::Try(args) => commands::trial::execute(args),
        Command::Install(args) => commands::install::execute(args),
        Command::Export(args) => commands::export::execute(&args).map(|()| 0),
        Command::CheckAgentFiles { folder } => bulkhead_profiles::policy::check_operators_files(&folder).map(|()| 0),
        Command::List(args) => commands::list::execute(&args).map(|()| 0),
        Command::Update(args) => commands::update::execute(args).map(|()| 0),
        Command::Verify(args) => commands::verify::execute(&args),
        Command::Prune(args) => commands::prune::execute(&args).map(|()| 0),
        Command::Homes(args) => commands::homes::execute(&args).map(|()| 0),
        Command::Completions(args) => commands::completions::execute(&args).map(|()| 0),
        Command::InstallStep => Client::find().and_then(|client| install::run_step(&Dirs::find()?, client)),
        Command::Explain(args) => commands::explain::execute(args).map(|()| 0),
        Command::Bundle(args) => commands::bundle::execute(args).map(|()| 0),
        Command::Rebind(args) => commands::rebind::execute(&args).map(|()| 0),
    }
}
