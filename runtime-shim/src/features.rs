//! What this runtime supports, in the form that the runtime spec gives for it.

use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::extension::ANNOTATION;
use crate::namespaces::KINDS;
use crate::rootfs::options;
use crate::scheduling::{MEMORY_FLAGS, MEMORY_MODES};
use crate::{OCI_VERSION, Stage, seccomp};

pub fn describe() -> Value {
    let prefixed = |prefix: &str, names: &str| names.split(' ').map(|it| format!("{prefix}{it}")).collect::<Vec<_>>();
    let flags = prefixed("SECCOMP_FILTER_FLAG_", "TSYNC SPEC_ALLOW LOG WAIT_KILLABLE_RECV");
    let capabilities: Vec<String> = CapabilitySet::all().iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": OCI_VERSION,
        "hooks": Stage::ALL.map(Stage::name),
        "mountOptions": options::names(),
        "linux": {
            "namespaces": KINDS.map(|(_, _, name, _)| name),
            "capabilities": capabilities,
            "cgroup": { "v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": true },
            "seccomp": {
                "enabled": true,
                "actions": prefixed("SCMP_ACT_", "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG NOTIFY TRACE TRAP"),
                "operators": prefixed("SCMP_CMP_", "EQ GE GT LE LT MASKED_EQ NE"),
                "archs": seccomp::ARCHITECTURES,
                "knownFlags": flags,
                "supportedFlags": flags,
            },
            "apparmor": { "enabled": true },
            "selinux": { "enabled": false },
            "intelRdt": { "enabled": false },
            "memoryPolicy": { "modes": MEMORY_MODES.map(|it| it.0), "flags": MEMORY_FLAGS.map(|it| it.0) },
            "mountExtensions": { "idmap": { "enabled": true } },
        },
        "potentiallyUnsafeConfigAnnotations": [ANNOTATION],
    })
}
