//! How a new process is tied to the caller: its terminal, its descriptors, its pid file and its signals.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bulkhead_shim::{Container, LaunchOptions, console, send_descriptors};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oci_spec::runtime::Process;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::own_binary;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A Unix socket that is sent the other end of the process's terminal
    #[arg(long, value_name = "PATH")]
    console_socket: Option<PathBuf>,
    /// Write the process's pid to this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Pass this many descriptors on, after stdin, stdout and stderr
    #[arg(long, value_name = "N", default_value_t = 0)]
    preserve_fds: u16,
}

pub struct Attachment {
    args: Args,
    /// Set unless the process is detached.
    signals: Option<SignalFd>,
}

impl Attachment {
    /// Must come before anything is opened, which could take the number of a descriptor that is to be passed on.
    pub fn new(args: Args, detached: bool) -> Result<Self> {
        own_binary::protect()?;
        for number in 3..3 + u32::from(args.preserve_fds) {
            let is_open = std::fs::symlink_metadata(format!("/proc/self/fd/{number}")).is_ok();
            ensure!(is_open, "--preserve-fds takes in descriptor {number}, which is not open\n  lower it");
        }
        if detached {
            return Ok(Self { args, signals: None });
        }
        SigSet::all().thread_block()?;
        Ok(Self { args, signals: Some(SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?) })
    }

    pub fn options<'a>(&self, id: &'a str, process: Option<&Process>) -> Result<LaunchOptions<'a>> {
        let (detached, has_terminal) = (self.signals.is_none(), process.is_some_and(|it| it.terminal() == Some(true)));
        match self.args.console_socket {
            Some(_) => ensure!(detached && has_terminal, "--console-socket is for a detached process with a terminal"),
            None if has_terminal => {
                ensure!(!detached, "a detached process's terminal has nowhere to go\n  pass --console-socket");
                ensure!(console::is_at_hand(), "there is no terminal to attach to\n  set `process.terminal` to false");
            }
            None => {}
        }
        let preserved_descriptors = self.args.preserve_fds.into();
        Ok(LaunchOptions { id, detached, preserved_descriptors, ..LaunchOptions::default() })
    }

    /// For a process whose walls stand.
    pub fn announce(&self, container: &mut Container) -> Result<()> {
        if let Some(path) = &self.args.console_socket {
            let terminal: OwnedFd = container.terminal.take().context("the process has no terminal")?;
            let socket = UnixStream::connect(path).with_context(|| format!("cannot reach {}", path.display()))?;
            send_descriptors(socket, b"/dev/ptmx", &[terminal])?;
        }
        let Some(path) = &self.args.pid_file else { return Ok(()) };
        // By rename, since the caller may be watching for it.
        let draft = path.with_file_name(format!(".{}.pid", container.pid()));
        File::create_new(&draft)
            .and_then(|mut file| write!(file, "{}", container.pid()))
            .and_then(|()| std::fs::rename(&draft, path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn is_detached(&self) -> bool {
        self.signals.is_none()
    }

    /// Returns the process's exit status, or 0 at once if it is detached.
    pub fn finish(self, mut container: Container) -> Result<u8> {
        let Some(signals) = self.signals else {
            container.detach();
            return Ok(0);
        };
        let console = match container.terminal.take() {
            Some(terminal) => Some(console::Relay::start(terminal)?),
            None => None,
        };
        loop {
            let mut sources = [PollFd::new(&container, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
            retry_on_intr(|| poll(&mut sources, None))?;
            if !sources[0].revents().is_empty() {
                return container.wait();
            }
            match (signals.read_signal()?.map(|info| info.ssi_signo.cast_signed()), &console) {
                (None | Some(libc::SIGCHLD | libc::SIGPIPE), _) => {}
                (Some(libc::SIGWINCH), Some(console)) => console.resize(),
                (Some(number), _) => container.process().signal(number)?,
            }
        }
    }
}
