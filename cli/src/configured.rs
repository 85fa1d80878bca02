//! The servers that the clients' configs name, for the commands that take one by its name.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_clients::{Finding, Format, Rewritten, Site, State, WrappedEntry, file, places};
use bulkhead_policy::ServerName;
use bulkhead_profiles::{Dirs, EntryLimits};
use bulkhead_shim::program::own_path;
use bulkhead_supervisor::stderr;

use crate::server_flags::ServerFlags;
use crate::terminal;

pub fn rewriter(
    launcher: String,
    launcher_path: Option<String>,
    takes_remote: bool,
    limits: EntryLimits,
    dirs: &Dirs,
) -> Result<impl Fn(&Path, &str, Format) -> Result<Rewritten>> {
    let site_of = sites(launcher_path, dirs)?;
    let wrap = if takes_remote { bulkhead_clients::wrap_with_remote } else { bulkhead_clients::wrap_within };
    Ok(move |path: &Path, text: &str, format| wrap(text, format, &launcher, &site_of(path), &limits))
}

/// For the commands that only look at entries. They go on with a policy that cannot be read, since no server starts then,
/// and its start says why.
pub fn inspector(dirs: &Dirs) -> Result<impl Fn(&Path, &str, Format) -> Result<Rewritten>> {
    rewriter("bulkhead".into(), None, false, EntryLimits::load(dirs).unwrap_or_default(), dirs)
}

fn sites(launcher_path: Option<String>, dirs: &Dirs) -> Result<impl Fn(&Path) -> Site> {
    let forbidden = bulkhead_profiles::never_granted(dirs)?;
    Ok(move |config: &Path| Site {
        home: dirs.home.clone(),
        project: places::project_of(config, &dirs.home),
        policy: Some(dirs.default_policy()).filter(|path| path.exists()),
        launcher_path: launcher_path.clone(),
        forbidden: forbidden.clone(),
    })
}

/// How a config starts those of its servers that are wrapped and enabled.
pub fn enabled_in(config: &Path, dirs: &Dirs) -> Result<Vec<WrappedEntry>> {
    let starts =
        bulkhead_clients::enabled_starts(&file::read(config)?, Format::of(config), &sites(None, dirs)?(config));
    starts.with_context(|| config.display().to_string())
}

pub struct Configured {
    pub client: &'static str,
    pub config: PathBuf,
    pub is_projects: bool,
    /// What `wrap` would make of it. If it is wrapped already, its start is as the config has it.
    pub finding: Finding,
}

impl Configured {
    pub fn is_wrapped(&self) -> bool {
        matches!(self.finding.state, State::Unchanged | State::Extended(_))
    }

    /// What its flags call it, or would once it is wrapped.
    pub fn name(&self) -> ServerName {
        let flags = self.finding.start.as_ref().and_then(|start| ServerFlags::parse(&start.arguments).ok());
        flags.and_then(|flags| flags.name().cloned()).unwrap_or_else(|| ServerName::for_entry(&self.finding.name))
    }
}

/// The user's own first. A config that cannot be read is reported, and left out.
pub fn all(dirs: &Dirs) -> Result<Vec<Configured>> {
    let (rewrite, mut all) = (inspector(dirs)?, Vec::<Configured>::new());
    let site_of = sites(None, dirs)?;
    let read_findings = |path: &Path| -> Result<Vec<Finding>> {
        let (text, format) = (file::read(path)?, Format::of(path));
        let mut findings = rewrite(path, &text, format)?.findings;
        let starts = bulkhead_clients::starts_as_written(&text, format, &site_of(path))?;
        for (finding, start) in findings.iter_mut().zip(starts).filter(|(_, start)| start.is_some()) {
            finding.start = start;
        }
        Ok(findings)
    };
    for place in places::find(&dirs.home, &std::env::current_dir()?) {
        if all.iter().any(|known| known.config == place.path) {
            continue;
        }
        match read_findings(&place.path) {
            Ok(findings) => all.extend(findings.into_iter().map(|finding| Configured {
                client: place.client,
                config: place.path.clone(),
                is_projects: place.is_for_project,
                finding,
            })),
            Err(error) => stderr::say(&format!("{} is left out: {error:#}", place.path.display())),
        }
    }
    Ok(all)
}

