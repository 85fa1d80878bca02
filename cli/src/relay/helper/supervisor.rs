//! The helper's hold on one supervisor.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bulkhead_policy::Permission;
use bulkhead_profiles::MissingPermission;
use bulkhead_shim::helper::Channel;
use bulkhead_shim::process::Handle;
use bulkhead_supervisor::link::{Greeting, News, RELAYED_FLAG, Report, Request, contacts};
use bulkhead_supervisor::poll::wait_for;
use nix::sys::signal::Signal;
use rustix::pipe::{PipeFlags, pipe_with};
use serde_json::Value;

/// A supervisor whose server has just ended may first wait for a host to take its last bytes.
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

pub struct Supervisor {
    process: Handle,
    /// Until the supervisor has closed it, as it does when it becomes a server that has no sandbox.
    channel: Option<Channel>,
    pub started: Instant,
    pub could_observe_more: bool,
    /// Once it has planned.
    manifest: Option<Value>,
    /// Whether its sandbox runs, so that it answers requests.
    is_launched: bool,
    /// Those that it has reported, and the relay has not had.
    lacks: Vec<MissingPermission>,
    status: Option<u8>,
}

/// This process's own, with the flag that makes it a supervisor.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let end_of_flags = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    arguments.insert(end_of_flags, format!("--{RELAYED_FLAG}").into());
    arguments
}

impl Supervisor {
    /// Adds to `descriptors` those that the relay gets.
    pub fn start(greeting: &Greeting, news: &News, descriptors: &mut Vec<OwnedFd>) -> Result<Self> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) = (pipe()?, pipe()?, pipe()?);
        let ((channel, theirs), (from_gate, contacts)) = (Channel::pair()?, contacts::pipe()?);
        channel.send(greeting, [stdin, contacts].into_iter().chain(news.descriptors()?).collect())?;
        // This very file, so that an upgrade during the session does not put another version at the other end.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("bulkhead").args(arguments()).stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(stderr);
        let process = Handle::open(command.spawn().context("cannot start the server's supervisor")?.id().try_into()?)?;
        descriptors.extend([to_stdin, from_stdout, from_stderr, process.as_fd().try_clone_to_owned()?, from_gate]);
        Ok(Self {
            process,
            channel: Some(channel),
            started: Instant::now(),
            could_observe_more: false,
            manifest: None,
            is_launched: false,
            lacks: Vec::new(),
            status: None,
        })
    }

    pub fn terminate(&self) {
        let _ = self.process.signal(Signal::SIGTERM as i32);
    }

    /// One that has no sandbox is the server itself, which may ignore SIGTERM.
    pub fn end(&mut self) -> Result<()> {
        self.terminate();
        if !self.process.ends_within(Some(TIME_TO_ANSWER))? {
            self.process.signal(Signal::SIGKILL as i32)?;
        }
        self.reap().map(drop)
    }

    pub fn reap(&mut self) -> Result<u8> {
        let status = self.status.map_or_else(|| self.process.reap(), Ok)?;
        self.status = Some(status);
        self.read_reports();
        self.channel = None;
        Ok(status)
    }

    /// Takes in the next report, if one comes in time. Returns it if it answers a request.
    fn next_report(&mut self, patience: Duration) -> Option<Option<Report>> {
        let channel = self.channel.as_ref()?;
        wait_for(&[((), Some(channel.as_fd()))], Some(patience)).ok()?.first()?;
        let Ok(Some((report, _))) = channel.receive() else {
            self.channel = None;
            return None;
        };
        match report {
            Report::Planned { manifest } => self.manifest = Some(manifest),
            Report::Launched { could_observe_more } => {
                (self.is_launched, self.could_observe_more) = (true, could_observe_more);
            }
            Report::Ended(lacks) => {
                self.lacks.extend(lacks);
                self.channel = None;
            }
            Report::Collected(lacks) => {
                self.lacks.extend(lacks);
                return Some(Some(Report::Collected(Vec::new())));
            }
            answer @ (Report::Reloaded { .. } | Report::Forwarded(_)) => return Some(Some(answer)),
        }
        Some(None)
    }

    fn read_reports(&mut self) {
        while self.next_report(Duration::ZERO).is_some() {}
    }

    /// `None` if there is no sandbox to answer.
    fn ask(&mut self, request: &Request) -> Option<Report> {
        self.read_reports();
        // A server can answer before its supervisor has got round to saying that it runs.
        while self.manifest.is_some() && !self.is_launched && self.next_report(Duration::from_millis(100)).is_some() {}
        if !self.is_launched {
            return None;
        }
        self.channel.as_ref()?.send(request, Vec::new()).ok()?;
        loop {
            if let Some(answer) = self.next_report(TIME_TO_ANSWER)? {
                return Some(answer);
            }
        }
    }

    pub fn manifest(&mut self) -> Option<Value> {
        self.read_reports();
        self.manifest.clone()
    }

    pub fn collect(&mut self, has_failed: bool) -> Vec<MissingPermission> {
        self.ask(&Request::Collect { has_failed });
        std::mem::take(&mut self.lacks)
    }

    pub fn forward_callback(&mut self, port: u16) -> Result<()> {
        match self.ask(&Request::ForwardCallback(port)) {
            Some(Report::Forwarded(outcome)) => outcome.map_err(anyhow::Error::msg),
            _ => bail!("the server has ended since it asked"),
        }
    }

    /// Returns whether its server needs a new sandbox. One that is still starting may have read the old approvals.
    pub fn reload(&mut self, for_session: &[Permission]) -> bool {
        match self.ask(&Request::Reload { for_session: for_session.into() }) {
            Some(Report::Reloaded { needs_new_sandbox }) => needs_new_sandbox,
            _ => self.channel.is_some(),
        }
    }
}
