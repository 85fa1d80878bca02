//! Edits to the container's seccomp profile.

mod network;
mod rules;

use anyhow::Result;
use bulkhead_shim::seccomp::values::Pattern;
use serde_json::{Value, json};

use self::rules::{EPERM, Profile, denial, is_allowance, names};
use crate::json::object;

const ENOSYS: u32 = 38;
const NAMESPACE_FLAGS: u32 = 0x7e02_0000;

/// The calls that engines allow only to a container with the capability.
const CALLS_BY_CAPABILITY: [(&str, &str); 14] = [
    (
        "CAP_SYS_ADMIN",
        "bpf clone clone3 fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie lsm_get_self_attr \
         lsm_list_modules lsm_set_self_attr mount mount_setattr move_mount open_tree open_tree_attr perf_event_open \
         quotactl quotactl_fd setdomainname sethostname setns syslog umount umount2 unshare",
    ),
    ("CAP_SYS_PTRACE", "kcmp pidfd_getfd process_madvise process_vm_readv process_vm_writev"),
    ("CAP_DAC_READ_SEARCH", "open_by_handle_at"),
    ("CAP_SYS_BOOT", "reboot"),
    ("CAP_SYS_CHROOT", "chroot"),
    ("CAP_SYS_MODULE", "delete_module finit_module init_module query_module"),
    ("CAP_SYS_NICE", "get_mempolicy mbind set_mempolicy set_mempolicy_home_node"),
    ("CAP_SYS_PACCT", "acct"),
    ("CAP_SYS_RAWIO", "ioperm iopl"),
    ("CAP_SYS_TIME", "clock_settime clock_settime64 settimeofday stime"),
    ("CAP_SYS_TTY_CONFIG", "vhangup"),
    ("CAP_SYSLOG", "syslog"),
    ("CAP_BPF", "bpf"),
    ("CAP_PERFMON", "perf_event_open"),
];

/// Ways around what nesting closes again: AppArmor cannot limit `fsopen` to some file systems, and the other two make
/// sockets with arguments that no filter sees.
const UNFILTERABLE_CALLS: [&str; 3] = ["fsopen", "io_uring_setup", "socketcall"];

/// What building a sandbox takes.
const NESTING_CALLS: [&str; 9] =
    ["clone3", "unshare", "setns", "mount", "umount2", "pivot_root", "open_tree", "move_mount", "mount_setattr"];

pub fn withdraw_allowances(linux: &mut Value, dropped: &[String]) -> Result<()> {
    if linux["seccomp"].is_null() {
        return Ok(());
    }
    let mut profile = Profile::new(object(linux, "seccomp")?)?;
    for (_, calls) in CALLS_BY_CAPABILITY.iter().filter(|(capability, _)| dropped.iter().any(|it| it == capability)) {
        for call in calls.split_whitespace() {
            let was_allowed =
                !profile.take(call, |rule| is_allowance(rule) && rules::conditions(rule).is_empty()).is_empty();
            // Threads and processes still have to be made, as the engine would have let them be.
            match call {
                "clone" if was_allowed => {
                    profile.add(rules::allowance(call, &[(0, Pattern { mask: NAMESPACE_FLAGS, value: 0 })]))
                }
                "clone3" if was_allowed => profile.add(denial(call, &[], ENOSYS)),
                _ => {}
            }
        }
    }
    Ok(())
}

pub fn allow_nesting(linux: &mut Value) -> Result<()> {
    if linux["seccomp"].is_null() {
        linux["seccomp"] = json!({ "defaultAction": "SCMP_ACT_ALLOW" });
    }
    let seccomp = object(linux, "seccomp")?;
    // A 32-bit ABI has `socketcall`, whose arguments no filter can read. Left out, the native one remains.
    seccomp["architectures"] = json!([]);
    let mut profile = Profile::new(seccomp)?;

    // `clone3` can do all that these two can, and no filter sees its flags.
    if !profile.denies("clone") && !profile.denies("unshare") {
        profile.take("clone3", |rule| !is_allowance(rule) && rule["errnoRet"] == ENOSYS);
    }
    // Podman's way to say that SYS_ADMIN is missing.
    profile.take("setns", |rule| rule["errnoRet"] == EPERM && names(rule).any(|name| name == "sethostname"));
    for call in UNFILTERABLE_CALLS {
        profile.take(call, is_allowance);
        if profile.allows_by_default {
            profile.add(denial(call, &[], EPERM));
        }
    }
    if !profile.allows_by_default {
        let is_held_back = |call: &str| call == "clone3" && (profile.denies("clone") || profile.denies("unshare"));
        let wanted: Vec<_> =
            NESTING_CALLS.into_iter().filter(|call| !profile.denies(call) && !is_held_back(call)).collect();
        for call in wanted {
            profile.add(rules::allowance(call, &[]));
        }
    }
    network::close(&mut profile);
    Ok(())
}
