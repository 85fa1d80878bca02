//! Asks systemd for a cgroup to manage. Under systemd, any other may be changed or removed behind our back.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Membership;

/// systemd answers before it has moved the process.
const POLLING: (u32, Duration) = (5000, Duration::from_millis(1));
const CALL: &str = "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
                    StartTransientUnit ssa(sv)a(sa(sv))";

/// The innermost slice around `cgroup` that the system's manager has, or else that the user's has.
pub fn slice_of(cgroup: &Path, of_system: bool) -> Option<&str> {
    let names: Vec<&str> = cgroup.iter().filter_map(|name| name.to_str()).collect();
    let (system, user) = names.split_at(names.iter().position(|name| name.starts_with("user@")).unwrap_or(names.len()));
    if of_system { system } else { user }.iter().copied().rfind(|name| name.ends_with(".slice"))
}

/// Whether a scope from a user's manager would lie outside the slice around `cgroup`, and so outside its limits.
pub fn is_in_system_slice(cgroup: &Path) -> bool {
    let outermost = cgroup.iter().filter_map(|name| name.to_str()).find(|name| name.ends_with(".slice"));
    outermost.is_some_and(|name| name != "user.slice")
}

/// Moves this process into a new scope of its user's manager, or as root of the system's.
pub fn enter_delegated_scope(name: &str, slice: Option<&str>) -> Result<Membership> {
    ensure!(Path::new("/run/systemd/system").is_dir(), "systemd does not run here\n  leave --systemd-cgroup out");
    let (uid, unit, pid) = (rustix::process::geteuid(), format!("{name}.scope"), std::process::id().to_string());
    let mut properties = vec![
        vec!["PIDs", "au", "1", &pid],
        vec!["Delegate", "b", "true"],
        vec!["CollectMode", "s", "inactive-or-failed"],
        // The limits are those of the cgroup inside.
        vec!["TasksMax", "t", "18446744073709551615"],
    ];
    properties.extend(slice.map(|slice| vec!["Slice", "s", slice]));
    let busctl = crate::program::on_path("busctl".as_ref(), "/usr/bin:/bin:/run/current-system/sw/bin".as_ref()).next();
    // Clients often start servers with a bare environment, and the one that they do pass is not for `busctl`.
    let answer = Command::new(busctl.context("systemd's busctl is missing\n  install it")?)
        .env_clear()
        .env("XDG_RUNTIME_DIR", format!("/run/user/{}", uid.as_raw()))
        .args([if uid.is_root() { "--system" } else { "--user" }, "--timeout=10", "--"])
        .args(CALL.split_whitespace())
        .args([&unit, "fail", &properties.len().to_string()])
        .args(properties.concat())
        .arg("0")
        .stdin(Stdio::null())
        .output()?;
    ensure!(answer.status.success(), "systemd gave no scope: {}", String::from_utf8_lossy(&answer.stderr).trim_end());
    let arrival = (0..POLLING.0).find_map(|attempt| {
        std::thread::sleep(POLLING.1 * attempt.min(1));
        Membership::of("self").ok()?.into_iter().rfind(|it| it.directory.ends_with(&unit))
    });
    arrival.with_context(|| format!("systemd has not started {unit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_stays_in_its_callers_slice() {
        let terminal = Path::new("/sys/fs/cgroup/user.slice/user-0.slice/user@0.service/agents.slice/a.scope");
        assert_eq!([true, false].map(|it| slice_of(terminal, it)), [Some("user-0.slice"), Some("agents.slice")]);
        assert_eq!(slice_of(Path::new("/sys/fs/cgroup/user.slice/user-7.slice/session-2.scope"), false), None);
        assert!(
            is_in_system_slice(Path::new("/sys/fs/cgroup/agents.slice/a.service")) && !is_in_system_slice(terminal)
        );
    }
}
