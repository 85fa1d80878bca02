use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_clients::Distrust;
use bulkhead_clients::claude::{self, TOKENS};
use bulkhead_profiles::{Dirs, EntryRules, secrets};
use bulkhead_shim::program::{CannotRun, on_path, own_path};
use bulkhead_supervisor::stderr;

use crate::approvals::last_start;
use crate::server_flags::ServerFlags;

/// Under this name, Bulkhead acts as `bulkhead agent -- claude`.
pub const CLAUDE: &str = "claude";

#[derive(clap::Args)]
pub struct Args {
    /// The policy [default: $XDG_CONFIG_HOME/bulkhead/policy.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// `claude`, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Becomes Claude Code, which so has the terminal, the signals and the exit status to itself.
pub fn execute(args: Args) -> Result<u8> {
    let (dirs, own) = (Dirs::find()?, own_path()?);
    let program = find_claude(&args.command[0], &own)?;
    let cwd = std::env::current_dir()?;
    let rules = EntryRules::load(args.policy.as_deref(), &dirs)?.with_approvals(&cwd, &dirs)?;
    let secrets = read_secrets(&rules)?;
    let launcher = own.to_str().context("Bulkhead's own path is not valid UTF-8\n  move it")?;
    let distrust = Distrust { rules: &rules, launcher, policy: args.policy.map(|_| rules.path()), secrets: &secrets };
    let launch = claude::prepare(&args.command[1..], &dirs.home, &cwd, &distrust)?;
    // So that a `bulkhead allow` from a notice finds its server, which has never been started.
    for arguments in &launch.left_out {
        if let Ok(request) = ServerFlags::parse(arguments).and_then(ServerFlags::request) {
            last_start::remember_unplanned(&request, &dirs);
        }
    }
    launch.notices.iter().chain(&launch.gaps).for_each(|message| stderr::say(message));
    ensure!(
        launch.gaps.is_empty() || !rules.gaps_are_fatal,
        "Claude Code is not started, because /etc/bulkhead/policy.toml says `gaps = false`\n  mend what is named above"
    );

    let mut command = Command::new(&program);
    if let Some(config) = &launch.config {
        // With `=`, the flag takes no further word.
        command.args([format!("--mcp-config=/dev/fd/{}", piped(config)?), "--strict-mcp-config".into()]);
    }
    for (name, value) in &secrets {
        command.env_remove(name).env_remove(secrets::mark_of(name, "").0);
        if let Some(((_, pointer), token)) = TOKENS.iter().find(|(token, _)| token == name).zip(value.as_ref()) {
            command.env(pointer, piped(token)?.to_string());
        }
    }
    Err(CannotRun::after_exec(&program, &command.args(launch.args).exec()).into())
}

/// The host's policy may have put Bulkhead itself on PATH under that name.
fn find_claude(typed: &str, own: &Path) -> Result<PathBuf> {
    let name = Path::new(typed).file_name().map(Path::new).unwrap_or(Path::new(typed));
    ensure!(
        name.to_string_lossy().starts_with(CLAUDE),
        "`bulkhead agent` starts Claude Code, and {typed} is not called claude\n  for another client, use `bulkhead wrap`"
    );
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = typed.contains('/').then(|| typed.into()).into_iter().chain(on_path(name, &search_path));
    let is_own = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == own);
    Ok(candidates.find(|path| !is_own(path)).ok_or_else(|| CannotRun::not_on_path(name))?)
}

/// Every secret that Claude Code's environment must not hold, with the value of each that it is to get otherwise.
fn read_secrets(rules: &EntryRules) -> Result<BTreeMap<String, Option<String>>> {
    let tokens = TOKENS.map(|(name, _)| name.to_owned());
    let needed = [rules.all_bound().as_slice(), &tokens].concat();
    let with_value =
        |name: String| Ok((name.clone(), if needed.contains(&name) { secrets::value(&name)? } else { None }));
    secrets::moved().into_iter().chain(tokens.clone()).map(with_value).collect()
}

/// A descriptor that stays open across `exec`. Unlike a file, it holds `text` only until that has been read.
fn piped(text: &str) -> Result<i32> {
    let (reader, writer) = rustix::pipe::pipe()?;
    if text.len() > rustix::pipe::fcntl_getpipe_size(&writer)? {
        let grown = rustix::pipe::fcntl_setpipe_size(&writer, text.len());
        grown.context("the entries are too large for a pipe\n  remove some, or raise fs.pipe-max-size with sysctl")?;
    }
    File::from(writer).write_all(text.as_bytes())?;
    Ok(reader.into_raw_fd())
}
