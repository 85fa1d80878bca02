//! Opens a page in the user's browser.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_shim::program::on_path;
use nix::sys::signal::{SigSet, SigmaskHow};

/// Not the caller's PATH, on which a server may be able to put a program.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/run/current-system/sw/bin:/snap/bin";
const DESKTOP_VARIABLES: [&str; 11] = [
    "HOME",
    "USER",
    "LANG",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    "XDG_CURRENT_DESKTOP",
    "XDG_SESSION_TYPE",
    "KDE_SESSION_VERSION",
];
const CHOOSING_VARIABLES: [&str; 4] = ["BROWSER", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS"];
/// An opener that is going to fail has done so by then. One that works may run for as long as the browser.
const TIME_TO_FAIL: Duration = Duration::from_millis(700);

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Without `is_trusted`, no variable chooses the browser, since a stranger's project may have set it.
pub fn open(address: &str, is_trusted: bool) -> Result<()> {
    let named = if is_trusted { variable("BROWSER") } else { None };
    let program = match named.map(std::path::PathBuf::from) {
        Some(named) if named.is_absolute() => named,
        _ if variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_none() => {
            bail!("there is no desktop to open it on")
        }
        _ => on_path("xdg-open".as_ref(), SYSTEM_PATH.as_ref()).next().context("xdg-open is not installed")?,
    };
    let mut command = Command::new(&program);
    command.arg(address).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // An opener is a script that runs what is on its PATH, and a browser must not inherit a server's tokens.
    command.env_clear().env("PATH", SYSTEM_PATH);
    let choosing = if is_trusted { CHOOSING_VARIABLES.as_slice() } else { &[] };
    command.envs(DESKTOP_VARIABLES.iter().chain(choosing).filter_map(|name| Some((name, variable(name)?))));
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().name("browser".into()).spawn(move || {
        // The browser would inherit the signals that a relay blocks.
        let blocked = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let child = command.spawn();
        let _ = blocked.and_then(|blocked| blocked.thread_set_mask());
        let _ = sender.send(child.and_then(|mut child| child.wait()));
    })?;
    match outcome.recv_timeout(TIME_TO_FAIL) {
        Ok(Err(error)) => Err(error).with_context(|| format!("cannot run {}", program.display())),
        Ok(Ok(status)) if !status.success() => bail!("{} has ended with {status}", program.display()),
        _ => Ok(()),
    }
}
