//! Finds the host and the port that a server wants. A name that it may not reach gets a made-up address, which leads
//! nowhere, so that the server goes on to say the port.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bulkhead_egress::{Cause, DNS_PORT, Host, Hostname, Refusal, Rule, Rules};

/// At the end of AMPRNet's block for tests: never routed, yet public to a server that checks what it fetches.
const FIRST_MADE_UP_ADDRESS: Ipv4Addr = Ipv4Addr::new(44, 128, 252, 1);
const MAX_NAMES: u32 = 1000;

#[derive(Default)]
pub struct Hosts {
    pub rules: Rules,
    /// The name that last led to each address.
    names: HashMap<IpAddr, Hostname>,
    /// In the order of their made-up addresses.
    denied: Vec<Hostname>,
    /// Those that have been looked up since the last report, and those of them that have been dialled.
    looked_up: Vec<Hostname>,
    dialled: Vec<Hostname>,
    /// The ports of its loopback at which the server has found itself, and those at which it has found nothing.
    pub own_ports: BTreeSet<u16>,
    closed_ports: BTreeSet<u16>,
}

fn made_up_address(number: usize) -> Option<IpAddr> {
    let offset = u32::try_from(number).ok().filter(|number| *number < MAX_NAMES)?;
    Some(Ipv4Addr::from_bits(FIRST_MADE_UP_ADDRESS.to_bits() + offset).into())
}

fn localhost() -> Option<Host> {
    "localhost".parse().ok()
}

impl Hosts {
    /// With no `answer`, no rule covers the name, and this gives the address to answer with.
    pub fn looks_up(&mut self, name: &Hostname, answer: Option<&[IpAddr]>) -> Option<IpAddr> {
        if let Some(addresses) = answer {
            let room = (MAX_NAMES as usize).saturating_sub(self.names.len());
            self.names.extend(addresses.iter().take(room).map(|address| (*address, name.clone())));
            return None;
        }
        let number = self.denied.iter().position(|known| known == name).unwrap_or(self.denied.len());
        let address = made_up_address(number)?;
        if number == self.denied.len() {
            self.denied.push(name.clone());
        }
        if !self.looked_up.contains(name) {
            self.looked_up.push(name.clone());
        }
        Some(address)
    }

    pub fn made_up(&self) -> Vec<(Hostname, IpAddr)> {
        self.denied.iter().enumerate().filter_map(|(number, it)| Some((it.clone(), made_up_address(number)?))).collect()
    }

    fn name_for_made_up(&self, address: IpAddr) -> Option<&Hostname> {
        let IpAddr::V4(address) = address else { return None };
        self.denied.get(address.to_bits().checked_sub(FIRST_MADE_UP_ADDRESS.to_bits())? as usize)
    }

    pub fn is_made_up(&self, address: IpAddr) -> bool {
        self.name_for_made_up(address).is_some()
    }

    /// The refusal that this connection will meet, if no rule allows it. One to its loopback waits for [`Self::take`].
    pub fn connects_to(&mut self, to: SocketAddr, is_listened_on: impl Fn(u16) -> bool) -> Option<Refusal> {
        let (address, port) = (to.ip(), to.port());
        if [0, DNS_PORT].contains(&port) {
            return None;
        }
        if address.is_loopback() || address.is_unspecified() {
            // At an allowed port it is the gate that listens, and that says what it refuses.
            if self.own_ports.contains(&port) || self.rules.ports().contains(&port) || is_listened_on(port) {
                self.own_ports.insert(port);
                self.closed_ports.remove(&port);
            } else if self.closed_ports.len() < MAX_NAMES as usize {
                self.closed_ports.insert(port);
            }
            return None;
        }
        let host = match self.name_for_made_up(address).cloned() {
            Some(name) => {
                if !self.dialled.contains(&name) {
                    self.dialled.push(name.clone());
                }
                Host::Name(name)
            }
            // The gate knows better which name is meant.
            None if self.rules.ports().contains(&port) => return None,
            None => self.names.get(&address).cloned().map_or(Host::Address(address), Host::Name),
        };
        self.refusal(host, Some(port))
    }

    fn refusal(&self, host: Host, port: Option<u16>) -> Option<Refusal> {
        let rule = Rule::allowing(host.clone(), port, false);
        let is_allowed = self.rules.allow.iter().any(|known| known.includes(&rule));
        let cause = match self.rules.deny.iter().find(|known| known.denies(&rule)) {
            Some(denying) => Cause::Denied(denying.clone()),
            None if is_allowed => return None,
            None => Cause::NoRule,
        };
        Some(Refusal { host: Some(host), port, cause })
    }

    pub fn has_open_questions(&self) -> bool {
        !self.looked_up.is_empty() || !self.closed_ports.is_empty()
    }

    /// For the names that were not dialled, and for the caller's loopback. A port may have turned out to be its own.
    pub fn take(&mut self) -> Vec<Refusal> {
        let dialled = std::mem::take(&mut self.dialled);
        let names = std::mem::take(&mut self.looked_up).into_iter().filter(|name| !dialled.contains(name));
        let ports = std::mem::take(&mut self.closed_ports).into_iter().filter_map(|it| Some((localhost()?, Some(it))));
        names
            .map(|name| (Host::Name(name), None))
            .chain(ports)
            .filter_map(|(host, port)| self.refusal(host, port))
            .collect()
    }
}
