//! The operations of the OCI lifecycle, on containers that outlive the command which made them.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::{self as oci, LinuxResources};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::io::retry_on_intr;

use crate::cgroup::{Cgroup, Membership, with_standard_devices};
use crate::config::Process;
use crate::extension::Extension;
use crate::hooks::{Hooks, Stage};
use crate::namespaces::Namespaces;
use crate::process::{Handle, ProcessState};
use crate::record::{Record, Status, Summary, check_id};
use crate::{Bundle, Container, LaunchOptions, seccomp};

const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// Whether this process is the host's root, and not an ordinary user or the root of a user namespace.
pub fn is_privileged() -> bool {
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    let is_first = std::fs::metadata("/proc/self/ns/user").map_or(true, |it| it.ino() == FIRST_USER_NAMESPACE);
    rustix::process::geteuid().is_root() && is_first
}

/// Returns once the walls stand and the program waits for [`Record::start`]. If it fails, nothing is left.
pub fn create(
    root: &Path,
    mut bundle: Bundle,
    uses_systemd: bool,
    options: LaunchOptions,
) -> Result<(Record, Container)> {
    check_id(options.id)?;
    let linux = bundle.spec.linux_mut().as_mut().context("the config has no `linux`")?;
    if let Some(profile) = linux.seccomp().as_ref().filter(|profile| seccomp::notifies(profile)) {
        ensure!(profile.listener_path().is_some(), "SCMP_ACT_NOTIFY needs an agent\n  set `listenerPath`");
    }
    let mut resources = linux.resources().clone().unwrap_or_default();
    // Without the host's root, a container can open no device that its user cannot.
    let has_own_users = linux.uid_mappings().as_ref().is_some_and(|map| !map.is_empty());
    let limits_devices = is_privileged() && (resources.devices().is_some() || !has_own_users);
    resources.set_devices(limits_devices.then(|| with_standard_devices(resources.devices().as_deref())));

    let path = linux.cgroups_path().as_deref().filter(|path| !path.as_os_str().is_empty());
    let planned = if uses_systemd {
        Cgroup::in_scope(path, options.id)?
    } else {
        match Cgroup::at_path(path.unwrap_or(options.id.as_ref())) {
            Err(_) if path.is_none() && resources == LinuxResources::default() => Cgroup::default(),
            other => other?,
        }
    };
    let mut record = Record::create(root, Summary::new(options.id, &bundle, planned.clone(), None)?)?;
    let created = planned.create(&resources);
    if created.is_err() {
        let _ = record.remove();
    }
    let cgroup = created.map_err(|error| match error.downcast_ref().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::PermissionDenied) => {
            anyhow!("{error:#}\n  run it as root or in a delegated cgroup, or take `linux.resources` out")
        }
        _ => error,
    })?;
    match launch(&mut record, bundle, &cgroup, options) {
        Ok(container) => Ok((record, container)),
        Err(error) => {
            // The first failure is the one to report.
            let _ = cgroup.remove().and_then(|()| record.delete(true, |_| {}));
            Err(error)
        }
    }
}

fn launch(record: &mut Record, bundle: Bundle, cgroup: &Cgroup, options: LaunchOptions) -> Result<Container> {
    if Extension::of(&bundle.spec)?.init {
        cgroup.end_as_one()?;
    }
    let fifo = record.start_signal();
    mknodat(CWD, &fifo, FileType::Fifo, Mode::from_raw_mode(0o600), 0).context("cannot make the start signal")?;
    let start_signal = Some(File::options().read(true).write(true).open(fifo)?.into());
    let mut container = Container::create(&bundle, LaunchOptions { cgroup: Some(cgroup), start_signal, ..options })?;
    record.complete(container.pid(), cgroup.clone(), bundle.spec)?;
    container.await_walls()?;
    container.close_gate_sockets();
    Ok(container)
}

impl Record {
    /// The container's first process, if the container is in one of these states.
    pub fn process_if(&self, wanted: &[Status]) -> Result<Handle> {
        match self.status()? {
            // containerd knows these words.
            (Status::Stopped, _) => bail!("container not running"),
            (status, _) if !wanted.contains(&status) => bail!("the container is {}", status.name()),
            (_, ProcessState::Alive(process)) => Ok(process),
            _ => bail!("the container was started in another pid namespace\n  run this command there"),
        }
    }

    pub fn live_process(&self) -> Result<Handle> {
        self.process_if(&[Status::Created, Status::Running, Status::Paused])
    }

    pub fn own_cgroup(&self) -> Result<&Cgroup> {
        self.cgroup().context("the container has no cgroup\n  run it as root, or in a cgroup that is delegated to you")
    }

