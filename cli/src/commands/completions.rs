use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{CommandLine, output};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn execute(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut CommandLine::command(), "bulkhead", &mut script);
    output::print(&String::from_utf8(script)?)
}
