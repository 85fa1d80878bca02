//! Installs the servers of some configs ahead, side by side, and says which of them are ready. It starts none.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_clients::WrappedEntry;
use bulkhead_profiles::{Dirs, Plan};
use bulkhead_shim::program::own_path;
use bulkhead_supervisor::stderr::{self, printable};
use serde::{Deserialize, Serialize};

use crate::server_flags::ServerFlags;
use crate::{configured, output};

/// With this flag, `install` prepares one entry, and prints its [`Readiness`].
pub const ENTRY_FLAG: &str = "for-entry";
/// Each mostly waits for the network.
const AT_ONCE: usize = 4;
const BAR_WIDTH: usize = 20;
const MAX_NAMES_WIDTH: usize = 45;
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Serialize, Deserialize)]
pub enum Readiness {
    Ready,
    WillAsk(String),
    CannotWork(String),
}

impl Readiness {
    pub fn of(plan: Result<Plan>) -> Self {
        let plan = match plan {
            Ok(plan) => plan,
            Err(error) => return Self::CannotWork(format!("{error:#}")),
        };
        let Some(sandbox) = plan.sandbox() else { return Self::Ready };
        if let Some(database) = sandbox.unseen_paths.iter().find(|it| it.has_to_move) {
            Self::CannotWork(database.message())
        } else if let Some(unseen) = sandbox.unseen_paths.first() {
            Self::WillAsk(format!("for {}, which its entry names", unseen.path.display()))
        } else if let Some(needs) = &sandbox.decision.runs_anything {
            Self::WillAsk(format!("for each part that it uses of {needs}"))
        } else if let Some(login) = &sandbox.login_to_ask_for {
            Self::WillAsk(format!("if it needs your login in {}", login.display()))
        } else if sandbox.decision.uses_catalog {
            Self::Ready
        } else {
            Self::WillAsk("if it needs a host or a file that its entry does not name".into())
        }
    }
}

struct Job {
    name: String,
    entry: WrappedEntry,
    state: Mutex<State>,
}

enum State {
    Waiting,
    Running,
    Done(Readiness),
}

impl Job {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_if_waiting(&self, dirs: &Dirs) {
        let mut state = self.state();
        if !matches!(*state, State::Waiting) {
            return;
        }
        *state = State::Running;
        drop(state);
        let readiness = self.prepare(dirs).unwrap_or_else(|error| Readiness::CannotWork(format!("{error:#}")));
        *self.state() = State::Done(readiness);
    }

    /// In a process of its own, which has the entry's variables and its folder.
    fn prepare(&self, dirs: &Dirs) -> Result<Readiness> {
        if self.entry.is_remote() {
            return bulkhead_profiles::bridge().map(|_| Readiness::Ready);
        }
        let folder = self.entry.directory.as_ref().map_or(dirs.home.clone(), |folder| dirs.expand(folder));
        let mut command = Command::new(own_path()?);
        command.args(["install", &format!("--{ENTRY_FLAG}")]).args(&self.entry.arguments);
        command.envs(self.entry.variables.iter().cloned()).current_dir(&folder).stdin(Stdio::null());
        let ended = command.output().with_context(|| format!("cannot start it in {}", folder.display()))?;
        let said = String::from_utf8_lossy(&ended.stderr);
        serde_json::from_slice(&ended.stdout).ok().with_context(|| said.trim().to_owned())
    }
}

/// Returns whether all can work.
pub fn install(configs: &[PathBuf], dirs: &Dirs) -> Result<bool> {
    let (mut jobs, mut is_complete) = (Vec::<Job>::new(), true);
    for config in configs {
        let entries = configured::enabled_in(config, dirs).unwrap_or_else(|error| {
            stderr::say(&format!("{error:#}"));
            is_complete = false;
            Vec::new()
        });
        for entry in entries {
            let flags = ServerFlags::parse(&entry.arguments).ok();
            let name = flags.and_then(|flags| Some(flags.name()?.to_string())).unwrap_or_else(|| "-".into());
            if !jobs.iter().any(|job| job.entry.arguments == entry.arguments && job.entry.directory == entry.directory)
            {
                jobs.push(Job { name, entry, state: Mutex::new(State::Waiting) });
            }
        }
    }
    if jobs.is_empty() {
        output::print("No server is wrapped and enabled.")?;
        return Ok(is_complete);
    }
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| jobs.iter().for_each(|job| job.run_if_waiting(dirs)));
        }
        if std::io::stderr().is_terminal() {
            show_progress(&jobs);
        }
    });
    Ok(report(&jobs)? && is_complete)
}

fn show_progress(jobs: &[Job]) {
    let start = Instant::now();
    loop {
        let done = jobs.iter().filter(|job| matches!(*job.state(), State::Done(_))).count();
        if done == jobs.len() {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
            return;
        }
        let running = jobs.iter().filter(|job| matches!(*job.state(), State::Running));
        let names = running.map(|job| job.name.as_str()).collect::<Vec<_>>().join(", ");
        let (bar, seconds) = ("#".repeat(BAR_WIDTH * done / jobs.len()), start.elapsed().as_secs());
        let line = format!("[{bar:-<BAR_WIDTH$}] {done}/{} {seconds} s {names:.MAX_NAMES_WIDTH$}", jobs.len());
        let _ = write!(std::io::stderr(), "{CLEAR_LINE}{line}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn report(jobs: &[Job]) -> Result<bool> {
    let (mut rows, mut failures) = (vec![["SERVER", "STATE", "WHY"].map(str::to_owned)], Vec::new());
    for job in jobs {
        let (state, why) = match &*job.state() {
            State::Done(Readiness::WillAsk(why)) => ("will ask", why.clone()),
            State::Done(Readiness::CannotWork(why)) => {
                let why = why.trim_start_matches(&format!("{}: ", job.name));
                failures.push(format!("{}: {why}", job.name));
                ("cannot work", why.lines().next().unwrap_or_default().to_owned())
            }
            _ => ("ready", String::new()),
        };
        rows.push([job.name.clone(), state.into(), printable(&why)]);
    }
    output::print(&output::table(&rows))?;
    for failure in &failures {
        stderr::say(failure);
    }
    Ok(failures.is_empty())
}
