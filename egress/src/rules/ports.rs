//! The port of a rule, or its range of ports.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use super::host::split_port;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ports {
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub fn one(port: u16) -> Self {
        Self { first: port, last: port }
    }

    pub fn all(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }

    pub fn has(self, port: u16) -> bool {
        self.all().contains(&port)
    }

    pub fn includes(self, other: Self) -> bool {
        self.has(other.first) && self.has(other.last)
    }
}

/// Splits `host`, `host:port` or `host:first-last`.
pub fn split_ports(authority: &str) -> Result<(&str, Option<Ports>), &'static str> {
    const ADVICE: &str = "a range of ports is its first and its last, such as localhost:3000-3010";
    let range = authority.rsplit_once('-').filter(|(start, last)| start.contains(':') && !last.contains([':', ']']));
    let (host, first) = split_port(range.map_or(authority, |(start, _)| start))?;
    let Some((_, last)) = range else { return Ok((host, first.map(Ports::one))) };
    match (first, last.parse()) {
        (Some(first), Ok(last)) if first <= last => Ok((host, Some(Ports { first, last }))),
        _ => Err(ADVICE),
    }
}

impl Display for Ports {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        if self.first == self.last {
            write!(formatter, "{}", self.first)
        } else {
            write!(formatter, "{}-{}", self.first, self.last)
        }
    }
}
