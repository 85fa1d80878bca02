//! `spec`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bulkhead_shim::OCI_VERSION;
use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write it to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// One that the caller can run without being root
    #[arg(long)]
    rootless: bool,
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn mounts(rootless: bool) -> Vec<Value> {
    let terminals = "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5";
    let all = [
        ("/proc", "proc", "proc", "nosuid noexec nodev"),
        ("/dev", "tmpfs", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
        ("/dev/pts", "devpts", "devpts", if rootless { terminals.trim_end_matches("gid=5") } else { terminals }),
        ("/dev/shm", "tmpfs", "shm", "nosuid noexec nodev mode=1777 size=65536k"),
        ("/dev/mqueue", "mqueue", "mqueue", "nosuid noexec nodev"),
        if rootless {
            ("/sys", "none", "/sys", "rbind nosuid noexec nodev ro")
        } else {
            ("/sys", "sysfs", "sysfs", "nosuid noexec nodev ro")
        },
        ("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid noexec nodev relatime ro"),
    ];
    let mount = |(at, kind, source, options)| json!({ "destination": at, "type": kind, "source": source, "options": words(options) });
    all.map(mount).into()
}

pub fn run(Args { bundle, rootless }: Args) -> Result<()> {
    let capabilities = ["CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"];
    let namespaces = ["pid", if rootless { "user" } else { "network" }, "ipc", "uts", "mount", "cgroup"];
    let mut config = json!({
        "ociVersion": OCI_VERSION,
        "process": {
            "terminal": true,
            "user": { "uid": 0, "gid": 0 },
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024 }],
            "noNewPrivileges": true,
        },
        "root": { "path": "rootfs", "readonly": true },
        "hostname": "bulkhead",
        "mounts": mounts(rootless),
        "linux": {
            "namespaces": namespaces.map(|kind| json!({ "type": kind })),
            "maskedPaths": words(
                "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug /proc/scsi \
                 /proc/timer_list /proc/timer_stats /sys/firmware"
            ),
            "readonlyPaths": words("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
        },
    });
    if rootless {
        for (key, id) in [("uidMappings", geteuid().as_raw()), ("gidMappings", getegid().as_raw())] {
            config["linux"][key] = json!([{ "containerID": 0, "hostID": id, "size": 1 }]);
        }
    } else {
        config["linux"]["resources"] = json!({ "devices": [{ "allow": false, "access": "rwm" }] });
    }
    let path = bundle.join("config.json");
    File::create_new(&path)
        .and_then(|mut file| writeln!(file, "{config:#}"))
        .with_context(|| format!("cannot create {}", path.display()))
}
