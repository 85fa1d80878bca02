//! A sandboxed server, from its plan to its exit status.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Instant;

use anyhow::{Context, Result};
use bulkhead_egress::HostTraffic;
use bulkhead_profiles::{Dirs, Exposure, Lack, Plan, Sandbox};
use bulkhead_shim::cgroup::{Cgroup, OutOfMemory, Usage};
use bulkhead_shim::{Bundle, Container, FORWARDED_SIGNALS, LaunchOptions, console};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oci_spec::runtime::Spec;
use rustix::pipe::{PipeFlags, pipe_with};

use crate::audit::{Event, Log, Reporter};
use crate::homes::HomeWatch;
use crate::learn::Learner;
use crate::lending::Pending;
use crate::masks::Masks;
use crate::running::Counter;
use crate::stderr::Relay;
use crate::supervise::Supervisor;
use crate::suspect::{self, Wall};
use crate::{Client, Mode, OWN_FAILURE, exit_status_for, gate, limits, running, state};

pub fn run(plan: &Plan, sandbox: &Sandbox, dirs: &Dirs, audit: &Log, client: Client, mode: &Mode) -> Result<u8> {
    let secrets = sandbox.borrowing.as_ref().map(Pending::open).transpose()?;
    // From here on a signal waits for the server, so that it does not leave a cgroup behind.
    let forwarded: SigSet = FORWARDED_SIGNALS.into_iter().collect();
    forwarded.thread_block()?;
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC)?;

    state::prepare_sandbox(sandbox, dirs)?;
    let mut bundle = Bundle { directory: dirs.staging(), spec: sandbox.spec.clone() };
    let learner = (*mode == Mode::Learn).then(|| Learner::new(&mut bundle.spec, sandbox)).transpose()?;
    let has_terminal = if let Mode::Shell(command) = mode { put_shell(&mut bundle.spec, command)? } else { false };
    let mut accommodation = limits::accommodate(&mut bundle, sandbox.limits, &plan.name, &audit.run, dirs)?;
    let cgroup = accommodation.cgroup.as_ref();
    let mut masks = Masks::watch(sandbox, plan.is_install_step)?;
    let (from_server, to_relay) = pipe_with(PipeFlags::CLOEXEC)?;
    let options = LaunchOptions { cgroup, stderr: Some(to_relay), ..LaunchOptions::default() };
    let mut container = Container::create(&bundle, options)?;
    // The kernel tends to put a new child on its parent's processor, where any work done here would hold it up.
    container.await_network()?;
    if let Some(masks) = &mut masks {
        masks.start_helper()?;
    }
    if has_terminal || learner.is_some() {
        container.await_walls()?;
    }
    learner.as_ref().zip(container.listener.take()).map(|(learner, listener)| learner.attend(listener)).transpose()?;
    let console = container.terminal.take().map(console::Relay::start).transpose()?;

    // All this happens while the child finishes its walls, and leaves nothing in its memory.
    release_streams().context("cannot let go of stdin and stdout")?;
    accommodation.record.complete(container.pid(), cgroup.cloned().unwrap_or_default(), bundle.spec)?;
    // Without it, `stats` shows no traffic.
    let counter = Counter::open(&accommodation.record).ok();
    let memory_alarm = cgroup.filter(|cgroup| !cgroup.is_v2()).map(Cgroup::memory_alarm).transpose()?;
    let mut warnings: Vec<String> = sandbox.warnings.iter().chain(&accommodation.notice).cloned().collect();
    let (lender, additions) = secrets.map(|pending| pending.lend(sandbox)).transpose()?.unzip();
    let outside = gate::Outside::prepare(&sandbox.network, lender, &mut warnings)?;
    let home = if plan.is_install_step {
        None
    } else {
        Some(HomeWatch::new(&plan.name, sandbox, &mut container, dirs, &mut warnings)?)
    };
    // A failure that the child has reported by now comes after the warnings, which may explain it.
    let completed = masks.as_mut().map_or(Ok(Vec::new()), |masks| masks.complete(&mut container));
    warnings.extend(completed.iter().flatten().cloned());
    let mut relay = Relay::new(&plan.name, from_server.into(), &warnings)?;
    audit.record(start_event(plan, sandbox, cgroup.is_some(), mode))?;
    sandbox.unseen_paths.iter().try_for_each(|unseen| audit.record(Event::UnseenPath(unseen.into())))?;

    let (started, mut traffic) = (Instant::now(), BTreeMap::new());
    let outcome = completed.and_then(|_| container.start(additions.as_ref())).and_then(|inside| {
        drop(additions);
        let inside = inside.context("the sandbox has no network")?;
        let mut gate = outside.open(inside, plan, relay.notices(), audit, learner.clone())?;
        running::sweep(dirs);
        plan.package.iter().for_each(|package| package.shelf.note_use());
        let mut supervisor = Supervisor {
            name: &plan.name,
            container: &container,
            cgroup,
            limits: sandbox.limits,
            reporter: &Reporter { log: audit.clone(), notices: relay.notices().clone() },
            relay: &mut relay,
            gate: &mut gate,
            counter,
            console: console.as_ref(),
            masks: masks.as_mut(),
            home,
        };
        let status = supervisor.run_to_end(signals, client, memory_alarm);
        drop(supervisor);
        let delivered = gate.finish();
        traffic = gate.traffic();
        status.and_then(|status| delivered.map(|()| status))
    });
    // The relays finish only once nothing is left to write to them.
    drop((container, console, masks));
    let status = outcome.as_ref().map_or_else(exit_status_for, |status| *status);
    let end = End { status, seconds: started.elapsed().as_secs_f64(), usage: cgroup.map(Cgroup::usage), traffic };
    let lacks = learner.map(|learner| end.with_limits_met(learner.finish(), cgroup));
    for event in lacks.iter().map(|lacks| Event::Lacked { lacks }).chain(end.events()) {
        audit.record_or_say(event, relay.notices());
    }
    let at_limit = end.has_met(|it| it.tasks_refused).then(|| {
        let (limit, table) = (sandbox.limits.pids, plan.name.table());
        format!("met its limit of {limit} tasks\n  to raise it, pass --pids, or set `pids` in {table} of the policy")
    });
    relay.finish(|said| end.hint(said).or(at_limit).filter(|_| *mode == Mode::Serve && !plan.is_install_step));
    outcome
}

