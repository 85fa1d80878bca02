//! Waits for whatever can end a server. While nothing happens, it does not wake.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_egress::Gate;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_shim::cgroup::{Cgroup, OutOfMemory};
use bulkhead_shim::{Container, console};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use crate::OWN_FAILURE;
use crate::audit::{Event, Reporter};
use crate::exit::KILLED;
use crate::homes::HomeWatch;
use crate::masks::{Breach, Masks};
use crate::poll::wait_for;
use crate::running::{GRACE, StatsSocket};
use crate::stderr::Relay;

/// The memory alarm comes before the kill is counted, so the count is read again, this often and for this long.
const MEMORY_CHECKS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(5));
/// A neighbour may have used up the container's tasks, which must not end this server.
const THREAD_RETRY: Duration = Duration::from_millis(50);

pub struct Supervisor<'a, 'plan> {
    pub name: &'a ServerName,
    pub container: &'a Container,
    pub cgroup: Option<&'a Cgroup>,
    pub limits: Limits,
    pub reporter: &'a Reporter,
    pub relay: &'a mut Relay,
    pub gate: &'a mut Gate,
    pub inputs: Inputs,
    pub console: Option<&'a console::Relay>,
    pub masks: Option<&'a mut Masks<'plan>>,
    pub home: Option<HomeWatch>,
}

/// The descriptors that only the supervisor's loop reads.
pub struct Inputs {
    pub signals: SignalFd,
    /// The client's pidfd, until it has died.
    pub client: Option<OwnedFd>,
    pub stats_socket: Option<StatsSocket>,
    /// Only on cgroup v1, where the kernel kills one process at the limit, and not the whole server.
    pub memory_alarm: Option<OwnedFd>,
}

/// What wakes the loop.
#[derive(Clone, Copy, PartialEq)]
enum Wake {
    ServerEnded,
    Signal,
    ClientDied,
    MemoryAlarm,
    /// Something has changed in a folder that holds protected files.
    FolderChanged,
    StatsRequest,
    /// The server has used the network for the first time, so the gate needs its thread.
    FirstNetworkUse,
    /// The same for stderr and its relay.
    FirstStderrUse,
}

/// What the loop has to come back to, even if nothing wakes it.
#[derive(Default)]
struct Timers {
    kill_at: Option<Instant>,
    check_memory_until: Option<Instant>,
    /// The gate or the relay could not start its thread.
    retry_thread: bool,
}

impl Supervisor<'_, '_> {
    pub fn run_to_end(mut self) -> Result<u8> {
        let mut verdict = self.await_end();
        self.container.signal(Signal::SIGKILL)?;
        let own_status = self.container.wait()?;
        if let (Ok(None), Some(masks)) = (&verdict, &mut self.masks) {
            verdict = match masks.finish(self.reporter) {
                Ok(Some(breach)) => Ok(Some(self.report_breach(&breach))),
                Ok(None) => Ok(None),
                Err(error) => Err(error),
            };
        }
        let mut is_over_limit = false;
        if let Some(home) = self.home.take() {
            is_over_limit = home.finish(self.reporter);
        }
        if let Some(cause) = self.cgroup.and_then(Cgroup::out_of_memory) {
            self.report_memory(cause);
            is_over_limit = true;
        }
        let status = verdict?.unwrap_or(own_status);
        Ok(if is_over_limit { KILLED } else { status })
    }

    /// Returns when the server has ended or has to, with the status to give if that is not the server's own.
    fn await_end(&mut self) -> Result<Option<u8>> {
        let mut timers = Timers::default();
        loop {
            let events = self.wait(&mut timers)?;
            let has_ended = events.contains(&Wake::ServerEnded);
            // First, since a protected file may be without its mask.
            if !has_ended && let Some(status) = self.keep_masks(events.contains(&Wake::FolderChanged))? {
                return Ok(Some(status));
            }
            timers.retry_thread = self.start_threads(&events)?;
            if events.contains(&Wake::StatsRequest)
                && let Some(stats_socket) = &self.inputs.stats_socket
            {
                stats_socket.answer(&self.gate.traffic());
            }
            if events.contains(&Wake::MemoryAlarm)
                && let Some(alarm) = &self.inputs.memory_alarm
            {
                rustix::io::read(alarm, &mut [0; 8])?;
                timers.check_memory_until = Some(Instant::now() + MEMORY_CHECKS.1);
            }
            if has_ended || self.must_be_killed(&timers) {
                return Ok(None);
            }
            if events.contains(&Wake::Signal)
                && let Some(info) = self.inputs.signals.read_signal()?
            {
                self.forward(Signal::try_from(info.ssi_signo.cast_signed())?, &mut timers)?;
            }
            if events.contains(&Wake::ClientDied) {
                self.inputs.client = None;
                self.forward(Signal::SIGTERM, &mut timers)?;
            }
        }
    }

