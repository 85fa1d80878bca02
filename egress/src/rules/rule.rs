//! One `allow` or `deny` rule, and how it is written.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use bulkhead_settings::Url;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::{Class, classify, destination, is_special};
use super::host::{Host, Hostname};
use super::ports::{Ports, split_ports};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    pub(super) target: Target,
    /// With none, an `allow` rule means 443, and a `deny` rule every port.
    pub(super) ports: Option<Ports>,
    pub(super) private: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Target {
    Name(Hostname),
    Below(Hostname),
    Public,
    Localhost,
    Network(IpNet),
}

impl Rule {
    /// The narrowest `allow` rule for a host.
    pub fn allowing(host: Host, port: Option<u16>, private: bool) -> Self {
        let target = Target::from(host);
        let ports = port.filter(|port| *port != HTTPS).map(Ports::one);
        Self { private: private && matches!(target, Target::Name(_)), ports, target }
    }

    /// The same rule, but its name may lead to a private address.
    pub fn or_private(self) -> Self {
        Self { private: matches!(&self.target, Target::Name(name) if name.has_dot()), ..self }
    }

    pub fn public_only(self) -> Self {
        Self { private: false, ..self }
    }

    pub fn is_for_a_public_name(&self) -> bool {
        matches!(self.target, Target::Name(_)) && !self.admits_private()
    }

    pub fn is_for_localhost(&self) -> bool {
        self.target == Target::Localhost
    }

    /// Whether this `allow` rule opens the caller's own machine or a private network.
    pub fn reaches_private_addresses(&self) -> bool {
        match &self.target {
            Target::Localhost => true,
            Target::Network(range) => {
                [range.network(), range.broadcast()].iter().any(|it| classify(*it) != Class::Public)
            }
            _ => self.admits_private(),
        }
    }

    /// Whether it is for one link-local address, or another at which clouds hand out credentials.
    pub fn is_for_a_special_address(&self) -> bool {
        matches!(&self.target, Target::Network(range) if is_special(range.addr()))
    }

    /// Whether this `deny` rule takes away all that the `allow` rule `other` would give.
    pub fn denies(&self, other: &Self) -> bool {
        let covers = match &other.target {
            Target::Name(name) => self.names(name),
            Target::Localhost => self.spans(Ipv4Addr::LOCALHOST.into()),
            Target::Network(range) if self.target == Target::Public => classify(range.addr()) == Class::Public,
            Target::Network(range) => self.spans(range.network()) && self.spans(range.broadcast()),
            Target::Below(_) | Target::Public => {
                Self { ports: other.ports, private: true, ..self.clone() }.includes(other)
            }
        };
        covers && self.ports.is_none_or(|ports| ports.includes(other.allowed_ports()))
    }

    /// The name that it is for, or below which.
    pub fn domain(&self) -> Option<&Hostname> {
        if let Target::Name(name) | Target::Below(name) = &self.target { Some(name) } else { None }
    }

    pub(crate) fn is_for(&self, name: &Hostname, port: u16) -> bool {
        self.names(name) && self.allowed_ports().has(port)
    }

    /// The first, if it has a range.
    pub fn allowed_port(&self) -> u16 {
        self.allowed_ports().first
    }

    pub fn has_port_range(&self) -> bool {
        self.ports.is_some_and(|ports| ports.first != ports.last)
    }

    pub(super) fn allowed_ports(&self) -> Ports {
        self.ports.unwrap_or(Ports::one(HTTPS))
    }

    pub(super) fn names(&self, name: &Hostname) -> bool {
        match &self.target {
            Target::Name(own) => own == name,
            Target::Below(parent) => name.is_below(parent),
            Target::Public => true,
            Target::Localhost | Target::Network(_) => false,
        }
    }

    /// Whether the rule spells out `address`, alone or in a range.
    pub(super) fn spans(&self, address: IpAddr) -> bool {
        match &self.target {
            Target::Localhost => destination(address).is_loopback(),
            Target::Network(range) => range.contains(&address) || range.contains(&destination(address)),
            _ => false,
        }
    }

    /// As [`Self::spans`], but a range does not reach a link-local address in passing.
    pub(super) fn opens(&self, address: IpAddr) -> bool {
        match (classify(address), &self.target) {
            (Class::Unusable, _) => false,
            (Class::LinkLocal, Target::Network(range)) => range.network() == range.broadcast() && self.spans(address),
            // A translator's loopback is not the caller's.
            (_, Target::Localhost) => address.to_canonical().is_loopback(),
            (_, Target::Network(range)) if destination(address).is_loopback() => {
                range.contains(&address.to_canonical())
            }
            _ => self.spans(address),
        }
    }

