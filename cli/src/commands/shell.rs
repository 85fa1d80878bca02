use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_clients::{Format, WrappedEntry, file, places};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::ServerName;
use bulkhead_shim::console;
use bulkhead_shim::program::own_path;
use bulkhead_supervisor::{Mode, running};

use super::run;
use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.hide(true)))]
pub struct Args {
    /// A server that runs, that one of your own configs has wrapped, or whose command follows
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
    let (dirs, own, name) = (Dirs::find()?, own_path()?, name.to_string());
    let mut next = if let Some(entry) = wrapped_entry(&name, &dirs)? {
        // Its relative grants must mean what they mean to the server.
        if let Some(directory) = entry.directory.map(|it| dirs.expand(&it)) {
            std::env::set_current_dir(&directory).with_context(|| {
                format!(
                    "cannot enter {}, where {name} is started\n  go there, and give its command after --",
                    directory.display()
                )
            })?;
        }
        let mut again = Command::new(own);
        again.args(std::env::args_os().skip(1)).args(entry.arguments).envs(entry.variables);
        again
    } else if let Some(record) = running::named(&name, &dirs)?.first() {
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
            "no server called {name} is running, or wrapped in a config of yours\n  give its command: bulkhead shell {name} -- COMMAND"
        );
    };
    Err(next.exec()).with_context(|| format!("cannot start {}\n  install it there", next.get_program().display()))
}

/// A project's config may be a stranger's, whose flags would grant what it likes.
fn wrapped_entry(name: &str, dirs: &Dirs) -> Result<Option<WrappedEntry>> {
    let here = std::env::current_dir()?;
    let own = places::find(&dirs.home, &here).into_iter().filter(|place| !place.is_for_project);
    let mut entries = own.filter_map(|it| {
        bulkhead_clients::wrapped_entry(&file::read(&it.path).ok()?, Format::of(&it.path), name, &here)
    });
    Ok(entries.next())
}
