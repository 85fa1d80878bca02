//! Whether this machine lets each wall be built.

use anyhow::Result;
use bulkhead_shim::trial::{self, Stage};
use bulkhead_supervisor::limits;

use super::{Check, Status};

pub fn stages() -> Result<Vec<Check>> {
    let mut checks: Vec<Check> = Vec::new();
    for (stage, name, success) in [
        (Stage::Namespaces, "namespaces", "a user namespace and the others can be made"),
        (Stage::Ids, "ids", "the caller can be mapped into them"),
        (Stage::Mounts, "mounts", "a root can be built in them"),
        (Stage::Proc, "proc", "a /proc of their own can be mounted"),
    ] {
        checks.push(
            match checks.iter().all(|check| check.status == Status::Ok).then(|| trial::attempt(stage)).transpose()? {
                None => Check::skipped(name),
                Some(None) => Check::ok(name, success),
                Some(Some(obstacle)) => Check::failed(name, obstacle.cause, obstacle.failure, &obstacle.advice),
            },
        );
    }
    Ok(checks)
}

pub fn cgroup() -> Check {
    match limits::try_out() {
        Ok((version, true)) => {
            Check::ok("cgroup", &format!("memory, CPU and tasks can be limited, on cgroup v{version}"))
        }
        Ok((version, false)) => {
            Check::ok("cgroup", &format!("memory and tasks can be limited, on cgroup v{version}; {}", limits::CPU_FIX))
        }
        Err(error) => {
            Check::failed("cgroup", "no_cgroup", format!("servers run without limits: {error:#}"), limits::fix())
        }
    }
}

pub fn landlock() -> Check {
    let fix =
        "use Linux 5.19 or later, with `landlock` in its lsm= list, and let a seccomp filter pass the landlock calls";
    match trial::landlock_holds() {
        None => Check::skipped("landlock"),
        Some(true) => Check::ok("landlock", "it stands behind the mounts"),
        Some(false) => Check::failed(
            "landlock",
            "no_landlock",
            "there is no Landlock, so the mounts are the only wall around files".into(),
            fix,
        ),
    }
}
