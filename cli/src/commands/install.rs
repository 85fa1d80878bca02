use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, Errand, InstalledByHand};
use bulkhead_store::{Change, PinFile, Versions};
use bulkhead_supervisor::install::install;
use bulkhead_supervisor::stderr;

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
        None => with_errand(args.server, &dirs, |errand| report(&install(errand, Versions::Pinned, &dirs)?)),
    }
}

/// A package that the user has installed by hand needs no work, and that is no error.
pub fn with_errand(server: ServerFlags, dirs: &Dirs, work: impl FnOnce(&Errand) -> Result<()>) -> Result<()> {
    match bulkhead_profiles::errand(&server.request()?, dirs) {
        Err(error) if error.is::<InstalledByHand>() => output::print(&error.to_string()),
        errand => {
            let errand = errand?;
            say_warnings(&errand);
            work(&errand)
        }
    }
}

pub fn say_warnings(errand: &Errand) {
    for warning in &errand.warnings {
        stderr::say(&format!("{}: {warning}", errand.terms.server));
    }
}

fn install_pins(file: &Path, policy: Option<&Path>, dirs: &Dirs) -> Result<()> {
    let file = PinFile::read(file)?.with_context(|| format!("{} does not exist\n  check the path", file.display()))?;
    for pin in file.pins {
        let errand = Errand::for_order(pin.order.clone(), &pin.server, policy, dirs)?;
        ensure!(
            errand.min_release_age_seconds == pin.order.min_release_age_seconds,
            "{} was pinned under another `min_release_age` than the policy's here, so no server would use it\n  give both machines the same",
            pin.order.label()
        );
        report(&install(&errand, Versions::Given(Box::new(pin)), dirs)?)?;
    }
    Ok(())
}

fn report(change: &Change) -> Result<()> {
    let outcome = if change.installed { "installed" } else { "was installed already" };
    output::print(&format!("{} {outcome}", change.new.versions()))
}
