//! Gives a server its cgroup, or decides that it may go without.

use anyhow::{Context, Result, bail};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_shim::cgroup::{Cgroup, Parent};

use oci_spec::runtime::Spec;

use crate::run_record::{RunRecord, cgroup_name};

const FIX: &str = "in Docker, use `--runtime bulkhead`; elsewhere, run it in a systemd login on cgroup v2, or in a \
                   cgroup that is delegated to this user";

/// Fields are dropped in order: the record outlives the cgroup.
pub struct Accommodation {
    pub cgroup: Option<Cgroup>,
    /// Set if the default limits have lapsed.
    pub notice: Option<String>,
    _record: RunRecord,
}

/// Limits that lapse are taken out of `spec`.
pub fn accommodate(
    spec: &mut Spec,
    limits: Limits,
    name: &ServerName,
    run: &str,
    dirs: &Dirs,
) -> Result<Accommodation> {
    let cgroup_name = cgroup_name(run);
    let parent = Parent::find(&cgroup_name);
    let planned = parent.as_ref().map(|parent| parent.children(&cgroup_name)).unwrap_or_default();
    let _record = RunRecord::create(dirs, run, name, planned)?;

    let linux = spec.linux_mut().as_mut().context("the plan has no `linux`")?;
    let resources = linux.resources().as_ref().context("the plan has no limits")?;
    match parent.and_then(|parent| Cgroup::create(&parent, &cgroup_name, resources)) {
        Ok(cgroup) => Ok(Accommodation { cgroup: Some(cgroup), notice: None, _record }),
        Err(cause) if limits.required => {
            bail!("limits were asked for, but there is no writable cgroup: {cause:#}\n  {FIX}")
        }
        Err(cause) => {
            linux.set_resources(None);
            let notice = format!("running without the default limits, for want of a cgroup: {cause:#}\n  {FIX}");
            Ok(Accommodation { cgroup: None, notice: Some(notice), _record })
        }
    }
}
