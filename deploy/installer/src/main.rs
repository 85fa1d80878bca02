//! `bulkhead-installer`: what the containers of the Helm chart run. It is only in the installer's image.
#![forbid(unsafe_code)]

mod api;
mod host;
mod install;
mod lease;
mod node;
mod policies;
mod programs;
mod settings;
mod trial;
mod uninstall;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::programs::Programs;
use self::settings::Settings;

/// Installs Bulkhead on the nodes of a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "bulkhead-installer", version)]
enum Command {
    /// Install or upgrade this node when it is its turn, and label it once a sandbox has started on it
    Install,
    /// Undo that, unless pods still run under the hook
    Uninstall,
    /// Have the DaemonSet run `uninstall` on every node, and wait for that
    UninstallAll,
    /// Start a sandbox, in a pod under the hook
    Trial,
    /// Copy the programs to a folder, for a pod on a node that has no hook
    Copy { folder: PathBuf },
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Install => install::install(&Settings::read()?)?,
        Command::Uninstall => uninstall::uninstall(&Settings::read()?)?,
        Command::UninstallAll => uninstall::uninstall_all()?,
        Command::Trial => return trial::start_sandbox(),
        Command::Copy { folder } => Programs::of_image()?.write_to(&folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("bulkhead-installer: error: {error:#}");
        ExitCode::FAILURE
    })
}
