use std::path::PathBuf;

use anyhow::{Result, ensure};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::{self, ServerName};
use bulkhead_supervisor::{bindings, stderr};

#[derive(clap::Args)]
pub struct Args {
    /// The server's name
    name: ServerName,
    /// The policy that has its entry [default: $XDG_CONFIG_HOME/bulkhead/policy.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let policy = policy::locate(args.policy.as_deref(), &dirs)?;
    let entry = format!("{} in {}", args.name.table(), policy.display());
    ensure!(bindings::release(&args.name, &policy, &dirs)?, "{entry} is not bound\n  check the name and --policy");
    stderr::say(&format!("{entry} will belong to the next command that uses it"));
    Ok(())
}
