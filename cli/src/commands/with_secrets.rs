use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use bulkhead_profiles::policy::VariableName;
use bulkhead_profiles::secrets;
use bulkhead_shim::program::CannotRun;

#[derive(clap::Args)]
pub struct Args {
    /// The variables to restore from NAME_FILE or /run/secrets
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Becomes the command, so it returns only if that fails.
pub fn execute(args: &Args) -> Result<u8> {
    ensure!(
        std::process::id() != 1,
        "this is the container's first process, whose variables any process of its user can look up\n  \
         start it from a shell or an init, without `exec`"
    );
    let mut command = Command::new(&args.command[0]);
    for name in &args.names {
        name.parse::<VariableName>().map_err(|advice| anyhow!(advice))?;
        let missing = || {
            format!(
                "{name} is neither set nor in /run/secrets\n  pass it to the container, and list it under `secrets` in the host's policy"
            )
        };
        let value = secrets::value(name)?.with_context(missing)?;
        if secrets::own_value(name).is_none() {
            command.envs([secrets::mark_of(name, &value)]);
        }
        command.env(name, value);
    }
    Err(CannotRun::after_exec(args.command[0].as_ref(), &command.args(&args.command[1..]).exec()).into())
}
