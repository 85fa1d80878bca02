//! Runs an install. Each step is a launch like any other, in a process of its own: one process can launch only once.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bulkhead_egress::PROXY_VARIABLES;
use bulkhead_profiles::{Dirs, InstallRequest, Terms};
use bulkhead_settings::input;
use bulkhead_store::{Change, Diagnostic, DiagnosticCode, Output, Runner, Step, Versions};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

use crate::audit::{Event, Log};
use crate::progress::Progress;
use crate::step_channel::{Message, Parent};
use crate::step_report::{StepReport, puller_failure};
use crate::{Client, OWN_FAILURE, stderr};

/// The subcommand by which this program becomes [`run_step`].
pub const STEP_COMMAND: &str = "install-step";

const STEP_TIME: Duration = Duration::from_secs(30 * 60);
const TICK: Duration = Duration::from_millis(100);

/// What a step's process reads from its channel. The credentials' values are in its environment.
#[derive(Serialize, Deserialize)]
struct StepRequest<S> {
    step: S,
    terms: Terms,
    logins: Vec<String>,
}

pub fn install(request: &InstallRequest, versions: Versions, dirs: &Dirs) -> Result<Change> {
    let (server, label) = (&request.terms.server, request.want.order.label());
    let progress = Progress::new(format!("{server}: installing {label}"));
    let mut steps = Steps { terms: &request.terms, progress, notices: Vec::new() };
    let change = dirs.store().package_dir(&request.want).install(&request.want, versions, &request.tools, &mut steps);
    steps.progress.finish();
    let change = change.with_context(|| format!("{server}: cannot install {label}"))?;
    for notice in &steps.notices {
        stderr::say(notice);
    }
    if change.installed {
        Log::new(dirs, server, None)?.record(Event::Install { packages: &change.new.packages })?;
    }
    Ok(change)
}

/// Ends with 0 or 1 as the installer does, so that no package can pose as a failure of Bulkhead's own.
pub fn run_step(dirs: &Dirs, client: Client) -> Result<u8> {
    let parent = Parent::take_from_stdin()?;
    match launch_installer(parent, dirs, client) {
        Ok(status) => Ok(status.min(1)),
        Err(error) => {
            parent.send(&Message::Failed(Diagnostic::new(DiagnosticCode::Other, &format!("{error:#}"))));
            Ok(OWN_FAILURE)
        }
    }
}

fn launch_installer(parent: &Parent, dirs: &Dirs, client: Client) -> Result<u8> {
    let StepRequest::<Step> { mut step, terms, logins } = parent.receive()?;
    if step.is_pull() {
        step.runtime = crate::mountable_program(&step.runtime, dirs)?;
        step.command[0] = step.runtime.display().to_string();
    }
    let plan = bulkhead_profiles::plan_step(&step, &terms, &logins, dirs)?;
    crate::run_confined(&plan, dirs, client.into(), None, crate::Mode::Serve)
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
        let stdout = if step.is_question || step.is_pull() { answer.try_clone()?.into() } else { Stdio::null() };
        let (mut child, channel) = self.start(step, stdout).context("cannot start the installer's sandbox")?;
        let report = self.watch(channel, &step.doing);
        if report.is_err() {
            child.kill()?;
        }
        let (status, report) = (child.wait()?, report?);
        if let Some(failure) = report.failure {
            bail!(failure);
        }
        let succeeded = match status.code() {
            Some(0) => true,
            Some(1) => false,
            Some(_) => bail!("cannot start the installer's sandbox"),
            None => bail!("the installer's sandbox was killed"),
        };
        answer.rewind()?;
        if succeeded && step.is_question {
            return Ok(Output { succeeded, text: input::text(answer, input::LARGE)?, ..Output::default() });
        }
        if succeeded {
            for notice in &report.notices {
                self.notice(notice.to_string());
            }
        }
        let puller_failure = if !succeeded && step.is_pull() { puller_failure(answer) } else { None };
        Ok(Output { succeeded, text: report.printed(), notices: report.notices, puller_failure })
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
    fn start(&self, step: &Step, stdout: Stdio) -> Result<(Child, UnixStream)> {
        let (mut channel, childs_end) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg(STEP_COMMAND).envs(&step.logins).stdin(OwnedFd::from(childs_end)).stdout(stdout);
        for name in PROXY_VARIABLES.iter().filter(|name| std::env::var_os(name).is_none()) {
            command.envs(step.proxy.iter().map(|proxy| (name, proxy)));
        }
        if let Some(hosts) = step.hosts_without_proxy() {
            let callers = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY")).unwrap_or_default();
            command.env("no_proxy", format!("{callers},{hosts}"));
        }
        let child = command.spawn()?;
        // It holds a copy of the child's end, with which a write to a child that has died could wait for ever.
        drop(command);
        let request = StepRequest { step, terms: self.terms.clone(), logins: step.logins.keys().cloned().collect() };
        channel.write_all(&serde_json::to_vec(&request)?)?;
        channel.shutdown(Shutdown::Write)?;
        Ok((child, channel))
    }

    /// Reads the channel to its end. No thread does the reading, since this process may yet have to launch.
    fn watch(&mut self, mut channel: UnixStream, doing: &str) -> Result<StepReport> {
        let (start, tick) = (Instant::now(), Timespec::try_from(TICK)?);
        let (mut report, mut buffer) = (StepReport::default(), [0; 4096]);
        while start.elapsed() < STEP_TIME {
            self.progress.show(doing);
            if retry_on_intr(|| poll(&mut [PollFd::new(&channel, PollFlags::IN)], Some(&tick)))? == 0 {
                continue;
            }
            match channel.read(&mut buffer) {
                Ok(0) => return Ok(report),
                // The child has ended before it read its request.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(report),
                length => report.receive(&buffer[..length?])?,
            }
        }
        bail!("{doing} took more than {} minutes\n  check the package, and the network", STEP_TIME.as_secs() / 60)
    }
}
