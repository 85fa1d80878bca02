//! Finds the host and the port that a server wants. A name that it may not reach gets a made-up address, which leads
//! nowhere, so that the server goes on to say the port.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bulkhead_egress::{DNS_PORT, Host, Hostname, Rule, Rules};

/// RFC 2544's block, which no rule for a name or for `*` reaches.
const FIRST_FAKE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const MAX_NAMES: u32 = 1000;

pub struct Hosts {
    rules: Rules,
    /// The name that last led to each address.
    names: HashMap<IpAddr, Hostname>,
    /// In the order of their fake addresses, each with whether it has been dialled.
    denied: Vec<(Hostname, bool)>,
    own_ports: BTreeSet<u16>,
    loopback_ports: BTreeSet<u16>,
}

fn fake_address_number(address: IpAddr) -> Option<usize> {
    let IpAddr::V4(address) = address else { return None };
    address
        .to_bits()
        .checked_sub(FIRST_FAKE_ADDRESS.to_bits())
        .filter(|number| *number < MAX_NAMES)
        .map(|it| it as usize)
}

impl Hosts {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            names: HashMap::new(),
            denied: Vec::new(),
            own_ports: BTreeSet::new(),
            loopback_ports: BTreeSet::new(),
        }
    }

    /// With no `answer`, no rule covers the name, and this gives the address to answer with.
    pub fn looks_up(&mut self, name: &Hostname, answer: Option<&[IpAddr]>) -> Option<IpAddr> {
        if let Some(addresses) = answer {
            let room = (MAX_NAMES as usize).saturating_sub(self.names.len());
            self.names.extend(addresses.iter().take(room).map(|address| (*address, name.clone())));
            return None;
        }
        let number = self.denied.iter().position(|(known, _)| known == name).unwrap_or(self.denied.len());
        let offset = u32::try_from(number).ok().filter(|number| *number < MAX_NAMES)?;
        if number == self.denied.len() {
            self.denied.push((name.clone(), false));
        }
        Some(Ipv4Addr::from_bits(FIRST_FAKE_ADDRESS.to_bits() + offset).into())
    }

    pub fn binds(&mut self, port: u16) {
        self.own_ports.insert(port);
    }

    /// The rule that this connection lacks.
    pub fn connects_to(&mut self, to: SocketAddr) -> Option<String> {
        let (address, port) = (to.ip(), Some(to.port()).filter(|port| ![0, DNS_PORT].contains(port))?);
        if address.is_loopback() || address.is_unspecified() {
            // It may yet turn out to be the server's own.
            self.loopback_ports.insert(port);
            return None;
        }
        let host = match fake_address_number(address).and_then(|number| self.denied.get_mut(number)) {
            Some((name, is_dialled)) => {
                *is_dialled = true;
                Host::Name(name.clone())
            }
            None => self.names.get(&address).cloned().map_or(Host::Address(address), Host::Name),
        };
        self.missing(host, Some(port))
    }

    fn missing(&self, host: Host, port: Option<u16>) -> Option<String> {
        let rule = Rule::allowing(host, port, false);
        let is_decided = self.rules.allow.iter().chain(&self.rules.deny).any(|known| known.includes(&rule));
        (!is_decided).then(|| rule.to_string())
    }

    /// For the names that were never dialled, and the caller's loopback. A port that the kernel chose is the server's own.
    pub fn left_over(&self) -> Vec<String> {
        const FIRST_CHOSEN_PORT: u16 = 32768;
        let is_own =
            |port: &u16| self.own_ports.contains(port) || self.own_ports.contains(&0) && *port >= FIRST_CHOSEN_PORT;
        let names =
            self.denied.iter().filter(|(_, is_dialled)| !is_dialled).map(|(name, _)| (Host::Name(name.clone()), None));
        let ports = self.loopback_ports.iter().filter(|port| !is_own(port));
        let local = ports.filter_map(|port| Some(("localhost".parse().ok()?, Some(*port))));
        names.chain(local).filter_map(|(host, port)| self.missing(host, port)).collect()
    }
}
