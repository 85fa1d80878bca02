//! Waits for whatever can end a server. While nothing happens, it does not wake.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_egress::Gate;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_shim::cgroup::{Cgroup, OutOfMemory};
use bulkhead_shim::{Container, console};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::audit::{Event, Reporter};
use crate::homes::HomeWatch;
use crate::masks::{Breach, Masks};
use crate::running::Counter;
use crate::stderr::Relay;
use crate::{Client, OWN_FAILURE};

/// How long a server has between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(2);
/// The memory alarm comes before the kill is counted, so the count is read again, this often and for this long.
const MEMORY_CHECKS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(5));
/// A neighbour may have used up the container's tasks, which must not end this server.
const THREAD_RETRY: Duration = Duration::from_millis(50);
pub const KILLED: u8 = 128 + Signal::SIGKILL as u8;

pub struct Supervisor<'a, 'plan> {
    pub name: &'a ServerName,
    pub container: &'a Container,
    pub cgroup: Option<&'a Cgroup>,
    pub limits: Limits,
    pub reporter: &'a Reporter,
    pub relay: &'a mut Relay,
    pub gate: &'a mut Gate,
    pub counter: Option<Counter>,
    pub console: Option<&'a console::Relay>,
    pub masks: Option<&'a mut Masks<'plan>>,
    pub home: Option<HomeWatch>,
}

impl Supervisor<'_, '_> {
    pub fn run_to_end(&mut self, signals: SignalFd, client: Client, memory_alarm: Option<OwnedFd>) -> Result<u8> {
        let mut verdict = self.await_end(&signals, client.pidfd, memory_alarm);
        self.container.signal(Signal::SIGKILL)?;
        let own_status = self.container.wait()?;
        if let (Ok(None), Some(masks)) = (&verdict, &mut self.masks) {
            verdict = masks.finish(self.reporter).map(|breach| breach.map(|breach| self.report_breach(&breach)));
        }
        let out_of_disk = self.home.take().is_some_and(|home| home.finish(self.reporter)).then_some(KILLED);
        let out_of_memory = self.cgroup.and_then(Cgroup::out_of_memory).map(|cause| self.report_memory(cause));
        Ok(out_of_memory.or(out_of_disk).or(verdict?).unwrap_or(own_status))
    }

    /// Returns when the server has ended or has to, with the status to give if that is not the server's own.
    fn await_end(
        &mut self,
        signals: &SignalFd,
        mut client: Option<OwnedFd>,
        memory_alarm: Option<OwnedFd>,
    ) -> Result<Option<u8>> {
        let (mut kill_at, mut check_memory_until) = (None::<Instant>, None::<Instant>);
        let mut lacks_thread = false;
        loop {
            let now = Instant::now();
            check_memory_until = check_memory_until.filter(|until| now < *until);
            let timeouts = [
                kill_at.map(|at| at.saturating_duration_since(now)),
                check_memory_until.map(|_| MEMORY_CHECKS.0),
                lacks_thread.then_some(THREAD_RETRY),
                self.home.as_mut().and_then(|home| home.begin_when_due(self.container, self.reporter)),
                self.masks.as_ref().and_then(|masks| masks.next_work()),
            ];
            let sources = [
                Some(self.container.as_fd()),
                Some(signals.as_fd()),
                client.as_ref().map(AsFd::as_fd),
                memory_alarm.as_ref().map(AsFd::as_fd),
                self.masks.as_ref().map(|masks| masks.as_fd()),
                self.counter.as_ref().map(|counter| counter.0.as_fd()),
                self.gate.bell().filter(|_| !lacks_thread),
                self.relay.bell().filter(|_| !lacks_thread),
            ];
            let [ended, signalled, client_died, alarmed, changed, asked, dialled, wrote] =
                readable(sources, timeouts.into_iter().flatten().min())?;

            if !ended && let Some(status) = self.keep_masks(changed)? {
                return Ok(Some(status));
            }
            dialled.then(|| self.gate.wake()).transpose()?;
            wrote.then(|| self.relay.wake());
            lacks_thread = dialled && self.gate.bell().is_some() || wrote && self.relay.bell().is_some();
            if let Some(counter) = self.counter.as_ref().filter(|_| asked) {
                counter.answer(&self.gate.traffic());
            }
            if let Some(alarm) = memory_alarm.as_ref().filter(|_| alarmed) {
                rustix::io::read(alarm, &mut [0; 8])?;
                check_memory_until = Some(Instant::now() + MEMORY_CHECKS.1);
            }
            let met_limit = check_memory_until.is_some() && self.cgroup.and_then(Cgroup::out_of_memory).is_some();
            if ended || met_limit || kill_at.is_some_and(|at| at <= Instant::now()) {
                return Ok(None);
            }
            let received = if signalled { signals.read_signal()? } else { None };
            let received = received.map(|info| Signal::try_from(info.ssi_signo.cast_signed())).transpose()?;
            for signal in received.into_iter().chain(client.take_if(|_| client_died).map(|_| Signal::SIGTERM)) {
                match self.console {
                    Some(console) if signal == Signal::SIGWINCH => console.resize(),
                    _ => self.container.signal(signal)?,
                }
                kill_at = kill_at.or((signal == Signal::SIGTERM).then(|| Instant::now() + GRACE));
            }
        }
    }

    /// Returns a status if the server has to end.
    fn keep_masks(&mut self, has_changes: bool) -> Result<Option<u8>> {
        let Some(masks) = self.masks.as_mut().filter(|masks| has_changes || masks.next_work() == Some(Duration::ZERO))
        else {
            return Ok(None);
        };
        match masks.attend(self.reporter) {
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

    fn report_memory(&self, cause: OutOfMemory) -> u8 {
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
        KILLED
    }
}

pub fn readable<const N: usize>(sources: [Option<BorrowedFd>; N], timeout: Option<Duration>) -> Result<[bool; N]> {
    let mut polled: Vec<PollFd> = sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.map(Timespec::try_from).transpose()?;
    retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
    let mut results = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(sources.map(|source| source.is_some() && results.next() == Some(true)))
}
