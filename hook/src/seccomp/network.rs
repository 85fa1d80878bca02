//! Closes the network code that a user namespace would open to the container, and that no sandbox needs.

use bulkhead_shim::seccomp::values::{Pattern, all_in};
use serde_json::Value;

use super::rules::{self, Case, EPERM, Profile, conditions, holds, is_allowance};

const NETLINK: u32 = 16;
/// Unix, IPv4, IPv6 and netlink.
const FAMILIES: [u32; 4] = [1, 2, 10, NETLINK];
/// Routes, `ss`, the audit records of sudo and sshd, and device events. Not netfilter, xfrm or generic netlink.
const NETLINK_PROTOCOLS: [u32; 4] = [0, 4, 9, 15];

/// The legacy way to netfilter and xfrm is through options of any IP socket.
struct Level {
    number: u32,
    /// Above it lie arptables, ebtables, IPVS and multicast routing.
    last_ordinary: u32,
    /// The two for xfrm policies, and the two for iptables.
    closed: [u32; 4],
}

const LEVELS: [Level; 2] = [
    Level { number: 0, last_ordinary: 65, closed: [16, 17, 64, 65] },
    Level { number: 41, last_ordinary: 95, closed: [34, 35, 64, 65] },
];
const LAST_LEVEL: u32 = 511;

pub fn close(profile: &mut Profile) {
    let each = |index, patterns: Vec<Pattern>| patterns.into_iter().map(move |pattern| vec![(index, pattern)]);
    let given = |first: (u64, u32), index, patterns: Vec<Pattern>| {
        patterns.into_iter().map(move |pattern| vec![(first.0, Pattern::exactly(first.1)), (index, pattern)])
    };
    let plain = FAMILIES.into_iter().filter(|family| *family != NETLINK).map(Pattern::exactly).collect();
    let sockets = each(0, plain).chain(given((0, NETLINK), 2, NETLINK_PROTOCOLS.map(Pattern::exactly).into()));
    narrow(profile, "socket", &sockets.collect::<Vec<_>>());

    let ip =
        LEVELS.iter().flat_map(|level| given((1, level.number), 2, all_in(0..=level.last_ordinary, &level.closed)));
    let others = each(1, all_in(0..=LAST_LEVEL, &LEVELS.map(|level| level.number)));
    narrow(profile, "setsockopt", &others.chain(ip).collect::<Vec<_>>());

    if profile.allows_by_default {
        let sockets =
            each(0, all_in(0..=63, &FAMILIES)).chain(given((0, NETLINK), 2, all_in(0..=31, &NETLINK_PROTOCOLS)));
        for case in sockets {
            profile.add(rules::denial("socket", &case, EPERM));
        }
        for level in &LEVELS {
            let closed =
                [level.closed.map(Pattern::exactly).into(), all_in(level.last_ordinary + 1..=2047, &[])].concat();
            for case in given((1, level.number), 2, closed) {
                profile.add(rules::denial("setsockopt", &case, EPERM));
            }
        }
    }
}

/// Replaces each allowance of `call` by what it has in common with `cases`. A denial added on top would do nothing.
fn narrow(profile: &mut Profile, call: &str, cases: &[Vec<(u64, Pattern)>]) {
    for rule in profile.take(call, is_allowance) {
        for (old, case) in alternatives(&rule).into_iter().flat_map(|old| cases.iter().map(move |case| (old, case))) {
            if let Some(args) = intersect(old, case) {
                let mut narrowed = rule.clone();
                narrowed["args"] = args.into();
                profile.add(narrowed);
            }
        }
    }
}

/// To runc, a rule with two conditions on one argument is a rule for each condition, and so would be with any added.
fn alternatives(rule: &Value) -> Vec<&[Value]> {
    let all = conditions(rule);
    let is_first = |(at, one): (usize, &Value)| all[..at].iter().all(|earlier| index_of(earlier) != index_of(one));
    if all.iter().enumerate().all(is_first) { vec![all] } else { all.chunks(1).collect() }
}

fn index_of(condition: &Value) -> u64 {
    condition["index"].as_u64().unwrap_or(0)
}

/// A rule has room for one comparison on each argument, so the case's must imply the old one, or the case is left out.
fn intersect(old: &[Value], case: &Case) -> Option<Vec<Value>> {
    let mut all = rules::comparisons(case);
    for condition in old {
        match case.iter().find(|(index, _)| index_of(condition) == *index) {
            Some((_, Pattern { mask, value })) if (*value..=value | !mask).all(|it| holds(condition, it.into())) => {}
            Some(_) => return None,
            None => all.push(condition.clone()),
        }
    }
    Some(all)
}
