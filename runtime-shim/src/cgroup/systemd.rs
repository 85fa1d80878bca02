//! Asks systemd for a cgroup to manage. Under systemd, any other may be changed or removed behind our back.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Membership;

/// systemd answers before it has moved the process.
const PATIENCE: (u32, Duration) = (5000, Duration::from_millis(1));

/// Moves this process into a new scope of its user's manager, or as root of the system's, and returns its directory.
pub fn enter_delegated_scope(name: &str) -> Option<PathBuf> {
    if !Path::new("/run/systemd/system").is_dir() {
        return None;
    }
    let (uid, unit) = (rustix::process::geteuid(), format!("{name}.scope"));
    let request = format!(
        "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {unit} fail 3 PIDs au 1 {} Delegate b true CollectMode s inactive-or-failed 0",
        std::process::id()
    );
    // Clients often start servers with a bare environment, and the one that they do pass is not for `busctl`.
    let answer = Command::new(
        crate::program::on_path("busctl".as_ref(), "/usr/bin:/bin:/run/current-system/sw/bin".as_ref()).next()?,
    )
    .env_clear()
    .env("XDG_RUNTIME_DIR", format!("/run/user/{}", uid.as_raw()))
    .args([if uid.is_root() { "--system" } else { "--user" }, "--timeout=10"])
    .args(request.split_whitespace())
    .stdin(Stdio::null())
    .output();
    answer.ok().filter(|answer| answer.status.success())?;
    (0..PATIENCE.0).find_map(|attempt| {
        std::thread::sleep(PATIENCE.1 * attempt.min(1));
        Membership::of("self").ok()?.into_iter().map(|it| it.directory).find(|directory| directory.ends_with(&unit))
    })
}
