//! The child's way from a fresh clone to a finished sandbox.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};

use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal, setsid};

use crate::cgroup::CgroupFds;
use crate::config::{Config, Process};
use crate::diagnosis::{Step, explain};
use crate::handshake::{Channel, Report};
use crate::hooks::Stage;
use crate::init::Program;
use crate::outer_proc::OuterProc;
use crate::terminal::Terminal;
use crate::{LaunchOptions, Root, init, landlock, network, rootfs, scheduling, sys};

/// What the child has from its launcher.
pub struct ChildContext<'a> {
    pub launcher: &'a Channel,
    pub proc: &'a OuterProc,
    pub cgroup_fds: &'a CgroupFds,
    pub options: LaunchOptions<'a>,
}

/// Every step, in order. If one fails, the program never runs.
pub fn build_walls<'c>(config: &'c Config, child: &mut ChildContext) -> Result<Program<'c>> {
    let (process, launcher) = (&config.process, child.launcher);
    leave_launcher(child)?;
    match &config.id_maps {
        Some(maps) if maps.are_the_callers_own() => maps.write_own()?,
        Some(_) => launcher.await_go_ahead()?,
        None => {}
    }
    finish_namespaces(config, child.proc)?;
    // From here on nothing inside can read this process's memory or descriptors, or reach its binary. A rootless
    // container that has yet to start is the exception: it is empty, and its owner's hooks have to get in.
    let is_empty_and_rootless = !process.init
        && config.namespaces.new.contains(CloneFlags::CLONE_NEWPID)
        && config.id_maps.as_ref().is_some_and(|maps| maps.are_the_callers_own());
    if !is_empty_and_rootless {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    let tree = network::set_up_during(config, launcher, || rootfs::build(&config.layout, &process.privileges))?;
    for (path, value) in &config.sysctls {
        child.proc.write(path, value)?;
    }
    let terminal = match process.terminal {
        Some(size) => Some(Terminal::open(&tree.root, size, launcher)?),
        None => None,
    };
    if let Some(terminal) = &terminal {
        tree.add_console(terminal)?;
    }

    if config.hooks.interrupt_set_up() {
        launcher.send(&Report::Mounted, &[])?;
        launcher.await_go_ahead()?;
        config.hooks.run(Stage::CreateContainer, std::process::id().cast_signed())?;
    }
    tree.seal_and_enter(&config.layout)?;
    Ok(confine(process, terminal, child)?.after_hooks(&config.hooks))
}

/// The same for a process that has been born into a container's namespaces.
pub fn join_walls<'c>(process: &Process, child: &mut ChildContext) -> Result<Program<'c>> {
    leave_launcher(child)?;
    if let Some(processors) = &process.processors {
        scheduling::keep_to_processors(processors.cpu_affinity_final().as_deref())?;
    }
    process.privileges.become_namespace_root()?;
    let terminal = match process.terminal {
        Some(size) => Some(Terminal::open(&Root::current()?, size, child.launcher)?),
        None => None,
    };
    confine(process, terminal, child)
}

fn leave_launcher(child: &ChildContext) -> Result<()> {
    die_with_launcher(child)?;
    init::hold_signals()?;
    sys::erase_environment();
    sys::erase_arguments();
    child.cgroup_fds.enter()
}

fn confine<'c>(process: &Process, terminal: Option<Terminal>, child: &mut ChildContext) -> Result<Program<'c>> {
    let (privileges, cwd) = (&process.privileges, &process.command.cwd);
    Root::current()?.change_to(cwd).with_context(|| format!("cannot start in {}", cwd.display()))?;
    setsid().context("cannot leave the caller's session")?;
    if let Some(stderr) = child.options.stderr.take() {
        rustix::stdio::dup2_stderr(stderr)?;
    }
    if let Some(terminal) = terminal {
        terminal.control(privileges.uid)?;
    }
    privileges.take_pipes();
    set_attributes(process, child)?;
    close_descriptors(child)?;
    process.limits.apply()?;
    process.scheduling.apply()?;
    // Without no_new_privs, a filter can only be loaded before the capabilities go.
    let load_filter = || match &process.seccomp {
        Some(filter) => filter.load_for(child.launcher),
        None => Ok(()),
    };
    if !privileges.no_new_privs {
        load_filter()?;
    }
    privileges.assume()?;
    // A change of user has undone this.
    die_with_launcher(child)?;
    if let Some(rules) = &process.landlock {
        landlock::restrict(rules)?;
    }
    let program = Program::find(process)?;
    if privileges.no_new_privs {
        load_filter()?;
    }
    Ok(program)
}

/// When the first process of a pid namespace dies, the kernel kills the rest.
fn die_with_launcher(child: &ChildContext) -> Result<()> {
    if !child.options.detached {
        set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    ensure!(!child.launcher.peer_is_gone()?, "the launcher has died");
    Ok(())
}

fn finish_namespaces(config: &Config, proc: &OuterProc) -> Result<()> {
    if config.namespaces.new.contains(CloneFlags::CLONE_NEWCGROUP) {
        unshare(CloneFlags::CLONE_NEWCGROUP)
            .map_err(|error| explain(Step::Privileged("make a cgroup namespace"), error))?;
    }
    if let Some(time) = config.namespaces.new_time() {
        unshare(time).map_err(|error| explain(Step::Privileged("make a time namespace"), error))?;
        proc.write("self/timens_offsets", &config.time_offsets)?;
        setns(proc.read_only("self/ns/time_for_children")?, time).context("cannot enter the time namespace")?;
    }
    if let Some(name) = &config.hostname {
        rustix::system::sethostname(name.as_bytes()).context("cannot set the host name")?;
    }
    if let Some(name) = &config.domainname {
        rustix::system::setdomainname(name.as_bytes()).context("cannot set the domain name")?;
    }
    Ok(())
}

fn set_attributes(process: &Process, child: &ChildContext) -> Result<()> {
    if let Some(mask) = process.umask {
        rustix::process::umask(Mode::from_raw_mode(mask));
    }
    if process.is_32_bit {
        sys::take_32_bit_personality().context("cannot set the personality")?;
    }
    if child.options.new_keyring {
        sys::join_new_session_keyring().context("cannot make a session keyring, which --no-new-keyring leaves out")?;
    }
    if let Some(name) = &process.apparmor_profile {
        child.proc.set_apparmor_profile_at_exec(name)?;
    }
    Ok(())
}

/// The two that are spared close at exec, and neither is a directory.
fn close_descriptors(ChildContext { launcher, options, .. }: &ChildContext) -> Result<()> {
    let spared = [launcher.as_fd()].into_iter().chain(options.start_signal.as_ref().map(AsFd::as_fd));
    let mut spared: Vec<u32> = spared.map(|fd| fd.as_raw_fd().cast_unsigned()).chain([u32::MAX]).collect();
    spared.sort_unstable();
    let mut first = 3 + options.preserved_descriptors;
    for number in spared {
        sys::close_range(first, number - 1)
            .context("cannot close inherited descriptors, which needs Linux 5.15 and the close_range call")?;
        first = first.max(number.saturating_add(1));
    }
    Ok(())
}
