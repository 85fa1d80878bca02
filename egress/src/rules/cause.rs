//! Why a lookup or a connection did not go through.

use std::net::IpAddr;

use super::rule::Rule;

#[derive(Debug, Clone, PartialEq)]
pub enum Cause {
    NoRule,
    Denied(Rule),
    /// The name is allowed, but leads to a private address, or to the caller's own.
    PrivateAddress(IpAddr),
    /// The name is allowed, but leads to an address that no name may lead to.
    SpecialAddress(IpAddr),
    /// Only names are allowed at this address, and the server gave none that could be read.
    NoName,
    /// The server is at one of the gate's bounds, which this names.
    TooMany(&'static str),
    /// A request to a host that has a secret.
    Request {
        method: String,
        path: String,
        why: &'static str,
    },
    /// The server would not speak TLS with the gate, in place of a host that has a secret.
    NoHandshake(String),
    /// It is allowed, and failed all the same.
    Unreachable(String),
}
