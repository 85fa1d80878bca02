//! The container's first process, once the walls stand: it starts the program, forwards signals, reaps, and makes
//! sockets for the launcher.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::spawn::PosixSpawnFileActions;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, execve};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, wait};

use crate::config::Process;
use crate::handshake::{self, Channel, Report, Request};
use crate::hooks::{Hooks, Stage};
use crate::process::{FAILED, shell_status};
use crate::program::{self, CannotRun};
use crate::{Additions, accounts, network, sys};

/// The signals that init passes on to its child.
pub const FORWARDED_SIGNALS: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

/// As with runc.
const NEVER_RAN: u8 = 255;

fn handled_signals() -> SigSet {
    FORWARDED_SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect()
}

/// The kernel discards a signal to a namespace's first process unless it is handled or blocked.
pub fn hold_signals() -> Result<()> {
    Ok(handled_signals().thread_block()?)
}

/// All that an exec takes. It is found before the seccomp filter is loaded, which then has to allow very little.
pub struct Program<'a> {
    path: CString,
    args: Vec<CString>,
    env: Vec<CString>,
    under_init: bool,
    hooks: Option<&'a Hooks>,
}

impl<'a> Program<'a> {
    pub fn find(process: &Process) -> Result<Self> {
        let (args, mut env) = (process.command.args.clone(), process.command.env.clone());
        let value = |prefix: &[u8]| env.iter().find_map(|entry| entry.to_bytes().strip_prefix(prefix));
        let path = program::locate(as_path(&args[0]), OsStr::from_bytes(value(b"PATH=").unwrap_or_default()))?;
        if value(b"HOME=").is_none() {
            env.push(CString::new(format!("HOME={}", accounts::home_of(process.privileges.uid.as_raw())))?);
        }
        // Rust ignores SIGPIPE, and the program would inherit that.
        sys::restore_default_action(Signal::SIGPIPE)?;
        if !process.init {
            SigSet::empty().thread_set_mask()?;
        }
        Ok(Self { path: CString::new(path.as_os_str().as_bytes())?, args, env, under_init: process.init, hooks: None })
    }

    pub fn after_hooks(self, hooks: &'a Hooks) -> Self {
        Self { hooks: Some(hooks).filter(|hooks| hooks.interrupt_set_up()), ..self }
    }

    /// Without an init, the program replaces this process, and this returns only an error.
    fn start(mut self, start_signal: Option<&OwnedFd>, launcher: &Channel) -> Result<(Pid, SignalFd)> {
        launcher.send(&Report::Waiting, &[])?;
        match start_signal {
            Some(signal) => {
                retry_on_intr(|| rustix::io::read(signal, &mut [0]))?;
            }
            None => self.await_start_request(launcher)?,
        }
        if let Some(hooks) = self.hooks {
            hooks.run(Stage::StartContainer, std::process::id().cast_signed())?;
        }
        let cannot_run = |errno: nix::Error| CannotRun::after_exec(as_path(&self.path), &errno.into());
        // From here on the launcher may have gone, and a report is only a courtesy.
        if !self.under_init {
            let _ = launcher.send(&Report::Executing, &[]);
            let Err(errno) = execve(&self.path, &self.args, &self.env);
            return Err(cannot_run(errno).into());
        }
        let signals = SignalFd::with_flags(&handled_signals(), SfdFlags::SFD_CLOEXEC)?;
        let child =
            program::spawn(&self.path, &PosixSpawnFileActions::init()?, &self.args, &self.env).map_err(cannot_run)?;
        // The peer must see the end of a stream as soon as the program closes it.
        sys::close_range(0, 2)?;
        // Whoever gave the signal waits for this.
        if let Some(signal) = start_signal {
            let number = signal.as_raw_fd().cast_unsigned();
            sys::close_range(number, number)?;
        }
        let _ = launcher.send(&Report::Started, &[]);
        Ok((child, signals))
    }

    fn await_start_request(&mut self, launcher: &Channel) -> Result<()> {
        let packed = loop {
            match launcher.receive()? {
                Some((Request::Start, packed)) => break packed,
                Some((Request::Open { paths }, _)) => {
                    let open =
                        |path: &PathBuf| File::open(path).with_context(|| format!("cannot open {}", path.display()));
                    let files = paths.iter().map(|path| open(path).map(OwnedFd::from));
                    launcher.send(&Report::Opened, &files.collect::<Result<Vec<_>>>()?)?;
                }
                _ => bail!("the launcher has given up"),
            }
        };
        for packed in packed {
            let Additions { variables, files } = handshake::unpack(packed)?;
            self.env.extend(variables.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?);
            for (path, text) in &files {
                std::fs::write(path, text)?;
            }
        }
        Ok(())
    }
}

fn as_path(string: &CStr) -> &Path {
    OsStr::from_bytes(string.to_bytes()).as_ref()
}

/// Returns the container's exit status.
pub fn run(program: Result<Program>, start_signal: Option<&OwnedFd>, launcher: &Channel) -> u8 {
    match program.and_then(|program| program.start(start_signal, launcher)) {
        Ok((child, signals)) => supervise(child, &signals, launcher).unwrap_or(FAILED),
        Err(error) => {
            let message = format!("{error:#}\n");
            if launcher.send(&Report::from(error), &[]).is_err() && start_signal.is_some() {
                let _ = std::io::stderr().write_all(message.as_bytes());
            }
            NEVER_RAN
        }
    }
}

fn supervise(child: Pid, signals: &SignalFd, launcher: &Channel) -> Result<u8> {
    let mut sources = vec![PollFd::new(signals, PollFlags::IN), PollFd::new(launcher, PollFlags::IN)];
    sys::unmap_program();
    loop {
        retry_on_intr(|| poll(&mut sources, None))?;
        if sources[0].revents().is_empty() {
            match launcher.receive()? {
                Some((Request::MakeSocket { ipv6 }, _)) => {
                    launcher.send(&Report::Sockets, network::tcp_socket(ipv6).ok().as_slice())?
                }
                _ => sources.truncate(1),
            }
            continue;
        }
        let Some(info) = signals.read_signal()? else { continue };
        let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
        if signal == Signal::SIGCHLD {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid.as_raw_pid() == child.as_raw() {
                    return Ok(shell_status(status.exit_status(), status.terminating_signal()));
                }
            }
        } else if info.ssi_pid == 0 {
            // A sender outside has no pid here. One inside that signals its whole group has reached the child already.
            kill(child, signal)?;
        }
    }
}
