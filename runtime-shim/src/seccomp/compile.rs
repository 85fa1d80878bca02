//! Compiles a profile to a binary search over runs of call numbers that share their rules.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use libc::{BPF_JEQ, BPF_JGE, BPF_JGT, SECCOMP_RET_ERRNO, sock_filter};
use oci_spec::runtime::{Arch, LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompOperator};
use syscalls::Sysno;

use super::assembler::{Assembler, Label};

#[cfg(target_arch = "x86_64")]
pub const NATIVE: Arch = Arch::ScmpArchX86_64;
#[cfg(target_arch = "aarch64")]
pub const NATIVE: Arch = Arch::ScmpArchAarch64;

// Offsets in `struct seccomp_data`. Both architectures are little-endian.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

#[derive(Clone, PartialEq)]
struct Rule<'a> {
    conditions: &'a [LinuxSeccompArg],
    action: u32,
}

/// The calls from `first` up to the next run.
struct Run<'a> {
    first: u32,
    rules: Vec<Rule<'a>>,
    otherwise: u32,
}

pub fn program(profile: &LinuxSeccomp) -> Result<Vec<sock_filter>> {
    ensure!(profile.listener_path().is_none(), "`listenerPath` is not supported");
    ensure!(profile.flags().as_ref().is_none_or(Vec::is_empty), "`flags` is not supported");
    let mut architectures = profile.architectures().iter().flatten();
    if let Some(foreign) = architectures.find(|&&arch| arch != NATIVE && arch != Arch::ScmpArchNative) {
        bail!("the foreign architecture {foreign} is not supported\n  remove it from `architectures`");
    }
    let mut code = Assembler::default();
    let search = search(&mut code, &runs(profile)?);
    let native = code.load(NUMBER, u32::MAX, search);
    let foreign = code.give(NO_SUCH_CALL);
    let check = code.branch(BPF_JEQ, NATIVE as u32, native, foreign);
    code.load(ARCHITECTURE, u32::MAX, check);
    let program = code.finish();
    ensure!(program.len() <= libc::BPF_MAXINSNS as usize, "it has too many rules for the kernel");
    Ok(program)
}

fn action(action: LinuxSeccompAction, errno: Option<u32>) -> Result<u32> {
    let with_errno = |kind| kind | (errno.unwrap_or(libc::EPERM as u32) & libc::SECCOMP_RET_DATA);
    Ok(match action {
        LinuxSeccompAction::ScmpActAllow => libc::SECCOMP_RET_ALLOW,
        LinuxSeccompAction::ScmpActLog => libc::SECCOMP_RET_LOG,
        LinuxSeccompAction::ScmpActErrno => with_errno(SECCOMP_RET_ERRNO),
        LinuxSeccompAction::ScmpActTrace => with_errno(libc::SECCOMP_RET_TRACE),
        LinuxSeccompAction::ScmpActTrap => libc::SECCOMP_RET_TRAP,
        LinuxSeccompAction::ScmpActKill | LinuxSeccompAction::ScmpActKillThread => libc::SECCOMP_RET_KILL_THREAD,
        LinuxSeccompAction::ScmpActKillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        LinuxSeccompAction::ScmpActNotify => bail!("SCMP_ACT_NOTIFY is not supported"),
    })
}

fn runs(profile: &LinuxSeccomp) -> Result<Vec<Run<'_>>> {
    let default = action(profile.default_action(), profile.default_errno_ret())?;
    let mut by_number: BTreeMap<u32, Vec<Rule>> = BTreeMap::new();
    for entry in profile.syscalls().iter().flatten() {
        let conditions = entry.args().as_deref().unwrap_or_default();
        ensure!(conditions.iter().all(|condition| condition.index() < 6), "an argument's `index` must be 0 to 5");
        let rule = Rule { conditions, action: action(entry.action(), entry.errno_ret())? };
        // A profile serves several architectures, so some of its names mean nothing on this one.
        for call in entry.names().iter().filter_map(|name| number_of(name)) {
            by_number.entry(call).or_default().push(rule.clone());
        }
    }
    let denies_by_default = !matches!(default, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG);
    let end = by_number.last_key_value().map_or(0, |(number, _)| number + 1);
    let mut runs: Vec<Run> = Vec::new();
    for first in 0..end {
        let mut rules = by_number.remove(&first).unwrap_or_default();
        // Where rules overlap the strictest wins, in the kernel's own order of actions.
        rules.sort_by_key(|rule| (rule.action & libc::SECCOMP_RET_ACTION_FULL).cast_signed());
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

fn number_of(name: &str) -> Option<u32> {
    // The crate has the generic table's name for this call on aarch64.
    let name = if cfg!(target_arch = "aarch64") && name == "newfstatat" { "fstatat" } else { name };
    Sysno::from_str(name).ok().map(|call| call.id().cast_unsigned())
}

fn search(code: &mut Assembler, runs: &[Run]) -> Label {
    if let [run] = runs {
        return decide(code, &run.rules, run.otherwise);
    }
    let (below, from) = runs.split_at(runs.len() / 2);
    let (at_least, less) = (search(code, from), search(code, below));
    code.branch(BPF_JGE, from[0].first, at_least, less)
}

fn decide(code: &mut Assembler, rules: &[Rule], otherwise: u32) -> Label {
    let mut next = code.give(otherwise);
    for rule in rules.iter().rev() {
        let matched = code.give(rule.action);
        next = rule.conditions.iter().rev().fold(matched, |pass, condition| compare(code, condition, pass, next));
    }
    next
}

/// BPF has 32-bit registers, so a comparison takes the high words first and the low words only if those are equal.
fn compare(code: &mut Assembler, condition: &LinuxSeccompArg, pass: Label, fail: Label) -> Label {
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
    if high_mask == 0 {
        return low_word;
    }
    let mut high_test = code.branch(BPF_JEQ, high, low_word, no);
    if test != BPF_JEQ {
        high_test = code.branch(BPF_JGT, high, yes, high_test);
    }
    code.load(offset + 4, high_mask, high_test)
}
