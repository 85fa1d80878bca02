use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, InstallRequest, InstalledByHand};
use bulkhead_store::{Change, PinFile, Versions};
use bulkhead_supervisor::install::install;
use bulkhead_supervisor::stderr;

use crate::approvals::last_start;
use crate::output;
use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Install exactly what this file pins, in place of a command's package; `bulkhead list --pins` prints one
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pins: Option<PathBuf>,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(args: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    bulkhead_supervisor::prepare(&dirs)?;
    match args.pins {
        Some(file) => install_pins(&file, args.server.policy(), &dirs),
        None => with_install_request(args.server, &dirs, |install_request| {
            report(&install(install_request, Versions::Pinned, &dirs)?)
        }),
    }
}

/// A package that the user has installed by hand needs no work, and that is no error.
pub fn with_install_request(
    server: ServerFlags,
    dirs: &Dirs,
    work: impl FnOnce(&InstallRequest) -> Result<()>,
) -> Result<()> {
    let request = server.request()?;
    last_start::remember_unplanned(&request, dirs);
    match bulkhead_profiles::install_request(&request, dirs) {
        Err(error) if error.is::<InstalledByHand>() => output::print(&error.to_string()),
        install_request => {
            let install_request = install_request?;
            say_warnings(&install_request);
            work(&install_request)
        }
    }
}

pub fn say_warnings(install_request: &InstallRequest) {
    for warning in &install_request.warnings {
        stderr::say(&format!("{}: {warning}", install_request.terms.server));
    }
}

fn install_pins(file: &Path, policy: Option<&Path>, dirs: &Dirs) -> Result<()> {
    let file = PinFile::read(file)?.with_context(|| format!("{} does not exist\n  check the path", file.display()))?;
    for pin in file.pins {
        let install_request = InstallRequest::for_order(pin.order.clone(), &pin.server, policy, dirs)?;
        ensure!(
            install_request.min_release_age_seconds == pin.order.min_release_age_seconds,
            "{} was pinned under another `min_release_age` than the policy's here, so no server would use it\n  give both machines the same",
            pin.order.label()
        );
        report(&install(&install_request, Versions::Given(Box::new(pin)), dirs)?)?;
    }
    Ok(())
}

fn report(change: &Change) -> Result<()> {
    let outcome = if change.installed { "installed" } else { "was installed already" };
    output::print(&format!("{} {outcome}", change.new.versions()))
}
