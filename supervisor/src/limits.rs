//! Gives a server its record and its cgroup, or decides that it may go without a cgroup.

use anyhow::{Context, Result, bail};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_shim::Bundle;
use bulkhead_shim::cgroup::{Cgroup, SERVER_PREFIX, name_in_id};
use bulkhead_shim::record::{Record, Summary};
use oci_spec::runtime::{LinuxMemoryBuilder, LinuxPidsBuilder, LinuxResources};

use crate::audit::new_run_id;

pub const FIX: &str = "in Docker, use `--runtime bulkhead`; elsewhere, run it in a systemd login on cgroup v2, or in a \
                   cgroup that is delegated to this user";
const FIX_IN_POD: &str = "give the pod `runtimeClassName: bulkhead`";
pub const CPU_FIX: &str =
    "a limit on CPU needs systemd 252, or `Delegate=cpu memory pids` in a drop-in for user@.service";

/// How to get a cgroup where this runs.
pub fn fix() -> &'static str {
    if bulkhead_shim::is_in_pod() { FIX_IN_POD } else { FIX }
}

/// Both go when this is dropped. What a killed launcher leaves, a later command sweeps.
pub(crate) struct RunResources {
    pub cgroup: Option<Cgroup>,
    pub record: Record,
    /// Set if the default limits are not applied.
    pub notice: Option<String>,
    is_left_to_helper: bool,
}

/// What `bulkhead-shim` and the cgroup call one run of a server.
fn id(name: &ServerName, run: &str) -> String {
    format!("{}-{run}", name_in_id(&name.to_string()))
}

/// Limits that cannot be applied are taken out of the bundle.
pub(crate) fn reserve(
    bundle: &mut Bundle,
    limits: Limits,
    name: &ServerName,
    run: &str,
    dirs: &Dirs,
) -> Result<RunResources> {
    let id = id(name, run);
    let planned = Cgroup::beneath_caller(&format!("{SERVER_PREFIX}{id}"));
    let summary = Summary::new(&id, bundle, planned.as_ref().cloned().unwrap_or_default(), Some(name.to_string()))?;
    let mut reserved = RunResources {
        record: Record::create(&dirs.running(), summary)?,
        cgroup: None,
        notice: None,
        is_left_to_helper: false,
    };

    let linux = bundle.spec.linux_mut().as_mut().context("the plan has no `linux`")?;
    let resources = linux.resources().as_ref().context("the plan has no limits")?;
    match planned.and_then(|planned| planned.create(resources)) {
        Ok(cgroup) => reserved.cgroup.insert(cgroup).end_as_one()?,
        Err(cause) if limits.required => {
            let for_cpu = limits.cpus.map(|_| format!("\n  {CPU_FIX}")).unwrap_or_default();
            bail!(
                "limits were asked for, but there is no writable cgroup: {cause:#}\n  {}{for_cpu}\n  or take `memory`, `pids` and `cpus` out of its flags and the policy",
                fix()
            )
        }
        Err(cause) => {
            linux.set_resources(None);
            reserved.notice =
                Some(format!("running without the default limits, for want of a cgroup: {cause:#}\n  {}", fix()));
        }
    }
    Ok(reserved)
}

/// Makes a cgroup with the default limits, and removes it. Returns the version of cgroups, and whether CPU could be
/// limited too.
pub fn try_out() -> Result<(u8, bool)> {
    let mut resources = LinuxResources::default();
    resources
        .set_memory(Some(LinuxMemoryBuilder::default().limit(1 << 30).swap(1 << 30).build()?))
        .set_pids(Some(LinuxPidsBuilder::default().limit(512).build()?));
    let cgroup = Cgroup::beneath_caller(&format!("{SERVER_PREFIX}doctor-{}", new_run_id()))?.create(&resources)?;
    let limits_cpu =
        cgroup.directory("cpu").is_some_and(|it| it.join(cgroup.by_version("cpu.cfs_quota_us", "cpu.max")).exists());
    cgroup.remove_if_empty();
    Ok((cgroup.by_version(1, 2), limits_cpu))
}

impl RunResources {
    /// For once the supervisor is confined, and can remove nothing.
    pub fn leave_to_helper(mut self) {
        self.is_left_to_helper = true;
    }
}

impl Drop for RunResources {
    fn drop(&mut self) {
        if !self.is_left_to_helper {
            self.record.remove_if_unused();
        }
    }
}
