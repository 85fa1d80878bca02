use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, InstallRequest, InstalledByHand};
use bulkhead_store::{Change, PinFile, Versions};
use bulkhead_supervisor::install::install;

use crate::ahead::{self, Readiness};
use crate::approvals::last_start;
use crate::server_flags::ServerFlags;
use crate::{configs, output};

#[derive(clap::Args)]
pub struct Args {
    /// Install exactly what this file pins, in place of a command's package; `bulkhead list --pins` prints one
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pins: Option<PathBuf>,
    /// Install every wrapped and enabled server in your own configs, and say which are ready
    #[arg(long, conflicts_with_all = ["command", "pins"])]
    all: bool,
    /// The same for this config
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "pins", "all"])]
    config: Vec<PathBuf>,
    #[arg(long = ahead::ENTRY_FLAG, hide = true)]
    is_for_entry: bool,
    #[command(flatten)]
    server: ServerFlags,
}

/// With `--all` or `--config`, the status is 1 if a server cannot work.
pub fn execute(args: Args) -> Result<u8> {
    let dirs = Dirs::find()?;
    bulkhead_supervisor::prepare(&dirs)?;
    if args.all || !args.config.is_empty() {
        let configs = if args.all { configs::users_own(&dirs)? } else { args.config };
        return Ok(u8::from(!ahead::install(&configs, &dirs)?));
    }
    if args.is_for_entry {
        let plan = args.server.request().and_then(|request| super::run::ready_plan(request, &dirs));
        output::print_json(&serde_json::to_value(Readiness::of(plan))?)?;
    } else if let Some(file) = args.pins {
        install_pins(&file, args.server.policy(), &dirs)?;
    } else {
        with_install_request(args.server, &dirs, |request| report(&install(request, Versions::Pinned, &dirs)?))?;
    }
    Ok(0)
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
            super::run::say_warnings(&install_request);
            work(&install_request)
        }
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
