use std::path::PathBuf;

use anyhow::{Result, bail};
use bulkhead_profiles::{Confinement, Dirs};
use bulkhead_shim::Bundle;
use bulkhead_supervisor::{bindings, stderr};

use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it: a new or empty directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(args: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let plan = super::run::ready_plan(args.server.request()?, &dirs)?;
    let Confinement::Sandbox(sandbox) = &plan.confinement else {
        bail!("{} says `sandbox = false`, so there is no bundle\n  remove that line", plan.name.table());
    };
    super::run::check_needs_no_relay(&plan)?;
    bindings::claim(&plan, &dirs)?;
    bulkhead_supervisor::prepare_sandbox(sandbox, &dirs)?;

    let mut spec = sandbox.spec.clone();
    if let Some(root) = spec.root_mut() {
        root.set_path("rootfs".into());
    }
    // `docker run -e` makes variables of arguments.
    let has_arguments =
        sandbox.is_image || spec.process().iter().flat_map(|process| process.args()).any(|args| args.len() > 1);
    Bundle { directory: args.directory, spec }.save()?;
    let about_arguments = "config.json holds the command's arguments\n  if one is a secret, keep the bundle private";
    for warning in sandbox.warnings.iter().map(String::as_str).chain(has_arguments.then_some(about_arguments)) {
        stderr::say(&format!("{}: {warning}", plan.name));
    }
    Ok(())
}
