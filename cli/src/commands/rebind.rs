use std::path::PathBuf;

use anyhow::{Result, ensure};
use bulkhead_profiles::policy::{self, ServerName};
use bulkhead_profiles::{Dirs, Request};
use bulkhead_supervisor::{bindings, stderr};

#[derive(clap::Args)]
pub struct Args {
    /// The server's name
    name: ServerName,
    /// The policy that has its entry [default: $XDG_CONFIG_HOME/bulkhead/policy.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Give the entry to this command now, without starting it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let policy = policy::locate(args.policy.as_deref(), &dirs)?;
    let entry = format!("{} in {}", args.name.table(), policy.display());
    if !args.command.is_empty() {
        let (name, command) = (Some(args.name.clone()), args.command.clone());
        let request = Request { name, policy: args.policy.clone(), command, ..Request::default() };
        let plan = bulkhead_profiles::plan(&request, &dirs)?;
        ensure!(plan.has_policy_entry, "there is no {entry}\n  check the name and --policy");
        bindings::release(&args.name, &policy, &dirs)?;
        bindings::claim(&plan, &dirs)?;
        stderr::say(&format!("{entry} belongs to: {}", plan.identity.summary));
        return Ok(());
    }
    ensure!(bindings::release(&args.name, &policy, &dirs)?, "{entry} is not bound\n  check the name and --policy");
    stderr::say(&format!("{entry} will belong to the next command that uses it"));
    Ok(())
}
