//! Waits for whatever can end a server. While nothing happens, it does not wake.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_policy::{Memory, Permission};
use bulkhead_profiles::{MissingPermission, Sandbox};
use bulkhead_shim::cgroup::{Cgroup, OutOfMemory};
use bulkhead_shim::{Container, console};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use crate::OWN_FAILURE;
use crate::audit::{Event, Reporter};
use crate::evidence::Evidence;
use crate::exit::KILLED;
use crate::gate::OpenGate;
use crate::homes::HomeWatch;
use crate::link::{Link, Report, Request};
use crate::masks::{Breach, Masks};
use crate::memory::MemoryWatch;
use crate::orders::{HELPER_HAS_ENDED, Order};
use crate::poll::wait_for;
use crate::reload::{Replanner, without_approvals};
use crate::running::{GRACE, StatsSocket};
use crate::stderr::Copier;

/// The memory alarm comes before the kill is counted, so the count is read again, this often and for this long.
const MEMORY_CHECKS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(5));
/// A neighbour may have used up the container's tasks, which must not end this server.
const THREAD_RETRY: Duration = Duration::from_millis(50);

pub struct Supervisor<'a, 'plan> {
    pub sandbox: &'a Sandbox,
    pub container: &'a Container,
    pub cgroup: Option<&'a Cgroup>,
    pub reporter: &'a Reporter,
    pub copier: &'a mut Copier,
    pub gate: &'a mut OpenGate,
    pub inputs: Inputs,
    pub console: Option<&'a console::Relay>,
    pub masks: Option<&'a mut Masks<'plan>>,
    pub home: Option<&'a mut HomeWatch>,
    pub evidence: Option<&'a mut Evidence>,
    /// Until the relay's helper has gone.
    pub link: Option<&'a Link>,
}

/// The descriptors that only the supervisor's loop reads.
pub struct Inputs {
    pub signals: SignalFd,
    /// The client's pidfd, until it has died.
    pub client: Option<OwnedFd>,
    pub stats_socket: Option<StatsSocket>,
    pub replanner: Option<Replanner>,
    pub memory_watch: Option<MemoryWatch>,
}

/// What wakes the loop.
#[derive(Clone, Copy, PartialEq)]
enum Wake {
    ServerEnded,
    Signal,
    ClientDied,
    HelperEnded,
    MemoryAlarm,
    /// Something has changed in a folder that holds protected files.
    FolderChanged,
    StatsRequest,
    RelaysRequest,
    /// The server has used the network for the first time, so the gate needs its thread.
    FirstNetworkUse,
    /// The same for stderr and its copier.
    FirstStderrUse,
}

/// What the loop has to come back to, even if nothing wakes it.
#[derive(Default)]
struct Timers {
    kill_at: Option<Instant>,
    check_memory_until: Option<Instant>,
    /// The gate or the copier could not start its thread.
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
        if let Some(bytes) = self.home.as_mut().and_then(|home| home.finish(self.reporter)) {
            self.note(MissingPermission::Disk(bytes));
            is_over_limit = true;
        }
        let has_met_limit = self.inputs.memory_watch.as_ref().is_some_and(|watch| watch.has_met_limit);
        let cause =
            if has_met_limit { Some(OutOfMemory::OwnLimit) } else { self.cgroup.and_then(Cgroup::out_of_memory) };
        if let Some(cause) = cause {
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
            if events.contains(&Wake::StatsRequest) {
                self.answer_stats();
            }
            if events.contains(&Wake::RelaysRequest) && !has_ended {
                self.answer_relay();
            }
            if events.contains(&Wake::MemoryAlarm)
                && let Some(watch) = &self.inputs.memory_watch
            {
                watch.reset_alarm()?;
                timers.check_memory_until = Some(Instant::now() + MEMORY_CHECKS.1);
            }
            if has_ended || self.must_be_killed(&timers) {
                return Ok(None);
            }
            ensure!(!events.contains(&Wake::HelperEnded), "ended, because {HELPER_HAS_ENDED}\n  start it again");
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
        let (gate, copier) =
            if timers.retry_thread { (None, None) } else { (self.gate.gate.wake_fd(), self.copier.wake_fd()) };
        let sources = [
            (Wake::ServerEnded, Some(self.container.as_fd())),
            (Wake::Signal, Some(self.inputs.signals.as_fd())),
            (Wake::ClientDied, self.inputs.client.as_ref().map(AsFd::as_fd)),
            (Wake::HelperEnded, Some(self.reporter.helper.as_fd())),
            (Wake::MemoryAlarm, self.inputs.memory_watch.as_ref().map(AsFd::as_fd)),
            (Wake::FolderChanged, self.masks.as_ref().map(|masks| masks.as_fd())),
            (Wake::StatsRequest, self.inputs.stats_socket.as_ref().map(|stats_socket| stats_socket.0.as_fd())),
            (Wake::RelaysRequest, self.link.map(AsFd::as_fd)),
            (Wake::FirstNetworkUse, gate),
            (Wake::FirstStderrUse, copier),
        ];
        wait_for(&sources, timeouts.into_iter().flatten().min())
    }

