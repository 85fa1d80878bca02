//! Watches a server behind its usual walls, and notes what it lacks, for the relay and for `learn`. Nothing is let
//! through that would not be anyway.

mod calls;
mod files;
mod filter;
mod hosts;
mod root;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use anyhow::Result;
use bulkhead_egress::{Cause, Host, Hostname, Lookups, Refusal, Rule, Rules};
use bulkhead_profiles::{MissingPermission, Plan, PortTables, Sandbox};
use bulkhead_shim::confinement::{Ability, confine_thread};
use bulkhead_shim::seccomp::listener::{self, Call};
use oci_spec::runtime::Spec;

use self::calls::{Attempt, Intent};
use self::files::Files;
pub use self::filter::Scope;
use self::hosts::Hosts;
use crate::link::{Link, News};

/// Of each kind. A server can ask for any number of things.
const MAX_LACKS: usize = 200;

#[derive(Clone)]
pub struct Observer {
    pub scope: Scope,
    /// The listener's thread takes these.
    watched: Vec<String>,
    files: Arc<Files>,
    notes: Arc<Mutex<Notes>>,
    port_tables: Arc<Mutex<Option<PortTables>>>,
}

#[derive(Default)]
struct Notes {
    lacks: BTreeSet<MissingPermission>,
    hosts: Hosts,
    /// Connections to ports at which the gate does not listen, and which it so has not reported.
    unseen_by_gate: Vec<Refusal>,
    news: Option<News>,
}

