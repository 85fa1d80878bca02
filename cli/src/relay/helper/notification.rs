//! Announces on the desktop a request that no client could ask about.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use bulkhead_shim::process::Handle;
use bulkhead_shim::program::on_path;

use crate::browser::SYSTEM_PATH;

const BUS: &str = "DBUS_SESSION_BUS_ADDRESS";
/// The call's answer waits this long for a desktop that does not answer.
const PATIENCE: Duration = Duration::from_millis(500);

/// Most clients do not pass the variable on.
fn bus_address() -> Option<String> {
    let usual = format!("/run/user/{}/bus", rustix::process::geteuid().as_raw());
    std::env::var(BUS).ok().or_else(|| Path::new(&usual).exists().then(|| format!("unix:path={usual}")))
}

/// With no desktop it does nothing. The note and `bulkhead status` tell of the request in any case.
pub fn show(title: &str, body: &str) {
    let (Some(bus), Some(program)) = (bus_address(), on_path("notify-send".as_ref(), SYSTEM_PATH.as_ref()).next())
    else {
        return;
    };
    let mut command = Command::new(program);
    command.env_clear().env(BUS, bus).env("LC_ALL", "C.UTF-8").stdout(Stdio::null()).stderr(Stdio::null());
    command.args(["--app-name", "Bulkhead", "--", title, body]);
    let Ok(mut child) = command.spawn() else { return };
    let has_ended =
        Handle::open(child.id().cast_signed()).is_ok_and(|it| it.ends_within(Some(PATIENCE)).unwrap_or(false));
    if !has_ended {
        let _ = child.kill();
    }
    let _ = child.wait();
}
