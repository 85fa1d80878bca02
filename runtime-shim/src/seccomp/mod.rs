//! An OCI seccomp profile, compiled to BPF.

mod abi;
mod assembler;
mod compile;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod listener;
#[cfg(any(test, fuzzing))]
mod model;
pub mod values;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Arch, LinuxSeccomp, LinuxSeccompAction, LinuxSeccompFilterFlag, LinuxSyscall};
use serde_json::{Value, json};

use crate::OCI_VERSION;
use crate::handshake::{Channel, Report, send_descriptors};

pub const ARCHITECTURES: [Arch; 2] = [abi::NATIVE.arch, abi::COMPATIBLE.arch];

/// Whether this architecture has a system call of that name.
pub fn knows(name: &str) -> bool {
    (abi::NATIVE.number_of)(name).is_some()
}

pub struct Filter {
    program: Vec<libc::sock_filter>,
    flags: libc::c_ulong,
    pub(crate) agent: Option<Agent>,
}

/// The program that answers for the calls which a profile marks with `SCMP_ACT_NOTIFY`.
#[derive(Clone)]
pub(crate) struct Agent {
    socket: PathBuf,
    metadata: Option<String>,
}

impl Filter {
    pub fn compile(profile: &LinuxSeccomp) -> Result<Self> {
        let compile = || -> Result<Self> {
            let socket = if notifies(profile) { profile.listener_path().clone() } else { None };
            let agent = socket.map(|socket| Agent { socket, metadata: profile.listener_metadata().clone() });
            Ok(Self { program: compile::program(profile)?, flags: flags(profile)?, agent })
        };
        compile().context("the seccomp profile")
    }

    pub fn instructions(&self) -> &[libc::sock_filter] {
        &self.program
    }

    /// Applies to the calling thread, which must have set no_new_privs or have CAP_SYS_ADMIN.
    /// Returns the listener, if the profile needs one.
    pub fn load(&self) -> Result<Option<OwnedFd>> {
        crate::sys::load_seccomp_filter(&self.program, self.flags)
            .context("cannot load the seccomp filter, which needs a kernel with CONFIG_SECCOMP_FILTER")
    }

    pub(crate) fn load_for(&self, launcher: &Channel) -> Result<()> {
        if let Some(listener) = self.load()? {
            launcher.send(&Report::Listener, &[listener])?;
        }
        Ok(())
    }
}

pub(crate) fn notifies(profile: &LinuxSeccomp) -> bool {
    let actions = profile.syscalls().iter().flatten().map(LinuxSyscall::action);
    actions.chain([profile.default_action()]).any(|action| action == LinuxSeccompAction::ScmpActNotify)
}

fn flags(profile: &LinuxSeccomp) -> Result<libc::c_ulong> {
    let flag = |flag: &LinuxSeccompFilterFlag| match flag {
        LinuxSeccompFilterFlag::SeccompFilterFlagLog => libc::SECCOMP_FILTER_FLAG_LOG,
        LinuxSeccompFilterFlag::SeccompFilterFlagSpecAllow => libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
        LinuxSeccompFilterFlag::SeccompFilterFlagWaitKillableRecv => libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        // The process has one thread.
        LinuxSeccompFilterFlag::SeccompFilterFlagTsync => 0,
    };
    let stated = profile.flags().iter().flatten().map(flag).fold(0, |all, one| all | one);
    if !notifies(profile) {
        return Ok(stated & !libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    }
    let rules = || profile.syscalls().iter().flatten().filter(|rule| rule.names().iter().any(|it| it == "sendmsg"));
    let is_open = |rule: &LinuxSyscall| rule.args().as_ref().is_none_or(Vec::is_empty);
    ensure!(
        rules().all(|rule| rule.action() != LinuxSeccompAction::ScmpActNotify)
            && (profile.default_action() != LinuxSeccompAction::ScmpActNotify || rules().any(is_open)),
        "SCMP_ACT_NOTIFY cannot cover `sendmsg`, by which the listener leaves\n  allow that call"
    );
    Ok(stated | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
}

impl Agent {
    pub fn hand_over(&self, listener: &[OwnedFd], pid: i32, state: Value) -> Result<()> {
        let message = json!({
            "ociVersion": OCI_VERSION, "fds": ["seccompFd"], "pid": pid, "metadata": self.metadata, "state": state,
        });
        let socket = UnixStream::connect(&self.socket)
            .with_context(|| format!("cannot reach the seccomp agent at {}", self.socket.display()))?;
        send_descriptors(socket, &serde_json::to_vec(&message)?, listener)
    }
}

#[cfg(test)]
mod tests;
