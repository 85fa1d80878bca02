//! The list in `builtin/seccomp.toml`, as an OCI profile.

use anyhow::Result;
use bulkhead_shim::seccomp::values::{self, Pattern};
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompArgBuilder, LinuxSeccompBuilder,
    LinuxSeccompOperator, LinuxSyscall,
};
use rustix::io::Errno;

use crate::builtin::{Allowance, Condition, SYSCALLS};
use crate::profile::SyscallChanges;

pub fn profile(changes: &SyscallChanges) -> Result<LinuxSeccomp> {
    let mut absent = LinuxSyscall::default();
    absent.set_names(SYSCALLS.absent.clone()).set_action(LinuxSeccompAction::ScmpActErrno);
    absent.set_errno_ret(Some(Errno::NOSYS.raw_os_error().cast_unsigned()));
    let mut rules = vec![absent];
    let added = Allowance { calls: changes.allow.join(" "), when: Vec::new() };
    for allowance in SYSCALLS.allow.iter().chain([&added]) {
        let names = allowance.calls.split_whitespace().map(str::to_owned).filter(|name| !changes.deny.contains(name));
        let names: Vec<String> = names.collect();
        if names.is_empty() {
            continue;
        }
        for args in combinations(&allowance.when)? {
            let mut rule = LinuxSyscall::default();
            rule.set_names(names.clone());
            rule.set_action(LinuxSeccompAction::ScmpActAllow).set_args(Some(args).filter(|args| !args.is_empty()));
            rules.push(rule);
        }
    }
    Ok(LinuxSeccompBuilder::default().default_action(LinuxSeccompAction::ScmpActErrno).syscalls(rules).build()?)
}

/// An OCI rule has one comparison for each argument, so each combination of allowed values takes a rule.
fn combinations(conditions: &[Condition]) -> Result<Vec<Vec<LinuxSeccompArg>>> {
    let mut all = vec![Vec::new()];
    for condition in conditions {
        let patterns = match &condition.is_not {
            Some(except) => values::all_in(0..=u32::MAX, except),
            None => {
                condition.is.iter().map(|&value| Pattern { mask: condition.mask.unwrap_or(u32::MAX), value }).collect()
            }
        };
        let mut longer = Vec::new();
        for Pattern { mask, value } in patterns {
            let comparison =
                LinuxSeccompArgBuilder::default().index(condition.argument).op(LinuxSeccompOperator::ScmpCmpMaskedEq);
            let comparison = comparison.value(mask).value_two(value).build()?;
            longer.extend(all.iter().map(|before: &Vec<_>| [before.as_slice(), &[comparison]].concat()));
        }
        all = longer;
    }
    Ok(all)
}
