//! What the gate tells its owner, and how often.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::{Cause, Host, Rule};

const WINDOW: Duration = Duration::from_secs(60);
const MAX_IN_WINDOW: usize = 20;
const MAX_IN_ALL: usize = 1000;

/// A lookup or a connection that did not go through.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    /// `None` if the server gave something that is not a host.
    pub host: Option<Host>,
    /// `None` for a lookup.
    pub port: Option<u16>,
    pub cause: Cause,
}

impl Refusal {
    /// The rule that would let it through, where one would.
    pub fn remedy(&self) -> Option<Rule> {
        let allowing = |private| Some(Rule::allowing(self.host.clone()?, self.port, private));
        match self.cause {
            Cause::NoRule | Cause::NoName => allowing(false),
            Cause::PrivateAddress(_) => allowing(true),
            _ => None,
        }
    }
}

pub enum Report {
    /// The server has ended, and a host did not take all that it had written.
    Undelivered {
        after: Duration,
    },
    Refusal(Refusal),
    /// Further refusals go unreported for a while, or for good.
    Muted {
        for_good: bool,
    },
}

/// The host, the port, and the request if the gate could see it.
type Key = (Option<Host>, Option<u16>, Option<String>);

/// Lets each distinct refusal through once a minute, and only so many of them.
#[derive(Default)]
pub(crate) struct Limiter {
    recent: HashMap<Key, Instant>,
    in_all: usize,
    muted: bool,
}

impl Limiter {
    pub fn admit(&mut self, refusal: Refusal, now: Instant) -> Option<Report> {
        self.recent.retain(|_, reported| now.duration_since(*reported) < WINDOW);
        let request = if let Cause::Request { method, path, .. } = &refusal.cause {
            Some(format!("{method} {path}"))
        } else {
            None
        };
        let key = (refusal.host.clone(), refusal.port, request);
        if self.recent.contains_key(&key) {
            return None;
        }
        let for_good = self.in_all >= MAX_IN_ALL;
        if for_good || self.recent.len() >= MAX_IN_WINDOW {
            return (!std::mem::replace(&mut self.muted, true)).then_some(Report::Muted { for_good });
        }
        // A steady flood frees one place at a time, and is not announced again for each.
        self.muted &= !self.recent.is_empty() && self.in_all + 1 < MAX_IN_ALL;
        self.recent.insert(key, now);
        self.in_all += 1;
        Some(Report::Refusal(refusal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(port: u16) -> Refusal {
        Refusal { host: None, port: Some(port), cause: Cause::NoRule }
    }

    #[test]
    fn a_repeat_is_reported_once_a_minute() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        let admitted =
            [0, 1, 59, 60].map(|second| limiter.admit(refusal(1), start + Duration::from_secs(second)).is_some());
        assert_eq!(admitted, [true, false, false, true]);
    }

    #[test]
    fn a_flood_is_cut_off_and_that_is_said() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        let flood =
            (0..20_000).filter_map(|second| limiter.admit(refusal(second), start + Duration::from_secs(second.into())));
        let reports: Vec<Report> = flood.collect();
        assert!(matches!(reports[MAX_IN_WINDOW], Report::Muted { for_good: false }));
        assert!(matches!(reports.last(), Some(Report::Muted { for_good: true })));
        assert_eq!(reports.len(), MAX_IN_ALL + 2);
    }
}
