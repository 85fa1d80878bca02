//! Joins a server's sockets to its network gate.

mod callbacks;
mod unix_sockets;
mod words;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bulkhead_egress::injection::SecretInjector;
use bulkhead_egress::{
    Config, DNS_PORT, Gate, InnerSocketMaker, Proxies, Refusal, Report, Rules, Sockets, UnixConnector, Update,
};
use bulkhead_profiles::Network;
use bulkhead_shim::{Intercepted, idle};

use self::callbacks::Callbacks;
pub use self::unix_sockets::{UnixSockets, connect_to_service};
pub use self::words::Reporter;
use self::words::what_happened;
use crate::link::contacts;
use crate::observer::Observer;

/// All that the gate needs apart from the sandbox's sockets.
pub struct GateConfig {
    rules: Rules,
    proxies: Proxies,
    injector: Option<SecretInjector>,
    inward: Vec<TcpListener>,
    unix_sockets: Vec<(UnixListener, UnixConnector)>,
}

impl GateConfig {
    /// Reads the proxy's password, so it must come after the container has been cloned from this process.
    pub fn prepare(
        network: &Network,
        injector: Option<SecretInjector>,
        unix_sockets: Vec<(UnixListener, UnixConnector)>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let proxies = proxies_for(&network.rules)?;
        warnings.extend(proxies.warning().map(str::to_owned));
        let mut inward = Vec::new();
        for &port in &network.listen {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
                Ok(listener) => inward.push(listener),
                // Often another copy of the same server, and most runs never need the port.
                Err(error) => warnings.push(format!(
                    "cannot listen on 127.0.0.1:{port}, so nothing reaches the server there: {error}\n  \
                     if it needs that port, end the program that has it"
                )),
            }
        }
        Ok(Self { rules: network.rules.clone(), proxies, injector, inward, unix_sockets })
    }

    /// With `is_quiet`, a refusal that a rule would lift is left to `learn`'s proposal, which knows the port.
    pub fn open(
        self,
        inside: Intercepted,
        reporter: Reporter,
        observer: Option<Observer>,
        is_quiet: bool,
    ) -> Result<OpenGate> {
        let (in_gate, knowing) = (reporter.clone(), observer.clone());
        let report = move |report: Report| {
            if let (Report::Refusal(refusal), Some(observer)) = (&report, &knowing)
                && (observer.knows_better(refusal) || is_quiet && refusal.remedy().is_some())
            {
                return;
            }
            in_gate.report(report);
        };
        let ports = self.rules.ports().into_iter().chain([DNS_PORT]).collect();
        let config = Config {
            lookups: observer.as_ref().and_then(Observer::lookups),
            rules: self.rules,
            proxies: self.proxies,
            lender: self.injector,
            report: Box::new(report),
        };
        let Intercepted { udp, listeners, socket_maker } = inside;
        let inner_socket: InnerSocketMaker =
            Arc::new(move |ipv6| socket_maker.tcp_socket(ipv6).map_err(std::io::Error::other));
        let has_ipv6 = listeners.first().is_some_and(|it| it.local_addr().is_ok_and(|address| address.is_ipv6()));
        let callbacks = Callbacks::beside(&self.inward);
        let sockets = Sockets { listeners, dns: udp, inward: self.inward, inner_socket: inner_socket.clone() };
        let mut gate = Gate::new(config, sockets)?;
        for (listener, connect) in self.unix_sockets {
            gate.forward_unix_socket(listener, connect)?;
        }
        gate.when_quiet(idle::DELAY, idle::release_pages);
        if let Some(observer) = observer.clone() {
            gate.observe_refusals(Box::new(move |refusal| observer.refused(refusal, || what_happened(refusal))));
        }
        Ok(OpenGate {
            gate,
            reporter,
            observer,
            ports,
            inner_socket,
            has_ipv6,
            callbacks,
            reported: Vec::new(),
            contacts: None,
        })
    }
}

pub struct OpenGate {
    pub gate: Gate,
    reporter: Reporter,
    observer: Option<Observer>,
    /// Those at which it listens in the sandbox.
    ports: BTreeSet<u16>,
    inner_socket: InnerSocketMaker,
    has_ipv6: bool,
    callbacks: Callbacks,
    /// Those of [`Self::report_unseen`].
    reported: Vec<Refusal>,
    contacts: Option<Arc<contacts::Writer>>,
}

impl OpenGate {
    pub(crate) fn tell_contacts_to(&mut self, writer: Arc<contacts::Writer>) {
        self.contacts = Some(writer.clone());
        let observer = self.observer.clone();
        self.gate.observe_contacts(Arc::new(move |host, is_refused| {
            let is_made_up = |address| observer.as_ref().is_some_and(|observer| observer.has_made_up(address));
            if !is_refused || !host.trim_matches(['[', ']']).parse().is_ok_and(is_made_up) {
                writer.tell(host, is_refused);
            }
        }));
    }

    /// Returns whether the gate listens at each allowed port. The server itself may have taken one.
    pub fn set_rules(&mut self, rules: Rules) -> Result<bool> {
        let proxies = proxies_for(&rules)?;
        let (mut listeners, mut is_complete) = (Vec::new(), true);
        for port in rules.ports().difference(&self.ports.clone()) {
            match self.listen(*port) {
                Ok(listener) => {
                    listeners.push(listener);
                    self.ports.insert(*port);
                }
                Err(_) => is_complete = false,
            }
        }
        let made_up = self.observer.as_ref().map(|observer| observer.set_rules(&rules)).unwrap_or_default();
        self.gate.update(Update { rules, proxies, listeners, made_up })?;
        Ok(is_complete)
    }

    pub fn forward_callback(&mut self, port: u16) -> Result<()> {
        ensure!(!self.ports.contains(&port), "port {port} is one that the server may reach, so it cannot listen there");
        self.callbacks.forward(port, &mut self.gate)
    }

    /// A server may try its callback's port to see whether it is free, and what listens there outside is the gate.
    pub fn is_own_callback(&self, rule: &str) -> bool {
        let port = rule.strip_prefix("localhost:").and_then(|port| port.parse().ok());
        port.is_some_and(|port| self.callbacks.is_forwarded(port))
    }

    /// Whether a server that listens on it can be reached by nobody outside.
    pub fn is_cut_off(&self, port: u16) -> bool {
        !self.ports.contains(&port) && !self.callbacks.is_forwarded(port)
    }

    fn listen(&self, port: u16) -> Result<TcpListener> {
        const BACKLOG: i32 = 4096;
        let socket = (self.inner_socket)(self.has_ipv6)?;
        let mut everywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        if self.has_ipv6 {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
            everywhere.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
        rustix::net::bind(&socket, &everywhere)?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(socket.into())
    }

    /// Says and logs, once each, the refusals that only the observer has seen.
    pub fn report_unseen(&mut self, refusals: Vec<Refusal>) {
        const MAX_REPORTS: usize = 200;
        for refusal in refusals {
            if let (Some(contacts), Some(host)) = (&self.contacts, &refusal.host) {
                contacts.tell(&host.to_string(), true);
            }
            if self.reported.len() < MAX_REPORTS && !self.reported.contains(&refusal) {
                self.reported.push(refusal.clone());
                self.reporter.report(Report::Refusal(refusal));
            }
        }
    }
}

/// A server with no host to reach must start even if the proxy's variable cannot be used.
fn proxies_for(rules: &Rules) -> Result<Proxies> {
    Proxies::from_variables(|name| if rules.allow.is_empty() { None } else { std::env::var(name).ok() })
}
