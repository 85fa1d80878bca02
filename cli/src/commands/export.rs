use std::path::PathBuf;

use anyhow::{Result, ensure};
use bulkhead_profiles::{Dirs, PREINSTALLED};
use bulkhead_store::create_for_all;

use crate::output;
use crate::relay::preinstalled;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder
    folder: PathBuf,
}

pub fn execute(Args { folder }: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let is_empty = folder
        .read_dir()
        .map_or(true, |mut entries| entries.all(|it| it.is_ok_and(|it| it.file_name() == "lost+found")));
    ensure!(is_empty, "{} is not empty\n  name a new folder", folder.display());
    let pins = dirs.store().pins(&[])?;
    ensure!(
        !pins.is_empty(),
        "nothing is installed\n  let the agent start its servers once, or run `bulkhead install --all`"
    );
    if !folder.exists() {
        create_for_all(folder)?;
    }
    let store = folder.join("store");
    create_for_all(&store)?;
    for (package_dir, pin) in pins {
        let outcome = match package_dir.export(&pin, &store)? {
            true => "is exported",
            false => "is left out: it is not installed, or its server changes its own code",
        };
        output::print(&format!("{} {outcome}", pin.versions()))?;
    }
    let names = preinstalled::export(&dirs, folder)?;
    if names.is_empty() {
        output::print("There is no manifest, so each server will be started for its first turn. Run one turn first.")?;
    } else {
        output::print(&format!("These have a manifest, and will sleep until their first call: {}", names.join(", ")))?;
    }
    output::print(&format!("Put {} into the image, or mount it, as {PREINSTALLED}.", folder.display()))
}
