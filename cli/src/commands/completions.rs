use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{CommandLine, output};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn execute(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    // The generator would offer the hidden commands too.
    let all = CommandLine::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut offered =
        Command::new("bulkhead").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(shown);
    clap_complete::generate(args.shell, &mut offered, "bulkhead", &mut script);
    output::print(&String::from_utf8(script)?)
}
