//! A sandboxed server, from its plan to its exit status.

use std::fs::File;
use std::time::Instant;

use anyhow::{Context, Result};
use bulkhead_profiles::advice::word;
use bulkhead_profiles::{Dirs, Exposure, MissingPermission, Plan, Sandbox};
use bulkhead_shim::cgroup::Cgroup;
use bulkhead_shim::confinement::hide_memory;
use bulkhead_shim::{Additions, Bundle, Container, FORWARDED_SIGNALS, LaunchOptions, console};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oci_spec::runtime::{Mount, Spec};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::audit::{Event, Log, Reporter, Step};
use crate::confinement::{Needs, confine};
use crate::evidence::Evidence;
use crate::exit::{Exit, Traffic};
use crate::gate::{self, GateConfig, OpenGate, UnixSockets};
use crate::helper::{self, Duties};
use crate::homes::HomeWatch;
use crate::limits::RunResources;
use crate::link::{Link, Report};
use crate::masks::Masks;
use crate::memory::MemoryWatch;
use crate::observer::{Observer, Scope};
use crate::orders::{Helper, Order};
use crate::reload::Replanner;
use crate::running::StatsSocket;
use crate::secrets::{self, SecretSources};
use crate::stderr::Copier;
use crate::supervise::{Inputs, Supervisor};
use crate::{Caller, Client, Mode, exit_status_for, limits, state};

pub fn run(
    plan: &Plan,
    sandbox: &Sandbox,
    dirs: &Dirs,
    audit: &Log,
    mut caller: Caller,
    mode: &Mode,
    is_confined: bool,
) -> Result<u8> {
    let (link, has_afterwards) = (caller.link.take(), caller.afterwards.is_some());
    let mut launch = Launch {
        plan,
        sandbox,
        dirs,
        audit,
        mode,
        link: link.as_ref(),
        is_confined,
        observer: None,
        has_terminal: false,
    };
    let ready = launch.get_ready(caller).inspect_err(|_| {
        let _ = audit.record(Event::NotStarted { step: Step::Launch });
    })?;
    let Ready { server, startup, inputs, mut copier, helper, resources } = ready;
    let (cgroup, reporter) =
        (resources.cgroup.as_ref(), Reporter { helper: helper.clone(), notices: copier.notices().clone() });

    let started = Instant::now();
    let (outcome, traffic, lacks) = launch.serve(server, startup, inputs, cgroup, &mut copier, &reporter);

    let status = outcome.as_ref().map_or_else(exit_status_for, |status| *status);
    let exit = Exit { status, seconds: started.elapsed().as_secs_f64(), usage: cgroup.map(Cgroup::usage), traffic };
    launch.report_exit(&exit, lacks, copier, reporter);
    let ended = if has_afterwards { helper.ask(&Order::DoAfterwards { has_served: outcome.is_ok() }) } else { Ok(()) };
    helper.end();
    resources.leave_to_helper();
    outcome.and_then(|status| ended.map(|()| status))
}

/// A sandbox whose start is on record, and whose server has yet to run.
struct Ready<'a> {
    server: Server<'a>,
    startup: Startup,
    inputs: Inputs,
    copier: Copier,
    helper: Helper,
    resources: RunResources,
}

/// What the steps of one launch share.
struct Launch<'a> {
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    dirs: &'a Dirs,
    audit: &'a Log,
    mode: &'a Mode,
    link: Option<&'a Link>,
    is_confined: bool,
    /// [`Self::make_bundle`] sets these two, as the mode asks.
    observer: Option<Observer>,
    has_terminal: bool,
}

/// A sandbox that has been cloned. Dropping this kills it. The container comes first, since the console's thread waits
/// until nothing is left to write to it.
struct Server<'a> {
    container: Container,
    console: Option<console::Relay>,
    masks: Option<Masks<'a>>,
    /// What [`confine`] returns.
    _own_folder: Option<File>,
}

/// What is made ready before the server starts, and used once it does.
struct Startup {
    /// A failure here waits until the warnings have been printed, since they may explain it.
    masks_completed: Result<()>,
    /// The placeholders and the certificates that the server gets in place of its secrets.
    additions: Option<Additions>,
    gate: GateConfig,
    home: Option<HomeWatch>,
}

