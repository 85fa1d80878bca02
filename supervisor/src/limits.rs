//! Gives a server its cgroup, or decides that it may go without.

use anyhow::{Context, Result, anyhow};
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, Sandbox};
use bulkhead_shim::cgroup::{Cgroup, Parent};

use crate::run_record::{RunRecord, cgroup_name};

const FIX: &str = "in Docker, use `--runtime bulkhead`; elsewhere, run it in a systemd login on cgroup v2, or in a \
                   cgroup that is delegated to this user";

/// Fields are dropped in order: the record outlives the cgroup.
pub struct Accommodation {
    pub cgroup: Option<Cgroup>,
    _record: RunRecord,
}

/// If default limits lapse, they leave the spec and a warning joins the sandbox's.
pub fn accommodate(sandbox: &mut Sandbox, name: &ServerName, run: &str, dirs: &Dirs) -> Result<Accommodation> {
    let cgroup_name = cgroup_name(run);
    let parent = Parent::find(&cgroup_name);
    let planned = parent.as_ref().map(|parent| parent.children(&cgroup_name)).unwrap_or_default();
    let record = RunRecord::create(dirs, run, name, planned)?;

    let linux = sandbox.spec.linux_mut().as_mut().context("the plan has no `linux`")?;
    let resources = linux.resources().as_ref().context("the plan has no limits")?;
    let cgroup = match parent.and_then(|parent| Cgroup::create(&parent, &cgroup_name, resources)) {
        Ok(cgroup) => Some(cgroup),
        Err(cause) if sandbox.limits.required => {
            return Err(anyhow!("limits were asked for, but there is no writable cgroup: {cause:#}\n  {FIX}"));
        }
        Err(cause) => {
            linux.set_resources(None);
            sandbox
                .warnings
                .push(format!("running without the default limits, for want of a cgroup: {cause:#}\n  {FIX}"));
            None
        }
    };
    Ok(Accommodation { cgroup, _record: record })
}
