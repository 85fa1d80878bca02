use anyhow::Result;
use bulkhead_policy::ServerName;
use bulkhead_profiles::Dirs;
use bulkhead_supervisor::{Mode, audit, bindings};

use super::run;
use crate::server_flags::ServerFlags;
use crate::trial::Trial;
use crate::{configured, output};

#[derive(clap::Args)]
pub struct Args {
    /// A server that one of your configs has, or the name of the one whose command follows
    #[arg(value_name = "NAME", id = "server_name", conflicts_with = "name")]
    name: Option<ServerName>,
    #[command(flatten)]
    trial: Trial,
    #[command(flatten)]
    server: ServerFlags,
}

/// The status is 1 if the server did not answer, or its tool reported an error.
pub fn execute(Args { name, trial, server }: Args) -> Result<u8> {
    let server = configured::resolve(name, server)?;
    if trial.run_id.is_some() {
        return run::execute(server, trial.run_id, Mode::Serve);
    }
    let dirs = Dirs::find()?;
    let plan = trial.arguments().and_then(|_| run::ready_plan(server.request()?, &dirs))?;
    bindings::check(&plan, &dirs)?;
    let outcome = trial.run(&plan)?;

    let denials = audit::denials(&dirs, &outcome.run_id)?;
    let summary = match denials.is_empty() {
        true => {
            "No connection was denied, and no limit was met. For the files that it lacked, use `bulkhead learn`.".into()
        }
        false => format!("Denied:\n  {}", denials.join("\n  ")),
    };
    let parts = [outcome.tools.trim_end(), &outcome.answer, &summary];
    output::print(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"))?;
    Ok(u8::from(!outcome.worked))
}