impl<'a> Launch<'a> {
    fn get_ready(&mut self, Caller { client, replanner, afterwards, .. }: Caller) -> Result<Ready<'a>> {
        let Self { plan, sandbox, dirs, audit, .. } = *self;
        let secrets = self.open_secrets()?;
        let signals = block_signals()?;
        state::prepare_sandbox(sandbox, dirs)?;
        let mut bundle = self.make_bundle()?;
        let unix_sockets = UnixSockets::put_into(&mut bundle.spec, sandbox, dirs)?;
        let mut resources = limits::reserve(&mut bundle, sandbox.limits, &plan.name, &audit.run, dirs)?;
        let (mut server, stderr) = self.create_sandbox(&bundle, resources.cgroup.as_ref())?;

        // All this happens while the child finishes its walls, and leaves nothing in its memory.
        if self.is_confined {
            hide_memory()?;
        }
        if !self.has_terminal {
            release_streams().context("cannot let go of stdin and stdout")?;
        }
        // Nobody would answer for a process that joins the sandbox later, so that gets the filter without the observer.
        if let Some((recorded, planned)) = bundle.spec.linux_mut().as_mut().zip(sandbox.spec.linux().as_ref())
            && self.observer.is_some()
        {
            recorded.set_seccomp(planned.seccomp().clone());
        }
        resources.record.complete(server.container.pid(), resources.cgroup.clone().unwrap_or_default(), bundle.spec)?;
        let (record, rotating_files) = (&resources.record, secrets::rotating_files(sandbox));
        let duties =
            Duties { plan, sandbox, dirs, audit, record, rotating_files, replanner: replanner.as_ref(), afterwards };
        let helper = helper::start(&duties)?;
        let inputs = open_inputs(&resources, signals, client, replanner)?;
        self.follow_walls(&mut server.container)?;
        let (startup, warnings) = self.prepare_start(&mut server, secrets, unix_sockets, &resources, &helper)?;
        self.record_start(resources.cgroup.is_some())?;
        Ok(Ready { server, startup, inputs, copier: Copier::new(&plan.name, stderr, &warnings), helper, resources })
    }

    /// A password manager may prompt, so this comes while signals still end the launcher.
    fn open_secrets(&self) -> Result<Option<SecretSources<'a>>> {
        match &self.sandbox.borrowing {
            Some(borrowing) => Ok(Some(SecretSources::open(borrowing)?)),
            None => Ok(None),
        }
    }

    fn make_bundle(&mut self) -> Result<Bundle> {
        let mut bundle = Bundle { directory: self.dirs.staging(), spec: self.sandbox.spec.clone() };
        match self.mode {
            Mode::Serve if self.link.is_none() => {}
            Mode::Serve | Mode::Learn => {
                self.observer = Some(Observer::new(&mut bundle.spec, self.plan, self.sandbox, self.link)?);
            }
            Mode::Shell(command) => {
                self.has_terminal = console::is_interactive();
                put_shell(&mut bundle.spec, command, self.has_terminal)?;
            }
        }
        if let (Some(link), Some(inside)) = (self.link, &self.sandbox.pages_pipe) {
            let mut pipe = Mount::default();
            pipe.set_source(Some(link.greeting.pages_pipe.clone())).set_destination(inside.clone());
            pipe.set_typ(Some("bind".into()))
                .set_options(Some(["rbind", "ro", "nosuid", "nodev"].map(Into::into).into()));
            bundle.spec.mounts_mut().get_or_insert_default().push(pipe);
        }
        Ok(bundle)
    }

    /// Clones the child, which goes on to build its walls. Also returns the pipe that has the server's stderr.
    fn create_sandbox(&self, bundle: &Bundle, cgroup: Option<&Cgroup>) -> Result<(Server<'a>, File)> {
        let mut masks = Masks::watch(self.sandbox, self.plan.is_install_step)?;
        let (from_server, to_copier) = pipe_with(PipeFlags::CLOEXEC)?;
        let options = LaunchOptions { cgroup, stderr: Some(to_copier), ..LaunchOptions::default() };
        let mut container = Container::create(bundle, options)?;
        // The kernel tends to put a new child on its parent's processor, where any work done here would hold it up.
        container.await_network()?;
        if let Some(masks) = &mut masks {
            masks.start_helper()?;
        }
        Ok((Server { container, console: None, masks, _own_folder: None }, from_server.into()))
    }

    /// Waits for the sandbox's walls if anything has to be done once they stand, and does that.
    fn follow_walls(&self, container: &mut Container) -> Result<()> {
        if self.has_terminal || self.observer.is_some() || !self.sandbox.forwarded_sockets.is_empty() {
            container.await_walls()?;
        }
        if let Some(link) = self.link {
            // It is mounted, and a relay that is killed could not remove it.
            let _ = std::fs::remove_file(&link.greeting.pages_pipe);
        }
        if let Some(observer) = &self.observer {
            observer.follow_ports_of(container.pid());
            if let Some(listener) = container.listener.take() {
                observer.spawn_listener(listener, self.is_confined)?;
            }
        }
        Ok(())
    }

    /// Reads the secrets, measures the home and completes the masks. Also returns what the user has to be warned of.
    fn prepare_start(
        &self,
        server: &mut Server,
        secrets: Option<SecretSources>,
        unix_sockets: UnixSockets,
        resources: &RunResources,
        helper: &Helper,
    ) -> Result<(Startup, Vec<String>)> {
        let Self { plan, sandbox, dirs, .. } = self;
        let mut warnings: Vec<String> = sandbox.warnings.iter().chain(&resources.notice).cloned().collect();
        let (injector, additions) = match secrets {
            Some(secrets) => Some(secrets.load(sandbox, helper)?).unzip(),
            None => (None, None),
        };
        let gate = GateConfig::prepare(&sandbox.network, injector, unix_sockets.lead_through(helper), &mut warnings)?;
        let mut home = None;
        if !plan.is_install_step {
            let home = home.insert(HomeWatch::new(&plan.name, sandbox, &mut server.container, dirs, &mut warnings)?);
            if self.observer.is_some() {
                home.keep_recent_writes(sandbox, self.link.map(|link| &link.news));
            }
        }
        let masks_completed = match &mut server.masks {
            Some(masks) => masks.complete(&mut server.container, helper, &mut warnings),
            None => Ok(()),
        };
        Ok((Startup { masks_completed, additions, gate, home }, warnings))
    }

    fn record_start(&self, has_limits: bool) -> Result<()> {
        let Self { plan, sandbox, audit, mode, .. } = self;
        if plan.is_install_step {
            audit.record(Event::InstallStep { doing: &plan.identity.summary, network: &sandbox.network })?;
        } else {
            audit.record(Event::Start {
                identity: &plan.identity,
                read: sandbox.paths(Exposure::Read).collect(),
                write: sandbox.paths(Exposure::Write).collect(),
                env: &sandbox.passed_variables,
                borrowed: sandbox.borrowing.as_ref().map(|borrowing| &borrowing.terms),
                network: &sandbox.network,
                limits: has_limits.then(|| sandbox.limits.into()),
                shell: matches!(mode, Mode::Shell(_)),
            })?;
        }
        for unseen in &sandbox.unseen_paths {
            audit.record(Event::UnseenPath(unseen.into()))?;
        }
        Ok(())
    }

    /// Starts the server, and returns once it has ended. Nothing is left then that could write to `copier`.
    /// The last result is what it has lacked, and nobody has collected.
    fn serve(
        &self,
        mut server: Server,
        mut startup: Startup,
        inputs: Inputs,
        cgroup: Option<&Cgroup>,
        copier: &mut Copier,
        reporter: &Reporter,
    ) -> (Result<u8>, Traffic, Vec<MissingPermission>) {
        let mut home = startup.home.take();
        let mut gate = match self.start(&mut server, startup, cgroup, copier, reporter) {
            Ok(gate) => gate,
            Err(error) => return (Err(error), Traffic::new(), Vec::new()),
        };
        if let (Some(link), Some(observer)) = (self.link, &self.observer) {
            link.report(&Report::Launched { could_observe_more: observer.scope == Scope::Connections });
        }
        let mut evidence = self.observer.clone().map(|observer| Evidence::new(observer, self.link.is_some()));
        let supervisor = Supervisor {
            sandbox: self.sandbox,
            container: &server.container,
            cgroup,
            reporter,
            copier,
            gate: &mut gate,
            inputs,
            console: server.console.as_ref(),
            masks: server.masks.as_mut(),
            home: home.as_mut(),
            evidence: evidence.as_mut(),
            link: self.link,
        };
        let status = supervisor.run_to_end();
        let delivered = gate.gate.finish();
        let lacks = evidence.map(|mut evidence| evidence.take(&mut gate, home.as_mut(), cgroup)).unwrap_or_default();
        (status.and_then(|status| delivered.map(|()| status)), gate.gate.traffic(), lacks)
    }

    /// Confines this process, lets the server's program run, and opens its gate.
    fn start(
        &self,
        server: &mut Server,
        Startup { masks_completed, additions, gate, .. }: Startup,
        cgroup: Option<&Cgroup>,
        copier: &mut Copier,
        reporter: &Reporter,
    ) -> Result<OpenGate> {
        // Before any thread but the observer's is started.
        if self.is_confined {
            let masked_process = server.masks.as_ref().map(|_| server.container.pid());
            let needs = Needs { sandbox: self.sandbox, cgroup, masked_process, has_terminal: self.has_terminal };
            server._own_folder = confine(needs)?;
        }
        if let Some(terminal) = server.container.terminal.take() {
            server.console = Some(console::Relay::start(terminal)?);
        }
        copier.print_warnings()?;
        masks_completed?;
        let sockets = server.container.start(additions.as_ref())?.context("the sandbox has no network")?;
        drop(additions);
        let reporter = gate::Reporter::new(self.plan, reporter);
        let mut gate = gate.open(sockets, reporter, self.observer.clone(), *self.mode == Mode::Learn)?;
        if let Some(link) = self.link {
            gate.tell_contacts_to(link.contacts.clone());
        }
        Ok(gate)
    }

    fn report_exit(&self, exit: &Exit, lacks: Vec<MissingPermission>, copier: Copier, reporter: Reporter) {
        if let Some(link) = self.link {
            let left_out = link.report_end(lacks);
            // They do not go into the audit log, where a server could push older records out with long paths.
            if left_out > 0 {
                reporter.say(&format!(
                    "lacked {left_out} more things than its client can be told\n  to find them, run: bulkhead learn {}",
                    word(self.plan.name.to_string().as_ref())
                ));
            }
        } else if self.observer.is_some() {
            reporter.record(Event::Lacked { lacks: &lacks });
        }
        exit.record(&reporter);
        // The copier waits for all who could still say anything.
        drop(reporter);
        let gives_hints = *self.mode == Mode::Serve && !self.plan.is_install_step;
        copier.finish(|suspected| if gives_hints { exit.hint(suspected, &self.plan.name, self.sandbox) } else { None });
    }
}

