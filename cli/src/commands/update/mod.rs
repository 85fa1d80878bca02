mod comparison;

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, InstallRequest};
use bulkhead_store::{Change, PackageDir, Pin, Versions};
use bulkhead_supervisor::install::install;
use bulkhead_supervisor::stderr;

use self::comparison::Entry;
use crate::server_flags::ServerFlags;
use crate::{output, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Packages or servers, as `bulkhead list` names them [default: all]
    #[arg(value_name = "NAME", conflicts_with = "command")]
    names: Vec<String>,
    /// Go back to the versions that the last update has replaced
    #[arg(long)]
    back: bool,
    /// Move the pins without showing what changes, as with no terminal
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(args: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    bulkhead_supervisor::prepare(&dirs)?;
    let (goes_back, asks) = (args.back, terminal::is_at_hand() && std::io::stdout().is_terminal() && !args.yes);
    ensure!(
        !goes_back || args.server.has_command() || !args.names.is_empty(),
        "--back needs a name\n  `bulkhead list` shows what is installed"
    );
    let work = |request: &InstallRequest, entry: &dyn Fn() -> Entry| {
        if goes_back {
            go_back(request, &dirs)
        } else if asks {
            update_if_accepted(request, entry, &dirs)
        } else {
            report(install(request, Versions::Newest, &dirs)?)
        }
    };
    if args.server.has_command() {
        return super::install::with_install_request(args.server, &dirs, |request| {
            work(request, &Entry::of_this_command)
        });
    }
    super::list::say_damaged_pins(&dirs.store())?;
    let mut failures = 0;
    for (package_dir, pin) in dirs.store().pins(&args.names)? {
        let entry = || Entry::for_pin(&pin, args.server.policy(), &dirs);
        if let Err(error) =
            install_request_for(&package_dir, &pin, args.server.policy(), &dirs).and_then(|it| work(&it, &entry))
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

fn update_if_accepted(request: &InstallRequest, entry: &dyn Fn() -> Entry, dirs: &Dirs) -> Result<()> {
    let Change { old, new, .. } = install(request, Versions::Candidate, dirs)?;
    let mut is_accepted = true;
    if let Some(old) = old.filter(|old| old.lock != new.lock) {
        let what = if old.versions() == new.versions() { "newer dependencies".into() } else { new.versions() };
        output::print(&format!("{} can move from {} to {what}", new.server, old.versions()))?;
        output::print(&entry().compare_versions().join("\n"))?;
        is_accepted = terminal::confirm("Move its pin?")?;
        if !is_accepted {
            output::print(&format!("{} is kept", old.versions()))?;
        }
    }
    if is_accepted {
        report(install(request, Versions::Given(Box::new(new)), dirs)?)?;
    }
    dirs.store().package_dir(&request.want).discard_candidate()
}

fn go_back(request: &InstallRequest, dirs: &Dirs) -> Result<()> {
    let previous = dirs.store().package_dir(&request.want).previous_pin().with_context(|| {
        format!(
            "{} has no earlier pin\n  to run another version, name it in the entry's command",
            request.want.order.label()
        )
    })?;
    let Change { old, new, .. } = install(request, Versions::Given(Box::new(previous)), dirs)?;
    match old.filter(|old| old.versions() != new.versions()) {
        Some(old) => output::print(&format!("{} -> {}", old.versions(), new.versions())),
        None => output::print(&format!("{} has the dependencies from before its last update again", new.versions())),
    }
}

fn report(Change { old, new, .. }: Change) -> Result<()> {
    output::print(&match old {
        Some(old) if old.lock == new.lock => format!("{} is up to date", new.versions()),
        Some(old) if old.versions() == new.versions() => format!("{} has newer dependencies now", new.versions()),
        Some(old) => format!("{} -> {}", old.versions(), new.versions()),
        None => format!("{} installed", new.versions()),
    })
}