    /// Sleeps until something happens, or a timer is due.
    fn wait(&mut self, timers: &mut Timers) -> Result<Vec<Wake>> {
        let now = Instant::now();
        if timers.check_memory_until.is_some_and(|until| until <= now) {
            timers.check_memory_until = None;
        }
        let home_watch_due = match &mut self.home {
            Some(home) => home.begin_when_due(self.container, self.reporter),
            None => None,
        };
        let timeouts = [
            timers.kill_at.map(|at| at.saturating_duration_since(now)),
            timers.check_memory_until.map(|_| MEMORY_CHECKS.0),
            timers.retry_thread.then_some(THREAD_RETRY),
            home_watch_due,
            self.masks.as_ref().and_then(|masks| masks.next_work()),
        ];
        // These stay readable until their thread runs, so the loop would spin.
        let (gate, relay) =
            if timers.retry_thread { (None, None) } else { (self.gate.wake_fd(), self.relay.wake_fd()) };
        let sources = [
            (Wake::ServerEnded, Some(self.container.as_fd())),
            (Wake::Signal, Some(self.inputs.signals.as_fd())),
            (Wake::ClientDied, self.inputs.client.as_ref().map(AsFd::as_fd)),
            (Wake::MemoryAlarm, self.inputs.memory_alarm.as_ref().map(AsFd::as_fd)),
            (Wake::FolderChanged, self.masks.as_ref().map(|masks| masks.as_fd())),
            (Wake::StatsRequest, self.inputs.stats_socket.as_ref().map(|stats_socket| stats_socket.0.as_fd())),
            (Wake::FirstNetworkUse, gate),
            (Wake::FirstStderrUse, relay),
        ];
        wait_for(&sources, timeouts.into_iter().flatten().min())
    }

    /// Returns whether a thread that is needed could not be started.
    fn start_threads(&mut self, events: &[Wake]) -> Result<bool> {
        let mut is_missing = false;
        if events.contains(&Wake::FirstNetworkUse) {
            self.gate.wake()?;
            is_missing |= self.gate.wake_fd().is_some();
        }
        if events.contains(&Wake::FirstStderrUse) {
            self.relay.wake();
            is_missing |= self.relay.wake_fd().is_some();
        }
        Ok(is_missing)
    }

    fn must_be_killed(&self, timers: &Timers) -> bool {
        let met_limit = timers.check_memory_until.is_some() && self.cgroup.and_then(Cgroup::out_of_memory).is_some();
        met_limit || timers.kill_at.is_some_and(|at| at <= Instant::now())
    }

    fn forward(&self, signal: Signal, timers: &mut Timers) -> Result<()> {
        match self.console {
            Some(console) if signal == Signal::SIGWINCH => console.resize(),
            _ => self.container.signal(signal)?,
        }
        if signal == Signal::SIGTERM && timers.kill_at.is_none() {
            timers.kill_at = Some(Instant::now() + GRACE);
        }
        Ok(())
    }

    /// Returns a status if the server has to end.
    fn keep_masks(&mut self, has_changes: bool) -> Result<Option<u8>> {
        let Some(masks) = &mut self.masks else { return Ok(None) };
        if !has_changes && masks.next_work() != Some(Duration::ZERO) {
            return Ok(None);
        }
        match masks.handle_changes(self.reporter) {
            Ok(None) => Ok(None),
            Ok(Some(breach)) => {
                // Before anything that could wait.
                self.container.signal(Signal::SIGKILL)?;
                Ok(Some(self.report_breach(&breach)))
            }
            // The helper cannot look into a sandbox that is ending by itself.
            Err(_) if !self.container.process().has_mounts() => Ok(None),
            Err(error) => Err(error.context("ended, because its masks cannot be kept in place")),
        }
    }

    fn report_breach(&self, Breach { path, cause }: &Breach) -> u8 {
        self.reporter
            .say(&format!("ended, because {} {cause}\n  check it, and start the server again", path.display()));
        self.reporter.record(Event::MaskReplaced { path: &path.to_string_lossy() });
        OWN_FAILURE
    }

    fn report_memory(&self, cause: OutOfMemory) {
        let limit = self.limits.memory;
        self.reporter.say(&match cause {
            OutOfMemory::OwnLimit => format!(
                "ended at its memory limit of {limit}\n  to raise it, pass --memory, or set `memory` in {} of the policy",
                self.name.table()
            ),
            OutOfMemory::Outside => format!(
                "ended below its own memory limit of {limit}, because its container or the machine ran out\n  \
                 raise the container's limit, or run fewer servers"
            ),
        });
        self.reporter.record(Event::OutOfMemory);
    }
}
