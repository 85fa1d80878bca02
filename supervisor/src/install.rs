//! Runs an install. Each step is a launch like any other, in a process of its own: one process can launch only once.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bulkhead_egress::PROXY_VARIABLES;
use bulkhead_profiles::{Dirs, Errand, Terms};
use bulkhead_settings::input;
use bulkhead_store::image::PULLER;
use bulkhead_store::{Change, Output, Runner, Step, Versions};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

use crate::audit::{Event, Log};
use crate::progress::Progress;
use crate::{Client, OWN_FAILURE, stderr};

/// The subcommand by which this program becomes [`run_step`].
pub const STEP_COMMAND: &str = "install-step";

const STEP_TIME: Duration = Duration::from_secs(30 * 60);
const TICK: Duration = Duration::from_millis(100);
/// How much of the end of an installer's output is kept.
const KEPT_BYTES: usize = 64 << 10;

/// What a step's process reads on stdin. The logins' values are in its environment.
#[derive(Serialize, Deserialize)]
struct Brief<S> {
    step: S,
    terms: Terms,
    logins: Vec<String>,
}

pub fn install(errand: &Errand, versions: Versions, dirs: &Dirs) -> Result<Change> {
    let (server, label) = (&errand.terms.server, errand.want.order.label());
    let progress = Progress::new(format!("{server}: installing {label}"));
    let mut steps = Steps { terms: &errand.terms, progress, notices: Vec::new() };
    let change = dirs.store().shelf(&errand.want).install(&errand.want, versions, &errand.tools, &mut steps);
    steps.progress.finish();
    let change = change.with_context(|| format!("{server}: cannot install {label}"))?;
    steps.notices.iter().for_each(|notice| stderr::say(notice));
    if change.installed {
        Log::new(dirs, server, None)?.record(Event::Install { packages: &change.new.packages })?;
    }
    Ok(change)
}

/// Ends with 0 or 1 as the installer does, so that no package can pose as a failure of Bulkhead's own.
pub fn run_step(dirs: &Dirs, client: Client) -> Result<u8> {
    let Brief::<Step> { mut step, terms, logins } = serde_json::from_reader(std::io::stdin())?;
    if step.runtime.ends_with(PULLER) {
        step.runtime = crate::mountable_program(&step.runtime, dirs)?;
        step.command[0] = step.runtime.display().to_string();
    }
    let plan = bulkhead_profiles::plan_step(&step, &terms, &logins, dirs)?;
    Ok(crate::run(&plan, dirs, client, None, crate::Mode::Serve)?.min(1))
}

struct Steps<'a> {
    terms: &'a Terms,
    progress: Progress,
    /// What the steps' own supervisors said, such as a host that was blocked.
    notices: Vec<String>,
}

impl Runner for Steps<'_> {
    fn run(&mut self, step: &Step) -> Result<Output> {
        let mut answer = File::from(memfd_create("answer", MemfdFlags::CLOEXEC)?);
        let stdout = if step.is_question { answer.try_clone()?.into() } else { Stdio::null() };
        let mut child = self.start(step, stdout).context("cannot start the installer's sandbox")?;
        let text = self.watch(&mut child, &step.doing);
        if text.is_err() {
            child.kill()?;
        }
        let (status, text) = (child.wait()?, text?);
        let label = format!("[{}] ", self.terms.server);
        let own_lines = text.lines().filter(|line| line.starts_with("bulkhead: ") || line.starts_with("  "));
        let own_text = own_lines.collect::<Vec<_>>().join("\n");
        let messages = own_text.strip_prefix("bulkhead: ").into_iter().flat_map(|all| all.split("\nbulkhead: "));
        if status.code().is_none_or(|code| code >= OWN_FAILURE.into()) {
            bail!("{}", messages.last().unwrap_or("the installer's sandbox was killed"));
        }
        if step.is_question && status.success() {
            answer.rewind()?;
            return Ok(Output { succeeded: true, text: input::text(answer, input::LARGE)? });
        }
        if status.success() {
            messages.for_each(|message| self.notice(message.to_owned()));
        }
        let lines = text.lines().map(|line| line.strip_prefix(&label).unwrap_or(line));
        Ok(Output { succeeded: status.success(), text: lines.collect::<Vec<_>>().join("\n") })
    }

    fn notice(&mut self, message: String) {
        if !self.notices.contains(&message) {
            self.notices.push(message);
        }
    }

    fn wait(&mut self) {
        self.progress.show("waiting for another install of it");
        std::thread::sleep(TICK);
    }
}

impl Steps<'_> {
    fn start(&self, step: &Step, stdout: Stdio) -> Result<Child> {
        let mut command = Command::new("/proc/self/exe");
        command.arg(STEP_COMMAND).envs(&step.logins).stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped());
        for name in PROXY_VARIABLES.iter().filter(|name| std::env::var_os(name).is_none()) {
            command.envs(step.proxy.iter().map(|proxy| (name, proxy)));
        }
        let mut child = command.spawn()?;
        let brief = Brief { step, terms: self.terms.clone(), logins: step.logins.keys().cloned().collect() };
        child.stdin.take().context("it has no stdin")?.write_all(&serde_json::to_vec(&brief)?)?;
        Ok(child)
    }

    /// Returns the end of the child's stderr. No thread does the reading, since this process may yet have to launch.
    fn watch(&mut self, child: &mut Child, doing: &str) -> Result<String> {
        let mut output = child.stderr.take().context("it has no stderr")?;
        let (start, tick, mut kept, mut buffer) = (Instant::now(), Timespec::try_from(TICK)?, Vec::new(), [0; 4096]);
        while start.elapsed() < STEP_TIME {
            self.progress.show(doing);
            if retry_on_intr(|| poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&tick)))? == 0 {
                continue;
            }
            match output.read(&mut buffer)? {
                0 => return Ok(String::from_utf8_lossy(&kept).into_owned()),
                length => kept.extend_from_slice(&buffer[..length]),
            }
            if kept.len() > 2 * KEPT_BYTES {
                // From the start of a line, whose label tells who wrote it.
                let cut = kept[KEPT_BYTES..].iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1);
                kept.drain(..KEPT_BYTES + cut);
            }
        }
        bail!("{doing} took more than {} minutes\n  check the package, and the network", STEP_TIME.as_secs() / 60)
    }
}
