//! Compiles a profile to a binary search over runs of call numbers that share their rules.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use libc::{BPF_JEQ, BPF_JGE, BPF_JGT, SECCOMP_RET_ERRNO, sock_filter};
use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompOperator, LinuxSyscall};

use super::abi::{Abi, COMPATIBLE, NATIVE};
use super::assembler::{Assembler, Label};

// Offsets in `struct seccomp_data`. Both architectures are little-endian.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// Bounds the work before the kernel's own limit can be seen.
const MAX_COMPARISONS: usize = 1 << 16;
const TOO_MANY: &str = "it has too many rules for the kernel\n  give it fewer";

#[derive(Clone, PartialEq)]
struct Rule<'a> {
    conditions: Cow<'a, [LinuxSeccompArg]>,
    action: u32,
}

/// The calls from `first` up to the next run.
struct Run<'a> {
    first: u32,
    rules: Vec<Rule<'a>>,
    otherwise: u32,
}

/// A call through an ABI that the profile does not list looks absent.
pub fn program(profile: &LinuxSeccomp) -> Result<Vec<sock_filter>> {
    let size =
        |rule: &LinuxSyscall| rule.names().len() * rule.args().as_ref().map_or(1, |args| args.len().max(1).pow(2));
    ensure!(profile.syscalls().iter().flatten().map(size).sum::<usize>() <= MAX_COMPARISONS, TOO_MANY);
    let is_listed = profile.architectures().iter().flatten().any(|arch| *arch == COMPATIBLE.arch);
    let mut code = Assembler::default();
    let mut check = code.give(NO_SUCH_CALL);
    let abis: &[Abi] = if is_listed { &[COMPATIBLE, NATIVE] } else { &[NATIVE] };
    for abi in abis {
        let search = search(&mut code, &runs(profile, abi)?, abi);
        let number = code.load(NUMBER, u32::MAX, search);
        check = code.branch(BPF_JEQ, abi.arch as u32, number, check);
    }
    code.load(ARCHITECTURE, u32::MAX, check);
    let program = code.finish();
    ensure!(program.len() <= libc::BPF_MAXINSNS as usize, TOO_MANY);
    Ok(program)
}

fn action(action: LinuxSeccompAction, errno: Option<u32>) -> u32 {
    let with_errno = |kind| kind | (errno.unwrap_or(libc::EPERM as u32) & libc::SECCOMP_RET_DATA);
    match action {
        LinuxSeccompAction::ScmpActAllow => libc::SECCOMP_RET_ALLOW,
        LinuxSeccompAction::ScmpActLog => libc::SECCOMP_RET_LOG,
        LinuxSeccompAction::ScmpActErrno => with_errno(SECCOMP_RET_ERRNO),
        LinuxSeccompAction::ScmpActTrace => with_errno(libc::SECCOMP_RET_TRACE),
        LinuxSeccompAction::ScmpActTrap => libc::SECCOMP_RET_TRAP,
        LinuxSeccompAction::ScmpActKill | LinuxSeccompAction::ScmpActKillThread => libc::SECCOMP_RET_KILL_THREAD,
        LinuxSeccompAction::ScmpActKillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        LinuxSeccompAction::ScmpActNotify => libc::SECCOMP_RET_USER_NOTIF,
    }
}

fn lets_through(action: u32) -> bool {
    matches!(action, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG)
}

fn rules_by_number<'a>(profile: &'a LinuxSeccomp, abi: &Abi) -> Result<BTreeMap<u32, Vec<Rule<'a>>>> {
    let mut by_number: BTreeMap<u32, Vec<Rule>> = BTreeMap::new();
    for entry in profile.syscalls().iter().flatten() {
        let conditions = entry.args().as_deref().unwrap_or_default();
        ensure!(conditions.iter().all(|condition| condition.index() < 6), "an argument's `index` must be 0 to 5");
        let action = action(entry.action(), entry.errno_ret());
        // As with runc, conditions that share an argument are alternatives.
        let shares = |(at, one): (usize, &LinuxSeccompArg)| conditions[..at].iter().any(|it| it.index() == one.index());
        let alternatives =
            if conditions.iter().enumerate().any(shares) { conditions.chunks(1).collect() } else { vec![conditions] };
        for name in entry.names() {
            // A profile serves several architectures, so some of its names mean nothing on this one.
            if let Some(call) = (abi.number_of)(name) {
                let rules =
                    alternatives.iter().map(|conditions| Rule { conditions: Cow::Borrowed(conditions), action });
                by_number.entry(call).or_default().extend(rules);
            }
            // Its arguments are out of a filter's sight there, so a condition narrows no denial and earns no allowance.
            if let Some((call, selector)) = (abi.multiplexed)(name)
                && (conditions.is_empty() || !lets_through(action))
            {
                by_number.entry(call).or_default().push(Rule { conditions: Cow::Owned(vec![selector]), action });
            }
        }
    }
    Ok(by_number)
}

