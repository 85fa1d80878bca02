use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::ServerName;
use bulkhead_shim::console;
use bulkhead_shim::program::own_path;
use bulkhead_supervisor::{Mode, running};

use super::run;
use crate::configured;
use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.hide(true)))]
pub struct Args {
    /// A server that runs, that one of your configs has, or whose command follows
    #[arg(value_name = "NAME", id = "server_name", conflicts_with = "name")]
    name: ServerName,
    /// Have the shell run this, and end
    #[arg(short = 'c', value_name = "SCRIPT")]
    script: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(Args { name, script, server }: Args) -> Result<u8> {
    let script: Vec<String> = script.into_iter().flat_map(|script| ["-c".into(), script]).collect();
    if server.has_command() {
        return run::execute(server.named(name), None, Mode::Shell(["sh".into()].into_iter().chain(script).collect()));
    }
    let (dirs, own) = (Dirs::find()?, own_path()?);
    let (entry, records) = (configured::find(&name, &dirs)?, running::named(&name.to_string(), &dirs)?);
    // A server that runs was not started by an entry that is not wrapped, and a project's config may be a stranger's.
    if let Some((entry, configured)) = entry.filter(|(_, it)| it.is_wrapped() && !it.is_projects || records.is_empty())
    {
        match configured::run_again_with(entry, &configured, &dirs)? {}
    }
    let mut next = if let Some(record) = records.first() {
        let has_flags = std::env::args().any(|arg| arg.starts_with("--") && !script.contains(&arg));
        ensure!(
            !has_flags,
            "{name} is running, and its sandbox cannot be changed\n  for a new one, give its command after --"
        );
        let mut shim = Command::new(own.with_file_name("bulkhead-shim"));
        shim.arg("--root").arg(dirs.running()).arg("exec").args(console::is_interactive().then_some("--tty"));
        shim.args([&record.summary.id, "sh"]).args(script);
        shim
    } else {
        bail!(
            "no server called {name} is running, or in a config of yours\n  give its command: bulkhead shell {name} -- COMMAND"
        );
    };
    Err(next.exec()).with_context(|| format!("cannot start {}\n  install it there", next.get_program().display()))
}
