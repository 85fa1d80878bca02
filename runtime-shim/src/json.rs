//! Reads a config. `oci-spec`'s own reader for these two types brings a regular expression engine, to check one field,
//! and would double the binary.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oci_spec::runtime::{self as oci, Hooks, Linux, LinuxCapabilities, Mount, PosixRlimit, Root, User};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::unsupported::refuse;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default)]
    oci_version: String,
    root: Option<Root>,
    mounts: Option<Vec<Mount>>,
    process: Option<Process>,
    hostname: Option<String>,
    domainname: Option<String>,
    hooks: Option<Hooks>,
    annotations: Option<HashMap<String, String>>,
    linux: Option<Linux>,
    solaris: Option<IgnoredAny>,
    windows: Option<IgnoredAny>,
    vm: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    terminal: Option<bool>,
    console_size: Option<oci::Box>,
    #[serde(default)]
    user: User,
    args: Option<Vec<String>>,
    env: Option<Vec<String>>,
    cwd: PathBuf,
    capabilities: Option<LinuxCapabilities>,
    rlimits: Option<Vec<PosixRlimit>>,
    no_new_privileges: Option<bool>,
    apparmor_profile: Option<String>,
    oom_score_adj: Option<i32>,
    selinux_label: Option<String>,
    io_priority: Option<oci::LinuxIOPriority>,
    scheduler: Option<Value>,
    #[serde(rename = "execCPUAffinity")]
    exec_cpu_affinity: Option<CpuAffinity>,
}

#[derive(Deserialize)]
struct CpuAffinity {
    initial: Option<String>,
    r#final: Option<String>,
}

/// The crate spells two flags otherwise than the runtime spec does.
fn scheduler(mut stated: Value) -> Result<oci::Scheduler> {
    for flag in stated.get_mut("flags").and_then(Value::as_array_mut).into_iter().flatten() {
        match flag.as_str() {
            Some("SCHED_FLAG_RESET_ON_FORK") => *flag = json!(oci::LinuxSchedulerFlag::SchedResetOnFork),
            Some("SCHED_FLAG_DL_OVERRUN") => *flag = json!(oci::LinuxSchedulerFlag::SchedFlagDLOverrun),
            _ => {}
        }
    }
    serde_json::from_value(stated).context("`process.scheduler`")
}

pub fn parse_spec(json: &[u8]) -> Result<oci::Spec> {
    let read: Spec = serde_json::from_slice(json)?;
    refuse([("solaris", read.solaris.is_some()), ("windows", read.windows.is_some()), ("vm", read.vm.is_some())])?;
    // Each field that has a default in the crate is set, since those grant things.
    let mut spec = oci::Spec::default();
    spec.set_version(read.oci_version)
        .set_root(read.root)
        .set_mounts(read.mounts)
        .set_process(read.process.map(Process::convert).transpose()?)
        .set_hostname(read.hostname)
        .set_domainname(read.domainname)
        .set_hooks(read.hooks)
        .set_annotations(read.annotations)
        .set_linux(read.linux);
    Ok(spec)
}

pub fn parse_process(json: &[u8]) -> Result<oci::Process> {
    serde_json::from_slice::<Process>(json)?.convert()
}

impl Process {
    fn convert(self) -> Result<oci::Process> {
        let mut process = oci::Process::default();
        if let Some(stated) = self.scheduler {
            process.set_scheduler(Some(scheduler(stated)?));
        }
        if let Some(stated) = self.exec_cpu_affinity {
            let mut affinity = oci::ExecCPUAffinity::default();
            affinity.set_initial(stated.initial).set_cpu_affinity_final(stated.r#final);
            process.set_exec_cpu_affinity(Some(affinity));
        }
        process
            .set_terminal(self.terminal)
            .set_console_size(self.console_size)
            .set_user(self.user)
            .set_args(self.args)
            .set_env(self.env)
            .set_cwd(self.cwd)
            .set_capabilities(self.capabilities)
            .set_rlimits(self.rlimits)
            .set_no_new_privileges(self.no_new_privileges)
            .set_apparmor_profile(self.apparmor_profile)
            .set_oom_score_adj(self.oom_score_adj)
            .set_io_priority(self.io_priority)
            .set_selinux_label(self.selinux_label);
        Ok(process)
    }
}
