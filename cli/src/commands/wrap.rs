use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_clients::{Distrust, file};
use bulkhead_policy::advice::word;
use bulkhead_profiles::{Dirs, EntryLimits, EntryRules, secrets};
use bulkhead_shim::program::{on_path, own_path};
use bulkhead_supervisor::stderr;

use crate::configs::{self, Mode, Selection};
use crate::configured::{self, rewriter};
use crate::{ahead, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Change nothing, and exit with 1 if any stdio entry is unwrapped
    #[arg(long, conflicts_with_all = ["dry_run", "all"])]
    check: bool,
    /// Wrap HTTP and SSE entries too, so that they get tool rules, pinned definitions and the call log
    #[arg(long)]
    remote: bool,
    /// How the client is to find Bulkhead [default: by name if it is in a system folder, else by its path]
    #[arg(long, value_name = "PROGRAM")]
    command: Option<String>,
    /// For `wrap -`: the policy that the entries are to run under
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn execute(args: &Args) -> Result<u8> {
    let dirs = Dirs::find()?;
    let is_named_so = |command: &String| Path::new(command).ends_with("bulkhead");
    ensure!(
        args.command.as_ref().is_none_or(is_named_so),
        "--command must name a program called bulkhead\n  `unwrap` knows it by that"
    );
    if args.selection.is_filter()? {
        ensure!(!args.check, "--check takes files\n  for stdin, name /dev/stdin");
        ensure!(
            !args.remote,
            "--remote takes files, whose entries are trusted to name their hosts\n  leave it out here"
        );
        return filter(args, &dirs).map(|()| 0);
    }
    ensure!(args.policy.is_none(), "--policy is for `wrap -`\n  in a file, add it to an entry's own flags");
    let full_path = if args.command.is_none() { own_path()?.to_str().map(str::to_owned) } else { None };
    let limits = match EntryLimits::load(&dirs) {
        Ok(limits) => limits,
        Err(_) if args.check => EntryLimits::default(),
        // A flag that was written without them would stay, and grant more than the mended policy does.
        Err(error) => return Err(error.context("nothing was changed")),
    };
    let wrap = rewriter(args.command.clone().map_or_else(own_command, Ok)?, full_path, args.remote, limits, &dirs)?;
    if args.remote && !args.check {
        bulkhead_profiles::bridge()?;
    }
    let wrapping = if args.remote { Mode::WrapWithRemote } else { Mode::Wrap };
    let status = configs::process(&args.selection, if args.check { Mode::Check } else { wrapping }, &dirs, &wrap)?;
    if !args.check && !args.selection.is_preview() {
        link_moved_config(&dirs)?;
        bulkhead_supervisor::remember_policy(&dirs)?;
        install_ahead(args.selection.named_files(), &dirs)?;
    }
    Ok(status)
}

/// A first start that has to install can outlast a client's time-out.
fn install_ahead(named: &[PathBuf], dirs: &Dirs) -> Result<()> {
    let mut configs = if named.is_empty() { configs::users_own(dirs)? } else { named.to_vec() };
    // One that cannot be read has been reported.
    configs.retain(|config| {
        configured::enabled_in(config, dirs).is_ok_and(|entries| entries.iter().any(|it| !it.is_remote()))
    });
    if configs.is_empty() {
        return Ok(());
    }
    // An install has the entry's variables outside any sandbox, and the user has yet to see what a project's entry got.
    let own = configs::users_own(dirs)?;
    let is_own = |config: &PathBuf| own.iter().any(|it| it.canonicalize().ok() == config.canonicalize().ok());
    if terminal::is_at_hand() && std::io::stdout().is_terminal() && configs.iter().all(is_own) {
        bulkhead_supervisor::prepare(dirs)?;
        return ahead::install(&configs, dirs).map(drop);
    }
    let flags: String = configs.iter().map(|config| format!(" --config {}", word(config))).collect();
    let flags = if named.is_empty() { " --all" } else { &flags };
    stderr::say(&format!(
        "this has installed nothing\n  so that no first start has to wait, run: bulkhead install{flags}"
    ));
    Ok(())
}

/// Most clients pass no XDG variable on to a server, so Bulkhead looks for its policy, catalog and profiles in the usual
/// place when they start it.
fn link_moved_config(dirs: &Dirs) -> Result<()> {
    let usual = dirs.usual_config();
    if usual == dirs.config
        || usual.canonicalize().is_ok_and(|real| dirs.config.canonicalize().is_ok_and(|own| own == real))
    {
        return Ok(());
    }
    // An earlier start may have left an empty one.
    let _ = std::fs::remove_dir(&usual);
    if usual.symlink_metadata().is_ok() {
        stderr::say(&format!(
            "a client that passes no XDG_CONFIG_HOME on finds the catalog and the profiles of {}, not those of {}\n  \
             keep one of these folders, and make the other a link to it",
            usual.display(),
            dirs.config.display()
        ));
        return Ok(());
    }
    let link = || {
        std::fs::create_dir_all(&dirs.config)?;
        std::fs::create_dir_all(dirs.home.join(".config"))?;
        std::os::unix::fs::symlink(&dirs.config, &usual)
    };
    link().with_context(|| format!("cannot link {} to {}", usual.display(), dirs.config.display()))?;
    stderr::say(&format!(
        "{} is now a link to {}, for the clients that pass no XDG_CONFIG_HOME on",
        usual.display(),
        dirs.config.display()
    ));
    Ok(())
}

/// A desktop client is started with the system's PATH, not the shell's.
fn own_command() -> Result<String> {
    let own = own_path()?;
    let found =
        on_path("bulkhead".as_ref(), "/usr/local/bin:/usr/bin".as_ref()).next().and_then(|it| it.canonicalize().ok());
    ensure!(own.ends_with("bulkhead"), "this program is not called bulkhead\n  pass --command");
    Ok(if found.as_ref() == Some(&own) { "bulkhead".into() } else { own.display().to_string() })
}

/// The entries will run elsewhere, in a container where the hook has put Bulkhead on PATH.
fn filter(args: &Args, dirs: &Dirs) -> Result<()> {
    let rules = EntryRules::load(args.policy.as_deref(), dirs)?;
    let secrets =
        secrets::moved().into_iter().chain(secrets::USUAL.map(str::to_owned)).map(|name| (name, None)).collect();
    let launcher = args.command.as_deref().unwrap_or("bulkhead");
    let distrust = Distrust { rules: &rules, launcher, policy: None, secrets: &secrets };
    let (text, remote) = bulkhead_clients::filter(&file::read_all(std::io::stdin())?, &distrust)?;
    for name in remote {
        stderr::say(&format!("{name}: remote, not sandboxed"));
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
