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
    in_container_without_hook: bool,
    in_pod: bool,
}

impl Host {
    fn inspect() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let exists = |path| std::path::Path::new(path).exists();
        let profile = read("/proc/self/attr/apparmor/current");
        let in_pod = is_in_pod();
        Self {
            in_pod,
            userns_switched_off: read("/proc/sys/kernel/unprivileged_userns_clone").trim() == "0",
            apparmor_restricts_userns: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").trim() == "1",
            apparmor_profile: profile.trim().strip_suffix(" (enforce)").map(str::to_owned),
            under_seccomp: read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2"),
            in_container_without_hook: (in_pod || exists("/.dockerenv") || exists("/run/.containerenv"))
                && !exists("/run/bulkhead/bin"),
        }
    }
}

/// The kubelet's variables would not do: a client may leave them out.
pub fn is_in_pod() -> bool {
    std::fs::read("/etc/hosts").is_ok_and(|text| text.starts_with(b"# Kubernetes-managed"))
}

/// What stands in a step's way.
pub struct Obstacle {
    /// A word for programs.
    pub cause: &'static str,
    pub failure: String,
    pub advice: String,
}

pub fn obstacle(step: Step, error: &io::Error) -> Obstacle {
    let action = match step {
        Step::Namespaces => "create the sandbox's namespaces",
        Step::MapRoot => "map root into the sandbox",
        Step::MountProc => "mount the sandbox's /proc",
        Step::Privileged(action) => action,
    };
    let known = error.raw_os_error().and_then(|errno| advice(step, errno, &Host::inspect()));
    let (cause, advice) = known.unwrap_or(("unknown", String::new()));
    Obstacle { cause, failure: format!("cannot {action}: {error}"), advice }
}

pub fn explain(step: Step, error: impl Into<io::Error>) -> anyhow::Error {
    let Obstacle { failure, advice, .. } = obstacle(step, &error.into());
    anyhow!(format!("{failure}\n  {advice}").trim_end().to_owned())
}

const USE_THE_HOOK: &str = "in Docker, start the container with `--runtime bulkhead`";
const USE_THE_RUNTIME_CLASS: &str = "give the pod `runtimeClassName: bulkhead`";
/// Ubuntu moves a process that makes a user namespace into this profile, which has no capabilities.
const UBUNTUS_PROFILE: &str = "unprivileged_userns";

fn advice(step: Step, errno: i32, host: &Host) -> Option<(&'static str, String)> {
    use libc::{EACCES, EAGAIN, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM};
    let own_profile = host.apparmor_profile.as_deref().filter(|name| *name != UBUNTUS_PROFILE);
    let is_restricted = host.apparmor_restricts_userns || host.apparmor_profile.as_deref() == Some(UBUNTUS_PROFILE);
    let or_container = |cause| if host.in_container_without_hook { "container_without_hook" } else { cause };
    let use_the_hook = if host.in_pod { USE_THE_RUNTIME_CLASS } else { USE_THE_HOOK };
    Some(match (step, errno) {
        (Step::Namespaces, ENOSPC) => (
            "user_namespaces_off",
            "a limit on namespaces is zero or used up: raise user.max_user_namespaces (or its sibling) with sysctl"
                .into(),
        ),
        (Step::Namespaces, EAGAIN) => {
            ("process_limit", "the caller is at its limit of processes: end some, or raise that limit".into())
        }
        (Step::Namespaces, ENOENT) => ("no_proc", "/proc is not mounted: mount it".into()),
        (Step::Namespaces, EINVAL) => {
            ("user_namespaces_off", "the kernel lacks a kind of namespace: use one with CONFIG_USER_NS".into())
        }
        (Step::Namespaces, EPERM) if host.userns_switched_off => (
            "user_namespaces_off",
            "user namespaces are switched off: set kernel.unprivileged_userns_clone=1 with sysctl".into(),
        ),
        (Step::MountProc, EPERM) => {
            ("masked_proc", format!("parts of the outer /proc are masked, as in a container: {use_the_hook}"))
        }
        (Step::MapRoot, EPERM) if host.apparmor_profile.as_deref() != Some(UBUNTUS_PROFILE) => (
            "no_setfcap",
            "that takes CAP_SETFCAP, which this process lacks: run the agent as another user, or \
             give the container SETFCAP (and list it under `keep_capabilities` in a strict host policy)"
                .into(),
        ),
        (_, EPERM | EACCES) if is_restricted && own_profile.is_none() && !host.under_seccomp => (
            "apparmor_userns_restriction",
            profile_for(&crate::program::own_path().unwrap_or_default().to_string_lossy()),
        ),
        (_, EACCES) if own_profile.is_some() => (
            or_container("apparmor_profile"),
            format!("the AppArmor profile {} forbids it: {use_the_hook}", own_profile?),
        ),
        (_, EPERM | ENOSYS) if host.under_seccomp => {
            (or_container("seccomp"), format!("a seccomp filter forbids it: {use_the_hook}"))
        }
        (_, ENOSYS) => ("old_kernel", "the kernel is too old: Linux 5.15 or later is needed".into()),
        (_, EPERM | EACCES) => {
            ("unknown", "a security module or a chroot forbids it: the kernel's log may say which".into())
        }
        _ => return None,
    })
}

/// The runtime runs from a copy in memory, which has the path of its file as its name.
fn profile_for(program: &str) -> String {
    let path = program.strip_prefix("/memfd:").unwrap_or(program);
    let name = path.rsplit('/').next().unwrap_or_default();
    format!(
        "AppArmor restricts user namespaces here. To allow them for this program alone, put\n    \
         abi <abi/4.0>, profile {name} \"{path}\" flags=(unconfined) {{ userns, }}\n  \
         in /etc/apparmor.d/{name}, and run `sudo apparmor_parser -r` on that file"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_is_named_by_its_file_and_gets_a_profile_of_its_own() {
        assert!(
            profile_for("/memfd:/usr/bin/bulkhead-shim").contains("profile bulkhead-shim \"/usr/bin/bulkhead-shim\"")
        );
    }

    #[test]
    fn ubuntus_restriction_is_named_when_the_step_after_the_namespace_fails() {
        let host = Host {
            apparmor_restricts_userns: true,
            apparmor_profile: Some("unprivileged_userns".into()),
            ..Host::default()
        };
        for errno in [libc::EPERM, libc::EACCES] {
            assert!(advice(Step::Privileged("map the caller's ids"), errno, &host).unwrap().1.contains("{ userns, }"));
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
        assert!(advice(Step::Namespaces, libc::ENOSYS, &host).unwrap().1.starts_with("a seccomp filter"));
        assert!(advice(Step::Privileged("mount"), libc::EACCES, &host).unwrap().1.contains("docker-default"));
    }

    #[test]
    fn debians_switch_is_named() {
        let host = Host { userns_switched_off: true, ..Host::default() };
        assert!(advice(Step::Namespaces, libc::EPERM, &host).unwrap().1.contains("unprivileged_userns_clone"));
    }
}
