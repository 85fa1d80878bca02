//! Reads a config. `oci-spec`'s own reader for these two types brings a regular expression engine, for a field that
//! this runtime refuses, and would double the binary.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use oci_spec::runtime::{self as oci, Hooks, Linux, LinuxCapabilities, Mount, PosixRlimit, Root, User};
use serde::Deserialize;
use serde::de::IgnoredAny;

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
    io_priority: Option<IgnoredAny>,
    scheduler: Option<IgnoredAny>,
    #[serde(rename = "execCPUAffinity")]
    exec_cpu_affinity: Option<IgnoredAny>,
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
        refuse([
            ("process.ioPriority", self.io_priority.is_some()),
            ("process.scheduler", self.scheduler.is_some()),
            ("process.execCPUAffinity", self.exec_cpu_affinity.is_some()),
        ])?;
        let mut process = oci::Process::default();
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
            .set_selinux_label(self.selinux_label);
        Ok(process)
    }
}