    /// A name with no dot is a Docker service's, or a machine's on the local network.
    pub(super) fn admits_private(&self) -> bool {
        self.private || matches!(&self.target, Target::Name(name) if !name.has_dot())
    }

    /// Whether this `allow` rule allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let covers = match (&self.target, &other.target) {
            (_, Target::Name(name)) => self.names(name),
            (Target::Below(own), Target::Below(parent)) => own == parent || parent.is_below(own),
            (Target::Public, Target::Below(_) | Target::Public) | (Target::Localhost, Target::Localhost) => true,
            (_, Target::Network(range)) if range.network() == range.broadcast() => self.opens(range.addr()),
            (Target::Network(own), Target::Network(range)) => own.contains(range),
            _ => false,
        };
        covers
            && self.allowed_ports().includes(other.allowed_ports())
            && (self.admits_private() || !other.admits_private())
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (private, text) = match text.strip_prefix("private:") {
            // Unless it is a host that is called `private`, and its port.
            Some(rest) if !rest.bytes().all(|it| it.is_ascii_digit()) => (true, rest),
            _ => (false, text),
        };
        // A pasted URL stands for its host and port. The gate does not see paths.
        let url = Url::parse_lenient(text);
        if url.as_ref().is_some_and(Url::has_credentials) {
            return Err("leave out the user and password: db.example.com:5432");
        }
        let (target, mut ports) = split_ports(url.as_ref().map_or(text, Url::authority))?;
        if let (None, Some(url)) = (ports, &url) {
            ports = Some(Ports::one(port_of_scheme(url.scheme())?));
        }
        let target = target.parse()?;
        if private && !matches!(target, Target::Name(_) | Target::Below(_)) {
            return Err("`private:` goes before a name, such as private:db.corp.example:5432; an address needs none");
        }
        Ok(Self { target, ports, private })
    }
}

fn port_of_scheme(scheme: &str) -> Result<u16, &'static str> {
    match scheme {
        "https" | "wss" => Ok(HTTPS),
        "http" | "ws" => Ok(HTTP),
        _ => Err("write the host and its port, such as db.example.com:5432"),
    }
}

impl From<Host> for Target {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) if name.as_str() == "localhost" => Self::Localhost,
            Host::Name(name) => Self::Name(name),
            Host::Address(address) => Self::Network(address.into()),
        }
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Self::Public);
        }
        if text.trim_start_matches("*.").contains('*') || text.starts_with(['.']) || text.starts_with("*.*") {
            return Err("a wildcard is a whole first part, such as *.example.com");
        }
        if let Some(parent) = text.strip_prefix("*.") {
            return parent.parse().map(Self::Below);
        }
        if text.contains([',', ' ']) {
            return Err("give each host a rule of its own");
        }
        let (host, prefix) = text.split_once('/').map_or((text, None), |(host, prefix)| (host, Some(prefix)));
        let target = match (host.parse()?, prefix) {
            (Host::Name(_), Some(_)) => return Err("leave out the path: a rule is a host, such as api.github.com"),
            (Host::Address(address), Some(prefix)) => {
                let range = prefix.parse().ok().and_then(|prefix| IpNet::new(address, prefix).ok());
                let range = range.filter(|range| *range == range.trunc()).map(Self::Network);
                range.ok_or("a range is its first address and the length of its prefix, such as 10.1.0.0/16:443")?
            }
            (host, None) => host.into(),
        };
        match target {
            Self::Network(one) if one.network() == one.broadcast() && classify(one.network()) == Class::Unusable => {
                Err("no host has that address; for any public one write *, and for this machine localhost:PORT")
            }
            _ => Ok(target),
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A pasted URL may hold a password.
        let shown = text.rsplit('@').next().unwrap_or_default().split('?').next().unwrap_or_default();
        Self::parse(text.trim()).map_err(|advice| format!("`{}` is not a rule\n  {advice}", shown.escape_debug()))
    }
}

impl Display for Rule {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(if self.private { "private:" } else { "" })?;
        match &self.target {
            Target::Name(name) => write!(formatter, "{name}"),
            Target::Below(parent) => write!(formatter, "*.{parent}"),
            Target::Public => write!(formatter, "*"),
            Target::Localhost => write!(formatter, "localhost"),
            Target::Network(range) if range.network() == range.broadcast() => {
                Host::Address(range.addr()).fmt(formatter)
            }
            Target::Network(range) => write!(formatter, "{}/{}", Host::Address(range.addr()), range.prefix_len()),
        }?;
        self.ports.map_or(Ok(()), |ports| write!(formatter, ":{ports}"))
    }
}

crate::stored_as_text!(Rule);
