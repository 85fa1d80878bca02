//! The mounts that the runtime is asked to make.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{add_once, list};

pub const BINARIES: &str = "/usr/local/bin";

/// The engine's own defaults, which `--security-opt systempaths=unconfined` would take away.
pub fn protect_proc(linux: &mut Value) -> Result<()> {
    for path in ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"] {
        add_once(list(linux, "readonlyPaths")?, path.into());
    }
    Ok(())
}

pub fn add_launcher(config: &mut Value, launcher: &Path) -> Result<()> {
    let (destination, options) = (format!("{BINARIES}/bulkhead"), ["bind", "ro", "nosuid", "nodev"]);
    let mount = json!({ "destination": destination, "type": "bind", "source": launcher, "options": options });
    add_once(list(config, "mounts")?, mount);
    Ok(())
}
