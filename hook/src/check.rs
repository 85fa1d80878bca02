//! `bulkhead-hook check`: finds what would stop containers, or their servers, before it does.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::agent_files;
use crate::policy::Policy;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The host policy [default: /etc/bulkhead/host.toml, if there is one]
    file: Option<PathBuf>,
    /// The operator's files for agents [default: /etc/bulkhead/agents, unless FILE is given]
    #[arg(long, value_name = "FOLDER")]
    agents: Option<PathBuf>,
}

pub fn check(Args { file, agents }: &Args) -> Result<()> {
    let programs = check_host_policy(file.as_deref())?;
    let root = match (agents, file) {
        (Some(folder), _) => {
            ensure!(folder.is_dir(), "{} is no folder\n  check the path", folder.display());
            folder
        }
        (None, Some(_)) => return Ok(()),
        (None, None) => Path::new(agent_files::ON_HOST),
    };
    // Without `nesting` no container gets them.
    let Some(bulkhead) = programs.first() else { return Ok(()) };
    for folder in agent_files::folders_in(root)? {
        // The program that will read them knows best what is valid.
        let output = Command::new(bulkhead).arg("check-agent-files").arg(folder).output();
        let output = output.with_context(|| format!("cannot run {}", bulkhead.display()))?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).replace("bulkhead: ", "").trim_end()
        );
    }
    Ok(())
}

/// Returns the programs that containers get.
pub fn check_host_policy(file: Option<&Path>) -> Result<Vec<PathBuf>> {
    let policy = Policy::load(file)?;
    policy.runtime()?;
    policy.programs()
}
