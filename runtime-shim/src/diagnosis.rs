//! Turns a refused set-up step into its likely cause and the narrowest fix.

use std::io;

use anyhow::anyhow;

#[derive(Clone, Copy)]
pub enum Step {
    Namespaces,
    MapRoot,
    MountProc,
    /// A step that uses the capabilities of the new user namespace, worded to follow "cannot".
    Privileged(&'static str),
}

/// The settings that can forbid a step.
#[derive(Default)]
struct Host {
    userns_switched_off: bool,
    apparmor_restricts_userns: bool,
    apparmor_profile: Option<String>,
    under_seccomp: bool,
}

impl Host {
    fn inspect() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let profile = read("/proc/self/attr/apparmor/current");
        Self {
            userns_switched_off: read("/proc/sys/kernel/unprivileged_userns_clone").trim() == "0",
            apparmor_restricts_userns: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").trim() == "1",
            apparmor_profile: profile.trim().strip_suffix(" (enforce)").map(str::to_owned),
            under_seccomp: read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2"),
        }
    }
}

pub fn explain(step: Step, error: impl Into<io::Error>) -> anyhow::Error {
    let error = error.into();
    let action = match step {
        Step::Namespaces => "create the sandbox's namespaces",
        Step::MapRoot => "map root into the sandbox",
        Step::MountProc => "mount the sandbox's /proc",
        Step::Privileged(action) => action,
    };
    match error.raw_os_error().and_then(|errno| advice(step, errno, &Host::inspect())) {
        Some(advice) => anyhow!("cannot {action}: {error}\n  {advice}"),
        None => anyhow!("cannot {action}: {error}"),
    }
}

const USE_THE_HOOK: &str = "in Docker, start the container with `--runtime bulkhead`";

fn advice(step: Step, errno: i32, host: &Host) -> Option<String> {
    use libc::{EACCES, EAGAIN, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM};
    // Ubuntu moves a process that makes a user namespace into this profile, which has no capabilities.
    let own_profile = host.apparmor_profile.as_deref().filter(|name| *name != "unprivileged_userns");
    Some(match (step, errno) {
        (Step::Namespaces, ENOSPC) => {
            "a limit on namespaces is zero or used up: raise user.max_user_namespaces (or its sibling) with sysctl"
                .into()
        }
        (Step::Namespaces, EAGAIN) => "the caller is at its limit of processes: end some, or raise that limit".into(),
        (Step::Namespaces, ENOENT) => "/proc is not mounted: mount it".into(),
        (Step::Namespaces, EINVAL) => "the kernel lacks a kind of namespace: use one with CONFIG_USER_NS".into(),
        (Step::Namespaces, EPERM) if host.userns_switched_off => {
            "user namespaces are switched off: set kernel.unprivileged_userns_clone=1 with sysctl".into()
        }
        (Step::MapRoot, EPERM) => {
            "that takes CAP_SETFCAP, which this process lacks: run the agent as another user, or \
             give the container SETFCAP (and list it under `keep_capabilities` in a strict host policy)"
                .into()
        }
        (Step::MountProc, EPERM) => format!("parts of the outer /proc are masked, as in a container: {USE_THE_HOOK}"),
        (_, EPERM | EACCES) if host.apparmor_restricts_userns && own_profile.is_none() && !host.under_seccomp => {
            let program = std::env::current_exe().unwrap_or_default();
            format!(
                "AppArmor restricts user namespaces here. To allow them for this program alone, put\n    \
                 abi <abi/4.0>, profile bulkhead \"{}\" flags=(unconfined) {{ userns, }}\n  \
                 in /etc/apparmor.d/bulkhead, and run `sudo apparmor_parser -r` on that file",
                program.display()
            )
        }
        (_, EACCES) if own_profile.is_some() => {
            format!("the AppArmor profile {} forbids it: {USE_THE_HOOK}", own_profile?)
        }
        (_, EPERM | ENOSYS) if host.under_seccomp => format!("a seccomp filter forbids it: {USE_THE_HOOK}"),
        (_, ENOSYS) => "the kernel is too old: Linux 5.15 or later is needed".into(),
        (_, EPERM | EACCES) => "a security module or a chroot forbids it: the kernel's log may say which".into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntus_restriction_is_named_when_the_step_after_the_namespace_fails() {
        let host = Host {
            apparmor_restricts_userns: true,
            apparmor_profile: Some("unprivileged_userns".into()),
            ..Host::default()
        };
        for errno in [libc::EPERM, libc::EACCES] {
            assert!(advice(Step::Privileged("map the caller's ids"), errno, &host).unwrap().contains("{ userns, }"));
        }
    }

    #[test]
    fn a_container_on_ubuntu_is_sent_to_the_hook() {
        let host = Host {
            apparmor_restricts_userns: true,
            apparmor_profile: Some("docker-default".into()),
            under_seccomp: true,
            ..Host::default()
        };
        assert!(advice(Step::Namespaces, libc::ENOSYS, &host).unwrap().starts_with("a seccomp filter"));
        assert!(advice(Step::Privileged("mount"), libc::EACCES, &host).unwrap().contains("docker-default"));
    }

    #[test]
    fn debians_switch_is_named() {
        let host = Host { userns_switched_off: true, ..Host::default() };
        assert!(advice(Step::Namespaces, libc::EPERM, &host).unwrap().contains("unprivileged_userns_clone"));
    }
}
