use std::path::Path;

use anyhow::{Result, ensure};
use bulkhead_profiles::{Dirs, InstallRequest};
use bulkhead_store::{Change, PackageDir, Pin, Versions};
use bulkhead_supervisor::install::install;
use bulkhead_supervisor::stderr;

use crate::output;
use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Packages or servers, as `bulkhead list` names them [default: all]
    #[arg(value_name = "NAME", conflicts_with = "command")]
    names: Vec<String>,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(args: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    bulkhead_supervisor::prepare(&dirs)?;
    if args.server.has_command() {
        return super::install::with_install_request(args.server, &dirs, |install_request| {
            update(install_request, &dirs)
        });
    }
    super::list::say_damaged_pins(&dirs.store())?;
    let mut failures = 0;
    for (package_dir, pin) in dirs.store().pins(&args.names)? {
        if let Err(error) =
            install_request_for(&package_dir, &pin, args.server.policy(), &dirs).and_then(|it| update(&it, &dirs))
        {
            stderr::say(&format!("{error:#}"));
            output::print(&format!("{} is kept", pin.versions()))?;
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} could not be updated");
    Ok(())
}

fn install_request_for(
    package_dir: &PackageDir,
    pin: &Pin,
    policy: Option<&Path>,
    dirs: &Dirs,
) -> Result<InstallRequest> {
    let install_request = InstallRequest::for_order(pin.order.clone(), &pin.server, policy, dirs)?;
    ensure!(
        dirs.store().package_dir(&install_request.want).folder() == package_dir.folder(),
        "{} came from another registry than the one in effect here\n  run `bulkhead update -- COMMAND` with the server's variables",
        pin.order.label()
    );
    Ok(install_request)
}

fn update(install_request: &InstallRequest, dirs: &Dirs) -> Result<()> {
    let Change { old, new, .. } = install(install_request, Versions::Newest, dirs)?;
    output::print(&match old {
        Some(old) if old.lock == new.lock => format!("{} is up to date", new.versions()),
        Some(old) if old.versions() == new.versions() => format!("{} has newer dependencies now", new.versions()),
        Some(old) => format!("{} -> {}", old.versions(), new.versions()),
        None => format!("{} installed", new.versions()),
    })
}
