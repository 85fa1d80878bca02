//! Says in OCI's terms what has been decided.

use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_shim::extension::{FileAccess, FileRule};
use oci_spec::runtime::{Mount, Spec};
use serde_json::json;

use super::view::{Area, Reason, View};
use crate::builtin::SYSTEM;
use crate::discover::Facts;
use crate::policy::{Cpus, Limits};

pub fn spec(facts: &Facts, view: &View, env: &[String], limits: Limits, root: &Path) -> Result<Spec> {
    let (uid, gid) = (facts.caller.uid, facts.caller.gid);
    let text = |path: &Path| {
        let text = path.to_str().map(str::to_owned);
        text.with_context(|| {
            format!("{} is not valid UTF-8, which an OCI config cannot hold\n  rename it", path.display())
        })
    };
    let masked_proc = SYSTEM.masked_proc.iter().map(|name| Ok(format!("/proc/{name}")));
    let masked: Vec<String> =
        masked_proc.chain(view.masked_files.iter().map(|path| text(path))).collect::<Result<_>>()?;
    let namespaces = ["user", "pid", "mount", "network", "ipc", "uts", "cgroup"].map(|kind| json!({ "type": kind }));
    // Spelled out, because the crate's defaults grant capabilities.
    let mut spec: Spec = serde_json::from_value(json!({
        "ociVersion": "1.0.2",
        "root": { "path": text(root)?, "readonly": true },
        "process": {
            "args": facts.invocation.args,
            "env": env,
            "cwd": text(&facts.caller.cwd)?,
            "user": { "uid": uid, "gid": gid },
            "capabilities": { "bounding": [], "effective": [], "inheritable": [], "permitted": [], "ambient": [] },
            "noNewPrivileges": true,
        },
        "linux": {
            "namespaces": namespaces,
            "uidMappings": [{ "containerID": uid, "hostID": uid, "size": 1 }],
            "gidMappings": [{ "containerID": gid, "hostID": gid, "size": 1 }],
            "maskedPaths": masked,
            "resources": {
                "memory": { "limit": limits.memory, "swap": limits.memory },
                "cpu": limits.cpus.map(|quota| json!({ "quota": quota, "period": Cpus::PERIOD })),
                "pids": { "limit": limits.pids },
            },
        },
    }))?;
    spec.set_mounts(Some(view.areas.iter().map(|(path, area)| mount(path, *area, facts, limits)).collect()));
    if let Some(linux) = spec.linux_mut() {
        linux.set_seccomp(Some(super::seccomp::profile()?));
    }
    Ok(spec)
}

fn mount(path: &Path, area: Area, facts: &Facts, limits: Limits) -> Mount {
    const WRITABLE_BIND: &str = "rbind nosuid nodev";
    // A tmpfs counts against the memory limit. The size bounds it where there is no cgroup.
    let temporary = format!("nosuid nodev mode=1777 size={}", limits.memory.0);
    let (kind, source, options) = match area {
        Area::Bind { why, .. } if why.is_writable() => ("bind", Some(path), WRITABLE_BIND),
        Area::Bind { is_directory: true, .. } => ("bind", Some(path), "rbind ro rro nosuid nodev"),
        // crun refuses `rro` on a file.
        Area::Bind { .. } => ("bind", Some(path), "rbind ro nosuid nodev"),
        Area::Home => ("bind", Some(facts.server_home.as_path()), WRITABLE_BIND),
        Area::Empty => ("tmpfs", None, "ro nosuid nodev mode=755"),
        Area::Temporary => ("tmpfs", None, temporary.as_str()),
        Area::Devices => ("tmpfs", None, "nosuid noexec mode=755 size=64k nr_inodes=256"),
        Area::Terminals => ("devpts", None, "nosuid noexec newinstance ptmxmode=0666 mode=0620 max=64"),
        // Read-only, because uid 0 needs no capability to write much of /proc/sys.
        Area::Processes => ("proc", None, "ro nosuid nodev noexec"),
    };
    let mut mount = Mount::default();
    mount
        .set_destination(path.into())
        .set_typ(Some(kind.into()))
        .set_source(Some(source.unwrap_or(kind.as_ref()).into()));
    mount.set_options(Some(options.split(' ').map(str::to_owned).collect()));
    mount
}

/// Landlock's rules only add up, so it repeats the mounts' outline, and leaves the guards inside them to the mounts.
pub fn landlock_rules(view: &View) -> Vec<FileRule> {
    let rule = |path: &Path, access| FileRule { path: path.to_owned(), access };
    let mut rules = vec![rule("/".as_ref(), FileAccess::List), rule("/etc".as_ref(), FileAccess::Read)];
    for (path, area) in &view.areas {
        let access = match area {
            Area::Bind { why: Reason::WriteGrant, .. } | Area::Home | Area::Temporary | Area::Devices => {
                FileAccess::Write
            }
            Area::Bind { .. } | Area::Processes => FileAccess::Read,
            Area::Empty | Area::Terminals => continue,
        };
        let covers =
            |outer: &FileRule| path.starts_with(&outer.path) && [access, FileAccess::Write].contains(&outer.access);
        if !rules.iter().any(covers) {
            rules.push(rule(path, access));
        }
    }
    rules
}