fn runs<'a>(profile: &'a LinuxSeccomp, abi: &Abi) -> Result<Vec<Run<'a>>> {
    let default = action(profile.default_action(), profile.default_errno_ret());
    let mut by_number = rules_by_number(profile, abi)?;
    let denies_by_default = !lets_through(default);
    let end = by_number.last_key_value().map_or(0, |(number, _)| number + 1);
    let mut runs: Vec<Run> = Vec::new();
    for first in 0..end {
        let mut rules = by_number.remove(&first).unwrap_or_default();
        // Where rules overlap the strictest wins, in the kernel's own order of actions.
        rules.sort_by_key(|rule| (rule.action & libc::SECCOMP_RET_ACTION_FULL).cast_signed());
        // Nothing after a rule without conditions can apply.
        rules.truncate(rules.iter().position(|rule| rule.conditions.is_empty()).map_or(rules.len(), |at| at + 1));
        if runs.last().is_none_or(|last| last.rules != rules) {
            runs.push(Run { first, rules, otherwise: default });
        }
    }
    // A call that is newer than the profile looks absent, so that libraries fall back to an older one.
    runs.push(Run { first: end, rules: Vec::new(), otherwise: if denies_by_default { NO_SUCH_CALL } else { default } });
    // The x32 ABI shares x86-64's architecture value, and is told apart by this bit.
    runs.push(Run { first: 0x4000_0000, rules: Vec::new(), otherwise: NO_SUCH_CALL });
    Ok(runs)
}

fn search(code: &mut Assembler, runs: &[Run], abi: &Abi) -> Label {
    if let [run] = runs {
        return decide(code, &run.rules, run.otherwise, abi);
    }
    let (below, from) = runs.split_at(runs.len() / 2);
    let (at_least, less) = (search(code, from, abi), search(code, below, abi));
    code.branch(BPF_JGE, from[0].first, at_least, less)
}

fn decide(code: &mut Assembler, rules: &[Rule], otherwise: u32, abi: &Abi) -> Label {
    let mut next = code.give(otherwise);
    for rule in rules.iter().rev() {
        let matched = code.give(rule.action);
        next = rule.conditions.iter().rev().fold(matched, |pass, condition| compare(code, condition, pass, next, abi));
    }
    next
}

/// BPF has 32-bit registers, so a comparison takes the high words first and the low words only if those are equal.
fn compare(code: &mut Assembler, condition: &LinuxSeccompArg, pass: Label, fail: Label, abi: &Abi) -> Label {
    use LinuxSeccompOperator::{ScmpCmpEq, ScmpCmpGe, ScmpCmpGt, ScmpCmpLe, ScmpCmpLt, ScmpCmpMaskedEq, ScmpCmpNe};
    let (test, yes, no) = match condition.op() {
        ScmpCmpEq | ScmpCmpMaskedEq => (BPF_JEQ, pass, fail),
        ScmpCmpNe => (BPF_JEQ, fail, pass),
        ScmpCmpGt => (BPF_JGT, pass, fail),
        ScmpCmpLe => (BPF_JGT, fail, pass),
        ScmpCmpGe => (BPF_JGE, pass, fail),
        ScmpCmpLt => (BPF_JGE, fail, pass),
    };
    let (mask, value) = match condition.op() {
        ScmpCmpMaskedEq => (condition.value(), condition.value_two().unwrap_or(0) & condition.value()),
        _ => (u64::MAX, condition.value()),
    };
    #[expect(clippy::cast_possible_truncation, reason = "splits a number into its two words")]
    let words = |number: u64| (number as u32, (number >> 32) as u32);
    let ((low_mask, high_mask), (low, high)) = (words(mask), words(value));
    let (offset, _) = words(u64::from(ARGUMENTS) + 8 * condition.index() as u64);

    let low_test = code.branch(test, low, yes, no);
    let low_word = code.load(offset, low_mask, low_test);
    if high_mask == 0 || abi.is_32_bit {
        return low_word;
    }
    let mut high_test = code.branch(BPF_JEQ, high, low_word, no);
    if test != BPF_JEQ {
        high_test = code.branch(BPF_JGT, high, yes, high_test);
    }
    code.load(offset + 4, high_mask, high_test)
}