/// Returns whether it gets a terminal.
fn put_shell(spec: &mut Spec, command: &[String]) -> Result<bool> {
    let (process, is_interactive) =
        (spec.process_mut().as_mut().context("the plan has no process")?, console::is_interactive());
    process.set_args(Some(command.to_vec())).set_terminal(Some(is_interactive));
    let kind = std::env::var("TERM").ok().filter(|_| is_interactive);
    process.env_mut().get_or_insert_default().extend(kind.map(|kind| format!("TERM={kind}")));
    Ok(is_interactive)
}

/// The client must see the end of stdout when the server closes it, and the other way round.
fn release_streams() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}

fn start_event<'a>(plan: &'a Plan, sandbox: &'a Sandbox, has_limits: bool, mode: &Mode) -> Event<'a> {
    if plan.is_install_step {
        return Event::InstallStep { doing: &plan.identity.summary, network: &sandbox.network };
    }
    Event::Start {
        identity: &plan.identity,
        read: sandbox.paths(Exposure::Read).collect(),
        write: sandbox.paths(Exposure::Write).collect(),
        env: &sandbox.passed_variables,
        borrowed: sandbox.borrowing.as_ref().map(|borrowing| &borrowing.terms),
        network: &sandbox.network,
        limits: has_limits.then(|| sandbox.limits.into()),
        shell: matches!(mode, Mode::Shell(_)),
    }
}

/// What there is to say of a server that has ended.
struct End {
    status: u8,
    seconds: f64,
    usage: Option<Usage>,
    traffic: BTreeMap<String, HostTraffic>,
}

impl End {
    fn has_met(&self, count: fn(&Usage) -> Option<u64>) -> bool {
        self.usage.as_ref().and_then(count) > Some(0)
    }

    fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let limits =
            [("pids", self.has_met(|it| it.tasks_refused)), ("cpus", self.has_met(|it| it.cpu_throttled_periods))];
        let Self { status, seconds, usage, traffic } = self;
        let exit =
            Event::Exit { status: *status, seconds: Some(*seconds), usage: usage.as_ref(), traffic: Some(traffic) };
        limits.into_iter().filter(|(_, is_met)| *is_met).map(|(limit, _)| Event::LimitMet { limit }).chain([exit])
    }

    fn with_limits_met(&self, mut lacks: Vec<Lack>, cgroup: Option<&Cgroup>) -> Vec<Lack> {
        lacks.extend((cgroup.and_then(Cgroup::out_of_memory) == Some(OutOfMemory::OwnLimit)).then_some(Lack::Memory));
        lacks.extend(self.has_met(|it| it.tasks_refused).then_some(Lack::Tasks));
        lacks
    }

    /// A higher status is Bulkhead's own, which has been explained, or a signal's. An abort is the server's doing.
    fn hint(&self, said: Option<Wall>) -> Option<String> {
        const ABORTED: u8 = 134;
        let has_failed = (1..OWN_FAILURE).contains(&self.status) || self.status == ABORTED;
        let counted = Wall::in_figures(self.usage.as_ref(), self.traffic.values().map(|host| host.denials).sum());
        (has_failed && self.seconds < suspect::START.as_secs_f64())
            .then(|| suspect::hint(counted.or(said), self.status))
    }
}
