//! Hosts, parsed once and strictly, so that what was matched is what is dialled.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// In lower case, with no trailing dot, and never something that a resolver would read as an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hostname(String);

impl Hostname {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// At any depth. A name is not below itself.
    pub fn is_below(&self, parent: &Self) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
    }

    pub fn has_dot(&self) -> bool {
        self.0.contains('.')
    }
}

impl FromStr for Hostname {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.is_ascii() {
            return Err("write an international name in its ASCII form, which has xn-- in it");
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err("a host's name has letters, digits, - and _, in parts that single dots separate");
        }
        // `127.1`, `2130706433` and `0x7f000001` all mean 127.0.0.1 to the C library.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_hex = last.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
        if is_hex || last.bytes().all(|it| it.is_ascii_digit()) {
            return Err("write an address as four decimal numbers with no leading zeros, such as 10.0.0.1");
        }
        Ok(Self(name))
    }
}

impl Display for Hostname {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Hostname),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = &'static str;

    /// As in a URL: an IPv6 address is in brackets.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address: Ipv6Addr =
                inner.parse().map_err(|_| "write an IPv6 address like [2001:db8::1], with no zone")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        text.parse().map(|address| Self::Address(IpAddr::V4(address))).or_else(|_| text.parse().map(Self::Name))
    }
}

impl Display for Host {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

/// Splits `host:port`, where the port is optional.
pub fn split_port(authority: &str) -> Result<(&str, Option<u16>), &'static str> {
    let Some((host, port)) = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) else {
        return Ok((authority, None));
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err("put an IPv6 address in brackets, such as [2001:db8::1]:443 or [2001:db8::]/32:443");
    }
    let number = port.parse().ok().filter(|number| *number != 0 && port.bytes().all(|it| it.is_ascii_digit()));
    Ok((host, Some(number.ok_or("a port is a number from 1 to 65535, such as db.example.com:5432")?)))
}
