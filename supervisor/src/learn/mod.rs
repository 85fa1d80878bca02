//! Watches a server behind its usual walls, and notes what it lacks. Nothing is let through that would not be anyway.
//!
//! The kernel shows the supervisor each call that names a file or an address, and each that the filter would refuse.

mod calls;
mod files;
mod hosts;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use bulkhead_egress::{Cause, Host, Lookups, Refusal};
use bulkhead_profiles::{MissingPermission, Sandbox};
use bulkhead_shim::seccomp::listener::{self, Call};
use oci_spec::runtime::{LinuxSeccompAction, LinuxSyscall, Spec};

use self::calls::{Attempt, Intent};
use self::hosts::Hosts;

/// A server can ask for any number of things.
const MAX_LACKS: usize = 200;

#[derive(Clone)]
pub struct Learner(Arc<Mutex<Notes>>);

struct Notes {
    lacks: BTreeSet<MissingPermission>,
    hosts: Hosts,
    /// The calls that the filter allows, and that are shown only to be looked at.
    watched: Vec<String>,
    /// Whether a path inside is the same path outside.
    has_callers_paths: bool,
    last_made: Option<PathBuf>,
}

impl Learner {
    /// Changes the filter in `spec`, so that it asks where it would have answered.
    pub fn new(spec: &mut Spec, sandbox: &Sandbox) -> Result<Self> {
        let filter = spec.linux_mut().as_mut().and_then(|linux| linux.seccomp_mut().as_mut());
        let filter = filter.context("the plan has no seccomp filter")?;
        let (mut rules, mut watched) = (filter.syscalls().clone().unwrap_or_default(), Vec::new());
        for rule in rules.iter_mut().filter(|it| it.action() == LinuxSeccompAction::ScmpActAllow && it.args().is_none())
        {
            let (taken, rest): (Vec<_>, _) = rule.names().iter().cloned().partition(|name| calls::is_watched(name));
            watched.extend(taken);
            rule.set_names(rest);
        }
        let mut asking = LinuxSyscall::default();
        asking.set_names(watched.clone()).set_action(LinuxSeccompAction::ScmpActNotify);
        rules.push(asking);
        filter.set_syscalls(Some(rules)).set_default_action(LinuxSeccompAction::ScmpActNotify);
        let hosts = Hosts::new(sandbox.network.rules.clone());
        Ok(Self(Arc::new(Mutex::new(Notes {
            lacks: BTreeSet::new(),
            hosts,
            watched,
            last_made: None,
            has_callers_paths: !sandbox.is_image,
        }))))
    }

    fn notes(&self) -> std::sync::MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers on a thread of its own, until the server has ended.
    pub fn spawn_listener(&self, listener: OwnedFd) -> Result<()> {
        let learner = self.clone();
        std::thread::Builder::new().spawn(move || listener::serve(&listener, |call| learner.on_syscall(call)))?;
        Ok(())
    }

    /// Says whether the call may go on, which rests on its name alone.
    fn on_syscall(&self, call: &Call) -> bool {
        let mut notes = self.notes();
        let Some(name) = call.name else { return false };
        if !notes.watched.iter().any(|watched| watched == name) {
            notes.add(Some(MissingPermission::Syscall(name.into())));
            return false;
        }
        for attempt in calls::attempts(name, call) {
            let lack = match attempt {
                // `mkdir -p` opens each folder that it has just made.
                Attempt::File { path, intent: Intent::Read } if notes.last_made.as_ref() == Some(&path) => None,
                Attempt::File { path, intent } => {
                    let lack = files::lack(call.pid, &path, intent, notes.has_callers_paths);
                    notes.last_made = (intent == Intent::MakeFolder).then_some(path);
                    lack
                }
                Attempt::Connect(address) => notes.hosts.connects_to(address).map(MissingPermission::Host),
                Attempt::Bind(port) => {
                    notes.hosts.binds(port);
                    None
                }
            };
            notes.add(lack);
        }
        true
    }

    pub fn lookups(&self) -> Lookups {
        let learner = self.clone();
        Box::new(move |name, answer| learner.notes().hosts.looks_up(name, answer))
    }

    /// Says whether the refusal is worth telling. One that a rule would lift is left to the proposal, which knows the port.
    pub fn refused(&self, refusal: &Refusal) -> bool {
        let mut notes = self.notes();
        let is_by_name = matches!(refusal.host, Some(Host::Name(_))) && refusal.port.is_some();
        if is_by_name && matches!(refusal.cause, Cause::NoRule | Cause::PrivateAddress(_)) {
            notes.add(refusal.remedy().map(|rule| MissingPermission::Host(rule.to_string())));
        }
        refusal.remedy().is_none()
    }

    pub fn finish(&self) -> Vec<MissingPermission> {
        let mut notes = self.notes();
        for rule in notes.hosts.left_over() {
            notes.add(Some(MissingPermission::Host(rule)));
        }
        notes.lacks.iter().cloned().collect()
    }
}

impl Notes {
    /// Each kind has room of its own, so that a flood of paths hides no host.
    fn add(&mut self, lack: Option<MissingPermission>) {
        let Some(lack) = lack else { return };
        let alike = self.lacks.iter().filter(|other| std::mem::discriminant(*other) == std::mem::discriminant(&lack));
        if alike.count() < MAX_LACKS {
            self.lacks.insert(lack);
        }
    }
}