    /// Returns once the program has taken the place of the runtime's own process, or has ended.
    pub fn start(&self) -> Result<Handle> {
        let process = self.process_if(&[Status::Created]).context("cannot start")?;
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut fifo = File::from(rustix::fs::open(self.start_signal(), flags, Mode::empty()).context("cannot start")?);
        // Of two at once, only one gets past this.
        std::fs::remove_file(self.start_signal()).context("the container has started already")?;
        fifo.write_all(b"\n")?;
        retry_on_intr(|| poll(&mut [PollFd::new(&fifo, PollFlags::empty())], None))?;
        Ok(process)
    }

    /// A failed one is passed to `warn`, and stops nothing.
    pub fn run_hooks(
        &self,
        spec: &oci::Spec,
        stage: Stage,
        pid: i32,
        mut warn: impl FnMut(anyhow::Error),
    ) -> Result<()> {
        let hooks = Hooks::new(spec, &self.summary.id, &self.summary.bundle)?;
        for outcome in hooks.run_each(stage, pid) {
            if let Err(error) = outcome {
                warn(error);
            }
        }
        Ok(())
    }

    pub fn kill(&self, signal: i32, all: bool) -> Result<()> {
        match self.cgroup() {
            Some(cgroup) if all => cgroup.signal_all(signal)?,
            _ => self.live_process()?.signal(signal)?,
        }
        // On v1 a frozen process does not die.
        if signal == libc::SIGKILL
            && let Some(cgroup) = self.cgroup()
            && cgroup.is_frozen()
        {
            cgroup.thaw()?;
        }
        Ok(())
    }

    pub fn delete(&self, force: bool, warn: impl FnMut(anyhow::Error)) -> Result<()> {
        let (status, process_state) = self.status()?;
        ensure!(
            force || [Status::Stopped, Status::Created].contains(&status),
            "cannot delete container {} that is not stopped: {}\n  kill it first, or pass --force",
            self.summary.id,
            status.name()
        );
        if status != Status::Stopped && self.made.is_some() {
            self.kill(libc::SIGKILL, false).or_else(|error| self.has_stopped()?.then_some(()).ok_or(error))?;
        }
        if let ProcessState::Alive(process) = process_state {
            ensure!(process.ends_within(Some(TIME_TO_DIE))?, "the container's process will not end\n  try again");
        }
        // A server's launcher reads the cgroup's totals, and then cleans up.
        if self.summary.server.is_some() && self.has_launcher() || !self.is_current() {
            return Ok(());
        }
        let spec = self.spec().ok();
        match &self.made {
            Some(made) => made.cgroup.remove()?,
            // It may be somebody else's.
            None => {
                self.summary.planned.remove_if_empty();
            }
        }
        self.remove()?;
        if let Some(spec) = spec {
            self.run_hooks(&spec, Stage::Poststop, 0, warn)?;
        }
        Ok(())
    }

    fn has_stopped(&self) -> Result<bool> {
        Ok(self.status()?.0 == Status::Stopped)
    }

    /// Adds a process, behind the container's own walls. `place` may name a cgroup below the container's.
    pub fn exec(
        &self,
        process: &oci::Process,
        spec: &oci::Spec,
        place: impl Fn(&Membership) -> Option<std::path::PathBuf>,
        options: LaunchOptions,
    ) -> Result<Container> {
        let first = self.live_process()?;
        let Extension { init, landlock, .. } = Extension::of(spec)?;
        // Init holds a copy of its launcher's memory, and so not even its owner may look at its namespaces.
        let model = if init { first.first_child()?.context("container not running")? } else { first };
        let namespaces = Namespaces::of_process(model.pid)?;
        let now = Membership::of(&model.pid.to_string())?;
        ensure!(!model.has_ended()?, "container not running");

        // A v2 cgroup that has children may take no process. Then it joins the first, wherever in there that has gone.
        let with_first = |own: &Membership| {
            let current = now.iter().find(|it| it.is_unified() && own.is_unified())?;
            current.directory.starts_with(&own.directory).then(|| current.directory.clone())
        };
        let cgroup = self.cgroup().cloned().unwrap_or_default().moved(|own| place(own).or_else(|| with_first(own)));
        let extension = Extension { landlock, ..Extension::default() };
        let process = Process::new(process, spec, &extension, namespaces.has(CloneFlags::CLONE_NEWUSER))?;
        let hooks = Hooks::new(spec, &self.summary.id, &self.summary.bundle)?;
        let (start_signal, mut go) = std::io::pipe()?;
        go.write_all(b"\n")?;
        let options = LaunchOptions { start_signal: Some(start_signal.into()), ..options };
        Container::join(&namespaces, &process, hooks, cgroup.open_fds()?, options)
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        ["creating", "created", "running", "paused", "stopped"][self as usize]
    }
}
