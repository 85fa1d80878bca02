//! What a server may reach. Everything here is a pure function.

mod address;
mod cause;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
mod ports;
mod rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub(crate) use self::address::VPN_STAND_INS;
pub use self::address::is_special;
use self::address::{Class, classify, destination};
pub use self::cause::Cause;
pub(crate) use self::host::split_port;
pub use self::host::{Host, Hostname};
pub use self::rule::Rule;
use self::rule::Target;
pub(crate) use self::rule::{HTTP, HTTPS};

/// A `deny` rule wins over any `allow` rule. With no `allow` rule, nothing is allowed.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Rules {
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

impl Rules {
    /// The ports that need a listener.
    pub fn ports(&self) -> BTreeSet<u16> {
        self.allow.iter().flat_map(|rule| rule.allowed_ports().all()).collect()
    }

    fn allowing(&self, port: u16) -> impl Iterator<Item = &Rule> {
        self.allow.iter().filter(move |rule| rule.allowed_ports().has(port))
    }

    fn check_not_denied(&self, port: u16, matches: impl Fn(&Rule) -> bool) -> Result<(), Cause> {
        let denying = self.deny.iter().find(|rule| rule.ports.is_none_or(|ports| ports.has(port)) && matches(rule));
        denying.map_or(Ok(()), |rule| Err(Cause::Denied(rule.clone())))
    }

    pub(crate) fn check_name(&self, name: &Hostname, port: u16) -> Result<(), Cause> {
        self.check_not_denied(port, |rule| rule.names(name))?;
        self.allowing(port).any(|rule| rule.names(name)).then_some(()).ok_or(Cause::NoRule)
    }

    /// The ports on which `name` is allowed. If there is none, it must not even be looked up.
    pub(crate) fn ports_of(&self, name: &Hostname) -> Result<Vec<u16>, Cause> {
        let named: BTreeSet<u16> =
            self.allow.iter().filter(|rule| rule.names(name)).flat_map(|rule| rule.allowed_ports().all()).collect();
        let open: Vec<u16> = named.iter().copied().filter(|port| self.check_name(name, *port).is_ok()).collect();
        if open.is_empty() {
            self.check_name(name, named.first().copied().unwrap_or(HTTPS))?;
        }
        Ok(open)
    }

    /// Whether a rule gives this very name, as opposed to a wildcard that matches it.
    pub(crate) fn spell_out(&self, name: &Hostname) -> bool {
        self.allow.iter().any(|rule| matches!(&rule.target, Target::Name(own) if own == name))
    }

    /// Whether a rule other than `*` allows it.
    pub(crate) fn name_or_domain_is_given(&self, name: &Hostname) -> bool {
        self.allow.iter().any(|rule| rule.target != Target::Public && rule.names(name))
    }

    /// How an address may be dialled with no name, if at all. `is_own` says whether it is one of the caller's.
    pub(crate) fn check_address(
        &self,
        address: IpAddr,
        port: u16,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<Opening, Cause> {
        let is_public = classify(address) == Class::Public;
        self.check_not_denied(port, |rule| rule.spans(address) || rule.target == Target::Public && is_public)?;
        match self.allowing(port).find(|rule| rule.opens(address)) {
            Some(rule) if rule.target == Target::Localhost => Ok(Opening::Localhost),
            Some(_) => Ok(Opening::Literal),
            None if is_public
                && self.allowing(port).any(|rule| rule.target == Target::Public)
                && !is_own(destination(address)) =>
            {
                Ok(Opening::AnyPublic)
            }
            None => Err(Cause::NoRule),
        }
    }

    /// Whether an allowed name may lead to `address`.
    pub(crate) fn vet(
        &self,
        name: &Hostname,
        address: IpAddr,
        port: u16,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<(), Cause> {
        self.check_name(name, port)?;
        let is_stand_in = VPN_STAND_INS.contains(&address) && !is_own(address);
        match self.check_address(address, port, is_own) {
            Err(Cause::NoRule) => {}
            other => return other.map(drop),
        }
        let mut naming = self.allowing(port).filter(|rule| rule.target != Target::Public && rule.names(name));
        match classify(address) {
            Class::Public if naming.next().is_some() => Ok(()),
            Class::Private
                if is_stand_in && self.allowing(port).any(|rule| rule.target == Target::Name(name.clone())) =>
            {
                Ok(())
            }
            Class::Private if naming.any(Rule::admits_private) => Ok(()),
            Class::Public | Class::Private => Err(Cause::PrivateAddress(address)),
            Class::LinkLocal | Class::Unusable => Err(Cause::SpecialAddress(address)),
        }
    }
}

/// The kind of rule that allows an address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Opening {
    Literal,
    Localhost,
    AnyPublic,
}
