//! The launcher's side of a container, or of a process that is added to one.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use rustix::fs::{FileType, fstat};

use crate::cgroup::CgroupFds;
use crate::config::{Config, Process};
use crate::handshake::{self, Channel, Report, Request};
use crate::hooks::{Hooks, Stage};
use crate::init::Program;
use crate::namespaces::Namespaces;
use crate::network::Intercepted;
use crate::outer_proc::OuterProc;
use crate::process::Handle;
use crate::seccomp::Agent;
use crate::setup::{self, ChildContext};
use crate::{Additions, Bundle, LaunchOptions, init, scheduling, spawn, sys};

/// It is killed when this is dropped, and by the kernel when the launcher dies.
pub struct Container {
    process: Handle,
    /// Until it has started.
    channel: Option<Channel>,
    hooks: Option<Hooks>,
    agent: Option<Agent>,
    is_waiting: bool,
    is_detached: bool,
    sockets: Vec<OwnedFd>,
    /// The other end of the process's terminal, once its walls stand.
    pub terminal: Option<OwnedFd>,
    /// Where the calls arrive that the seccomp profile marks with `SCMP_ACT_NOTIFY`, if it names no agent for them.
    pub listener: Option<OwnedFd>,
}

impl Container {
    /// Returns at once, while the walls are being built. The calling process must have no other thread.
    pub fn create(bundle: &Bundle, options: LaunchOptions) -> Result<Self> {
        let config = Config::new(bundle, options.id, options.cgroup)?;
        let has_limits = bundle.spec.linux().as_ref().is_some_and(|linux| linux.resources().is_some());
        ensure!(!has_limits || options.cgroup.is_some(), "the config has `linux.resources`, but no cgroup was made");
        let mut flags = config.namespaces.made_by_clone();
        flags.set(CloneFlags::CLONE_NEWNET, flags.contains(CloneFlags::CLONE_NEWNET) && !config.makes_network_later());
        let cgroup_fds = match options.cgroup {
            Some(cgroup) => cgroup.open_fds()?,
            None => CgroupFds::default(),
        };
        let walls = |child: &mut ChildContext| setup::build_walls(&config, child);
        let mut container = Self::launch(&config.namespaces, flags, &config.process, cgroup_fds, options, walls)?;

        if let Some(maps) = config.id_maps.as_ref().filter(|maps| !maps.are_the_callers_own()) {
            maps.write_for(container.pid())?;
            container.proceed()?;
        }
        container.hooks = Some(config.hooks);
        Ok(container)
    }

    /// Adds `process` to the container that has these namespaces.
    pub(crate) fn join(
        namespaces: &Namespaces,
        process: &Process,
        hooks: Hooks,
        cgroup_fds: CgroupFds,
        options: LaunchOptions,
    ) -> Result<Self> {
        if let Some(processors) = &process.processors {
            scheduling::keep_to_processors(processors.initial().as_deref())?;
        }
        let walls = |child: &mut ChildContext| setup::join_walls(process, child);
        let mut joined = Self::launch(namespaces, CloneFlags::empty(), process, cgroup_fds, options, walls)?;
        joined.hooks = Some(hooks);
        Ok(joined)
    }

