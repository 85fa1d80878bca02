use std::time::Duration;

use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_store::{PackageDir, Pin, PinFile, Store};
use bulkhead_supervisor::stderr;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Packages or servers [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print a pin file, for `bulkhead install --pins` on another machine
    #[arg(long)]
    pins: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let store = Dirs::find()?.store();
    say_damaged_pins(&store)?;
    let pins = store.pins(&args.names)?;
    if args.pins {
        return output::print(&PinFile::of(pins.into_iter().map(|(_, pin)| pin).collect()).text()?);
    }
    let heading = ["SERVER", "FROM", "PACKAGE", "VERSION", "INTEGRITY", "LAST USED"].map(str::to_owned);
    output::print(&output::table(&[heading].into_iter().chain(pins.iter().map(row)).collect::<Vec<_>>()))
}

/// Each affects only its own package, so none is an error.
pub fn say_damaged_pins(store: &Store) -> Result<()> {
    store.damaged_pins()?.iter().for_each(|error| stderr::say(&format!("{error:#}")));
    Ok(())
}

fn row((package_dir, pin): &(PackageDir, Pin)) -> [String; 6] {
    let versions: Vec<&str> = pin.packages.iter().map(|package| package.version.as_str()).collect();
    let hash = pin.packages.first().and_then(|package| package.integrity.first()).map_or("", String::as_str);
    let day =
        package_dir.last_used().map(|time| humantime::format_rfc3339(time).to_string().chars().take(10).collect());
    let age = pin
        .order
        .min_release_age_seconds
        .map(|it| format!(", {} old", humantime::format_duration(Duration::from_secs(it))));
    let from = format!("{}{}", pin.order.ecosystem.name(), age.unwrap_or_default());
    [
        pin.server.clone(),
        from,
        pin.order.label(),
        versions.join(" "),
        hash.chars().take(19).collect(),
        day.unwrap_or_default(),
    ]
}