/// From here on a signal waits for the server, so that it does not leave a cgroup behind.
fn block_signals() -> Result<SignalFd> {
    let forwarded: SigSet = FORWARDED_SIGNALS.into_iter().collect();
    forwarded.thread_block()?;
    Ok(SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC)?)
}

fn put_shell(spec: &mut Spec, command: &[String], has_terminal: bool) -> Result<()> {
    let process = spec.process_mut().as_mut().context("the plan has no process")?;
    process.set_args(Some(command.to_vec())).set_terminal(Some(has_terminal));
    if has_terminal && let Ok(kind) = std::env::var("TERM") {
        process.env_mut().get_or_insert_default().push(format!("TERM={kind}"));
    }
    Ok(())
}

/// The client must see the end of stdout when the server closes it, and the other way round.
fn release_streams() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}

fn open_inputs(
    resources: &RunResources,
    signals: SignalFd,
    client: Client,
    replanner: Option<Replanner>,
) -> Result<Inputs> {
    // Without it, `stats` shows no traffic.
    let stats_socket = StatsSocket::open(&resources.record).ok();
    let memory_watch = match &resources.cgroup {
        Some(cgroup) => MemoryWatch::start(cgroup)?,
        None => None,
    };
    Ok(Inputs { signals, client: client.pidfd, stats_socket, replanner, memory_watch })
}
