//! The mounts that let a container build sandboxes.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{add_once, list};

pub const BINARIES: &str = "/usr/local/bin";
const OWN_FOLDER: &str = "/run/bulkhead";

/// The engine's own defaults, which `--security-opt systempaths=unconfined` would take away.
pub fn protect_proc(linux: &mut Value) -> Result<()> {
    for path in ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"] {
        add_once(list(linux, "readonlyPaths")?, path.into());
    }
    Ok(())
}

pub fn add_mounts(config: &mut Value, launcher: &Path) -> Result<()> {
    let tmpfs = |source: &str| {
        let options = ["nosuid", "nodev", "noexec", "mode=755", "size=64k"];
        json!({ "destination": OWN_FOLDER, "type": "tmpfs", "source": source, "options": options })
    };
    let mounts = [
        // The kernel lets a sandbox mount a procfs only if one that has no masks is mounted somewhere. It passes that
        // one's read-only flag on for good, which is what keeps the host's /proc/sys out of reach. The first tmpfs is a
        // place for it that holds no link, and the second covers it.
        tmpfs("bulkhead-hidden"),
        json!({
            "destination": format!("{OWN_FOLDER}/proc"), "type": "proc", "source": "proc",
            "options": ["ro", "nosuid", "nodev", "noexec"],
        }),
        tmpfs("bulkhead"),
        json!({
            "destination": format!("{BINARIES}/bulkhead"), "type": "bind", "source": launcher,
            "options": ["bind", "ro", "nosuid", "nodev"],
        }),
    ];
    let all = list(config, "mounts")?;
    all.retain(|mount| !mounts.contains(mount));
    all.extend(mounts);
    Ok(())
}