    fn launch<'c>(
        namespaces: &Namespaces,
        flags: CloneFlags,
        process: &Process,
        cgroup_fds: CgroupFds,
        options: LaunchOptions,
        walls: impl FnOnce(&mut ChildContext) -> Result<Program<'c>>,
    ) -> Result<Self> {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            ensure!(
                FileType::from_raw_mode(fstat(stream)?.st_mode) != FileType::Directory,
                "a standard stream is a directory, which would be a way out of the sandbox\n  use a pipe or a file"
            );
        }
        // An ignored SIGCHLD is inherited, and would discard the exit status.
        sys::restore_default_action(Signal::SIGCHLD)?;

        let (ours, theirs) = Channel::pair()?;
        let launchers_end = ours.as_fd().as_raw_fd().cast_unsigned();
        let (proc, cgroup_fds) = (OuterProc::open()?, &cgroup_fds);
        let handle = spawn::spawn(namespaces, flags, &process.limits, cgroup_fds.unified(), move |so_far| {
            let mut child = ChildContext { launcher: &theirs, proc: &proc, cgroup_fds, options };
            let program = so_far
                .and_then(|()| {
                    sys::close_range(launchers_end, launchers_end).context("cannot close the launcher's descriptors")
                })
                .and_then(|()| walls(&mut child));
            let status = init::run(program, child.options.start_signal.as_ref(), &theirs);
            // Their descriptors may have been closed already, and the process ends here.
            std::mem::forget(child);
            std::mem::forget(proc);
            status
        })?;
        Ok(Self {
            process: handle,
            channel: Some(ours),
            hooks: None,
            agent: process.seccomp.as_ref().and_then(|filter| filter.agent.clone()),
            is_waiting: false,
            is_detached: false,
            sockets: Vec::new(),
            terminal: None,
            listener: None,
        })
    }

    fn channel(&self) -> Result<&Channel> {
        self.channel.as_ref().context("the container has started already")
    }

    fn proceed(&self) -> Result<()> {
        // If the child has failed, this does too, and the child's report says why.
        let _ = self.channel()?.send(&Request::Proceed, &[]);
        Ok(())
    }

    /// Acts on the child's next report. Returns whether the program runs.
    fn follow(&mut self) -> Result<bool> {
        let pid = self.pid();
        let Some((report, mut received)) = self.channel()?.receive()? else {
            bail!("the sandbox was killed while it started\n  if it has a memory limit, raise it")
        };
        match report {
            Report::Sockets => self.sockets = received,
            Report::Terminal => self.terminal = received.pop(),
            Report::Mounted => {
                if let Some(hooks) = &self.hooks {
                    hooks.run(Stage::Prestart, pid)?;
                    hooks.run(Stage::CreateRuntime, pid)?;
                }
                self.proceed()?;
            }
            Report::Listener => match self.agent.as_ref().zip(self.hooks.as_ref()) {
                Some((agent, hooks)) => agent.hand_over(&received, pid, hooks.state(Stage::CreateRuntime, pid))?,
                None => self.listener = received.pop(),
            },
            Report::Waiting => self.is_waiting = true,
            // The channel closes if the exec succeeds.
            Report::Executing => match self.channel()?.receive()? {
                Some((Report::CannotRun(cause), _)) => bail!(cause),
                _ => return Ok(true),
            },
            Report::Started => return Ok(true),
            Report::SetupFailed(message) => bail!(message),
            Report::CannotRun(cause) => bail!(cause),
            Report::Made { .. } | Report::Opened => bail!("the sandbox has sent a report out of turn"),
        }
        Ok(false)
    }

    /// Returns once the container's network is there. From then on its set-up keeps only one processor busy.
    pub fn await_network(&mut self) -> Result<()> {
        while self.sockets.is_empty() && !self.is_waiting {
            self.follow()?;
        }
        Ok(())
    }

    /// Returns once every wall stands, and the program waits to be started.
    pub fn await_walls(&mut self) -> Result<()> {
        while !self.is_waiting {
            self.follow()?;
        }
        Ok(())
    }

    /// Has the container's first process open these paths for reading, once its walls stand and before its program runs.
    pub fn open_inside(&mut self, paths: &[&Path]) -> Result<Vec<OwnedFd>> {
        self.await_walls()?;
        let channel = self.channel()?;
        channel.send(&Request::Open { paths: paths.iter().map(|path| path.to_path_buf()).collect() }, &[])?;
        match channel.receive()? {
            Some((Report::Opened, files)) if files.len() == paths.len() => Ok(files),
            Some((Report::SetupFailed(message), _)) => bail!(message),
            _ => bail!("the sandbox was killed while it started\n  if it has a memory limit, raise it"),
        }
    }

    /// Returns once the program runs behind every wall, with the sockets that the config's interception asks for.
    ///
    /// If the program itself is at fault, the error is a [`crate::program::CannotRun`].
    pub fn start(&mut self, additions: Option<&Additions>) -> Result<Option<Intercepted>> {
        if self.hooks.as_ref().is_some_and(Hooks::interrupt_set_up) {
            self.await_walls()?;
        }
        let packed = match additions {
            Some(additions) => Some(handshake::pack(additions)?),
            None => None,
        };
        let _ = self.channel()?.send(&Request::Start, packed.as_slice());
        drop(packed);
        self.await_program()?;
        Ok(self.channel.take().and_then(|channel| Intercepted::new(std::mem::take(&mut self.sockets), channel)))
    }

    /// For a container whose start signal has been given.
    pub fn await_program(&mut self) -> Result<()> {
        while !self.follow()? {}
        Ok(())
    }

    /// Closes the sockets that were made for a gate, so that the container is refused at once and does not wait for one.
    pub(crate) fn close_gate_sockets(&mut self) {
        self.sockets.clear();
    }

    /// Lets a container that was made `detached` go on without the launcher.
    pub fn detach(mut self) {
        self.is_detached = true;
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    pub fn process(&self) -> &Handle {
        &self.process
    }

    /// Signals the container's first process. One that has already ended is no error.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal as i32)
    }

    /// Waits for the first process, and with it for all in its pid namespace. Returns the status as a shell would.
    pub fn wait(&self) -> Result<u8> {
        self.process.reap()
    }
}

/// Becomes readable when the container ends.
impl AsFd for Container {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if !self.is_detached {
            // Both fail harmlessly after `wait`.
            let _ = self.signal(Signal::SIGKILL);
            let _ = self.wait();
        }
    }
}