impl Observer {
    /// Changes the filter in `spec`. Without a link it is for `learn`.
    pub fn new(spec: &mut Spec, plan: &Plan, sandbox: &Sandbox, link: Option<&Link>) -> Result<Self> {
        let (scope, support) = Scope::choose(plan, link.map(|link| &link.greeting))?;
        let mut notes = Notes { news: link.map(|link| link.news.clone()), ..Notes::default() };
        notes.hosts.rules = sandbox.network.rules.clone();
        // A server may try such a port to see whether it is free.
        notes.hosts.own_ports.extend(&sandbox.network.listen);
        let (watched, files) = (scope.change_filter(spec, support)?, Files::of(sandbox).into());
        Ok(Self { scope, watched, files, notes: Arc::new(Mutex::new(notes)), port_tables: Arc::default() })
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers on a thread of its own, until the server has ended.
    /// It has to be started before the main thread is confined, since Landlock would keep it from the server's memory.
    pub fn spawn_listener(&self, listener: OwnedFd, is_confined: bool) -> Result<()> {
        let (observer, mut last_made) = (self.clone(), None);
        let (report, outcome) = mpsc::channel();
        let serve = move || {
            let confined = if is_confined { confine_thread(&[Ability::Observe], None) } else { Ok(()) };
            let may_serve = confined.is_ok();
            if report.send(confined).is_ok() && may_serve {
                let _ = listener::serve(&listener, |call| observer.on_syscall(call, &mut last_made));
            }
        };
        std::thread::Builder::new().name("observer".into()).spawn(serve)?;
        outcome.recv()?
    }

    /// For once `init` is in the sandbox's network.
    pub fn follow_ports_of(&self, init: i32) {
        *self.port_tables.lock().unwrap_or_else(PoisonError::into_inner) = Some(PortTables::of(init));
    }

    /// The ports at which anything listens in the sandbox.
    pub fn listened_on(&self) -> BTreeSet<u16> {
        let mut tables = self.port_tables.lock().unwrap_or_else(PoisonError::into_inner);
        tables.as_mut().map(PortTables::listened_on).unwrap_or_default()
    }

    /// Says whether the call may go on, which rests on its name alone. No lock is held while a file is looked at, since
    /// that can take long.
    fn on_syscall(&self, call: &Call, last_made: &mut Option<PathBuf>) -> bool {
        let Some(name) = call.name else { return false };
        if !self.watched.iter().any(|watched| watched == name) {
            self.notes().add(MissingPermission::Syscall(name.into()));
            return false;
        }
        for attempt in calls::attempts(name, call) {
            let lack = match attempt {
                // `mkdir -p` opens each folder that it has just made.
                Attempt::File { path, intent: Intent::Read } if last_made.as_ref() == Some(&path) => None,
                Attempt::File { path, intent } => {
                    let lack = self.files.lack(call.pid, &path, intent);
                    *last_made = (intent == Intent::MakeFolder).then_some(path);
                    lack
                }
                Attempt::ConnectToSocket(path) => self.files.socket_lack(call.pid, &path),
                Attempt::Connect(address) => {
                    let mut notes = self.notes();
                    let refusal = notes.hosts.connects_to(address, |port| self.listened_on().contains(&port));
                    notes.add_connection(refusal);
                    None
                }
            };
            if let Some(lack) = lack {
                self.notes().add(lack);
            }
        }
        true
    }

    /// `None` if no connection is observed, since a made-up address would then tell nothing.
    pub fn lookups(&self) -> Option<Lookups> {
        if self.scope == Scope::Nothing {
            return None;
        }
        let observer = self.clone();
        Some(Box::new(move |name, answer| {
            let mut notes = observer.notes();
            let address = notes.hosts.looks_up(name, answer);
            notes.add_connection(None);
            address
        }))
    }

    /// Whether the gate knows less about it than this observer, which has the name behind the address.
    pub fn knows_better(&self, refusal: &Refusal) -> bool {
        matches!(refusal.host, Some(Host::Address(address)) if self.has_made_up(address))
    }

    pub fn has_made_up(&self, address: std::net::IpAddr) -> bool {
        self.notes().hosts.is_made_up(address)
    }

    /// For each refusal of the gate's. `words` describe it.
    pub fn refused(&self, refusal: &Refusal, words: impl FnOnce() -> String) {
        // After such a lookup the server goes on to dial, which tells the port.
        let is_lookup = refusal.port.is_none() && refusal.cause == Cause::NoRule && self.scope != Scope::Nothing;
        let is_for_no_host = refusal.host.is_none() && refusal.cause == Cause::NoName;
        if is_lookup || is_for_no_host || matches!(refusal.cause, Cause::Unreachable(_)) || self.knows_better(refusal) {
            return;
        }
        let lack = rule_for(refusal).map_or_else(|| MissingPermission::Refused(words()), MissingPermission::Host);
        self.notes().add(lack);
    }

    pub fn add(&self, lack: MissingPermission) {
        self.notes().add(lack);
    }

    /// Returns the addresses that have been made up for names.
    pub fn set_rules(&self, rules: &Rules) -> Vec<(Hostname, IpAddr)> {
        let mut notes = self.notes();
        notes.hosts.rules = rules.clone();
        notes.hosts.made_up()
    }

    /// What the server has lacked since the last call, and the refused connections that the gate has not seen.
    pub fn take(&self) -> (Vec<MissingPermission>, Vec<Refusal>) {
        let mut notes = self.notes();
        let news = notes.news.take();
        for refusal in notes.hosts.take() {
            notes.add_connection(Some(refusal));
        }
        notes.news = news;
        (std::mem::take(&mut notes.lacks).into_iter().collect(), std::mem::take(&mut notes.unseen_by_gate))
    }
}

/// The rule that the server lacks. The judgement tells whether a `deny` rule stands against it.
fn rule_for(refusal: &Refusal) -> Option<String> {
    let host = match refusal.host.clone()? {
        Host::Address(address) if address.is_loopback() => "localhost".parse().ok()?,
        host => host,
    };
    let is_private = match refusal.cause {
        Cause::NoRule | Cause::NoName | Cause::Denied(_) => false,
        Cause::PrivateAddress(_) => true,
        _ => return None,
    };
    Some(Rule::allowing(host, refusal.port, is_private).to_string())
}

impl Notes {
    /// Each kind has room of its own, so that a flood of paths hides no host.
    fn add(&mut self, lack: MissingPermission) {
        let alike = self.lacks.iter().filter(|other| std::mem::discriminant(*other) == std::mem::discriminant(&lack));
        if alike.count() < MAX_LACKS && self.lacks.insert(lack) {
            self.announce();
        }
    }

    /// Also for a lookup or a connection that [`Hosts`] has yet to judge.
    fn add_connection(&mut self, refusal: Option<Refusal>) {
        if self.hosts.has_open_questions() {
            self.announce();
        }
        let Some(refusal) = refusal else { return };
        if let Some(rule) = rule_for(&refusal) {
            self.add(MissingPermission::Host(rule));
        }
        // The gate has reported a name's lookup, and taken that to mean HTTPS.
        let is_reported =
            refusal.port.is_none() || refusal.port == Some(443) && matches!(refusal.host, Some(Host::Name(_)));
        if !is_reported && self.unseen_by_gate.len() < MAX_LACKS && !self.unseen_by_gate.contains(&refusal) {
            self.unseen_by_gate.push(refusal);
        }
    }

    fn announce(&self) {
        if let Some(news) = &self.news {
            news.announce();
        }
    }
}