    /// Returns whether a thread that is needed could not be started.
    fn start_threads(&mut self, events: &[Wake]) -> Result<bool> {
        let mut is_missing = false;
        if events.contains(&Wake::FirstNetworkUse) {
            self.gate.gate.wake()?;
            is_missing |= self.gate.gate.wake_fd().is_some();
        }
        if events.contains(&Wake::FirstStderrUse) {
            self.copier.wake();
            is_missing |= self.copier.wake_fd().is_some();
        }
        Ok(is_missing)
    }

    /// `bulkhead allow` asks too, and so knows when its approval holds. Under a relay, the helper says when to reload.
    fn answer_stats(&mut self) {
        if self.link.is_none()
            && self.inputs.replanner.as_mut().is_some_and(Replanner::approvals_have_changed)
            && self.reload(&[])
        {
            self.reporter.say("has its hosts as they are allowed now; all else that has changed takes a new start");
        }
        if let Some(stats_socket) = &self.inputs.stats_socket {
            stats_socket.answer(&self.gate.gate.traffic());
        }
    }

    fn answer_relay(&mut self) {
        let Some(link) = self.link else { return };
        match link.request() {
            Some(Request::Collect { has_failed }) => {
                link.news.clear();
                let lacks = self.evidence.as_mut().map(|it| it.take(self.gate, self.home.as_deref_mut(), self.cgroup));
                let mut lacks = lacks.unwrap_or_default();
                if has_failed && !self.sandbox.decision.uses_catalog {
                    lacks.extend(self.ports_cut_off());
                }
                link.report(&Report::Collected(lacks));
            }
            Some(Request::ForwardCallback(port)) => {
                link.report(&Report::Forwarded(self.gate.forward_callback(port).map_err(|error| format!("{error:#}"))));
            }
            Some(Request::Reload { for_session }) => {
                link.report(&Report::Reloaded { needs_new_sandbox: self.reload(&for_session) });
            }
            None => self.link = None,
        }
    }

    /// A port that the kernel has chosen is known to no program outside.
    fn ports_cut_off(&self) -> Vec<MissingPermission> {
        const FIXED_PORTS: std::ops::Range<u16> = 1024..32768;
        let mut ports = self.evidence.as_ref().map(|it| it.observer.listened_on()).unwrap_or_default();
        ports.retain(|port| {
            FIXED_PORTS.contains(port) && self.gate.is_cut_off(*port) && !self.sandbox.network.listen.contains(port)
        });
        ports.into_iter().take(3).map(MissingPermission::Listen).collect()
    }

    /// Returns whether only a new sandbox can give the server what it should have now.
    fn reload(&mut self, for_session: &[Permission]) -> bool {
        if self.inputs.replanner.is_none() {
            return true;
        }
        let planned = self.reporter.helper.ask(&Order::Replan(for_session.into()));
        let applied = planned.and_then(|(rules, has_more_changes): (_, bool)| {
            let is_complete = self.gate.set_rules(rules)?;
            Ok(has_more_changes || !is_complete)
        });
        applied.unwrap_or_else(|error| {
            self.reporter.say(&format!("keeps none of its approved hosts until its next start: {error:#}"));
            let _ = self.gate.set_rules(without_approvals(self.sandbox));
            true
        })
    }

    fn note(&self, lack: MissingPermission) {
        if let Some(evidence) = &self.evidence {
            evidence.observer.add(lack);
        }
    }

    fn must_be_killed(&mut self, timers: &Timers) -> bool {
        if timers.check_memory_until.is_some()
            && let (Some(watch), Some(cgroup)) = (&mut self.inputs.memory_watch, self.cgroup)
            && watch.server_must_end(cgroup)
        {
            return true;
        }
        timers.kill_at.is_some_and(|at| at <= Instant::now())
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
        let limit = self.sandbox.limits.memory;
        if cause == OutOfMemory::OwnLimit {
            self.note(MissingPermission::Memory);
        }
        self.reporter.say(&match cause {
            OutOfMemory::OwnLimit => format!(
                "ended at its memory limit of {limit}\n  to raise it, {}",
                self.sandbox.advice.limit_below(
                    &self.sandbox.decision.ceilings,
                    "memory",
                    &Memory(limit.0.saturating_mul(2)).to_string()
                )
            ),
            OutOfMemory::Outside => format!(
                "ended below its own memory limit of {limit}, because its container or the machine ran out\n  \
                 raise the container's limit, or run fewer servers"
            ),
        });
        self.reporter.record(Event::OutOfMemory);
    }
}