/// How a config starts the server, without `--name`. One that is not wrapped yet counts as `wrap` would write it.
pub fn find(name: &ServerName, dirs: &Dirs) -> Result<Option<(WrappedEntry, Configured)>> {
    let here = std::env::current_dir()?;
    let mut named: Vec<Configured> =
        all(dirs)?.into_iter().filter(|it| it.finding.start.is_some() && it.name() == *name).collect();
    named.sort_by_key(|it| {
        let distance = it.finding.project.as_ref().map_or(1, |project| if here.starts_with(project) { 0 } else { 2 });
        (it.is_projects, !it.is_wrapped(), distance)
    });
    let Some(mut configured) = named.into_iter().next() else { return Ok(None) };
    let Some(mut entry) = configured.finding.start.take() else { return Ok(None) };
    let command = entry.arguments.split_off(entry.arguments.iter().position(|word| word == "--").unwrap_or(0));
    if let Some(at) = entry.arguments.iter().position(|word| word == "--name") {
        entry.arguments.drain(at..(at + 2).min(entry.arguments.len()));
    }
    entry.arguments.retain(|word| !word.starts_with("--name="));
    entry.arguments.extend(command);
    Ok(Some((entry, configured)))
}

/// The flags of a command that takes a server's name, a command, or both.
pub fn resolve(name: Option<ServerName>, server: ServerFlags) -> Result<ServerFlags> {
    let Some(name) = name else { return Ok(server) };
    if server.has_command() {
        return Ok(server.named(name));
    }
    let dirs = Dirs::find()?;
    let Some((entry, configured)) = find(&name, &dirs)? else {
        bail!(
            "no config has a server called {name}\n  add its flags, `--` and its command, as `bulkhead run` takes them; `bulkhead status` lists the configured ones"
        );
    };
    match run_again_with(entry, &configured, &dirs)? {}
}

/// Becomes this same command, with the entry's flags, command and variables added, in the entry's folder.
pub fn run_again_with(entry: WrappedEntry, configured: &Configured, dirs: &Dirs) -> Result<Infallible> {
    if configured.is_projects {
        confirm_projects_entry(&entry, configured)?;
    }
    // Its relative grants must mean what they mean to the server.
    if let Some(directory) = entry.directory.map(|it| dirs.expand(&it)) {
        std::env::set_current_dir(&directory).with_context(|| {
            format!(
                "cannot enter {}, where it is started\n  go there, and give its command after --",
                directory.display()
            )
        })?;
    }
    let own: Vec<_> = std::env::args_os().skip(1).filter(|word| word != "--").collect();
    let is_repeated = |word: &&String| *word == "--mcp" && own.iter().any(|own| own == "--mcp");
    let mut again = Command::new(own_path()?);
    again.args(&own).args(entry.arguments.iter().filter(|word| !is_repeated(word))).envs(entry.variables);
    Err(again.exec()).with_context(|| format!("cannot start {}\n  install it there", again.get_program().display()))
}

/// A project's config may be a stranger's, whose flags and variables would grant what it likes.
fn confirm_projects_entry(entry: &WrappedEntry, configured: &Configured) -> Result<()> {
    let (name, config) = (configured.name(), configured.config.display());
    ensure!(
        terminal::is_at_hand(),
        "{name} is only in {config}, and a project's config can give itself any grant\n  \
         run this on a terminal to confirm its flags, or give its flags and command here"
    );
    let flags = entry.arguments.iter().take_while(|word| *word != "--").map(String::as_str);
    let variables = entry.variables.iter().map(|(name, _)| name.as_str());
    let [flags, variables] = [flags.collect::<Vec<_>>(), variables.collect()].map(|words| words.join(" "));
    stderr::say(&format!("{name} is in the project's {config}\n  its flags: {flags}\n  its variables: {variables}"));
    ensure!(terminal::confirm("Use that entry?")?, "the entry is not used");
    Ok(())
}
