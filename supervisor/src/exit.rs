//! What the audit log and the user are told of a server that has ended.

use std::collections::BTreeMap;

use bulkhead_egress::HostTraffic;
use bulkhead_profiles::MissingPermission;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_shim::cgroup::{Cgroup, OutOfMemory, Usage};
use nix::sys::signal::Signal;

use crate::OWN_FAILURE;
use crate::audit::{Event, Log};
use crate::stderr::Notices;
use crate::suspect::{self, Wall};

pub const KILLED: u8 = 128 + Signal::SIGKILL as u8;

pub type Traffic = BTreeMap<String, HostTraffic>;

pub struct Exit {
    pub status: u8,
    pub seconds: f64,
    pub usage: Option<Usage>,
    pub traffic: Traffic,
}

impl Exit {
    fn met_task_limit(&self) -> bool {
        self.usage.as_ref().is_some_and(|usage| usage.tasks_refused > Some(0))
    }

    fn met_cpu_limit(&self) -> bool {
        self.usage.as_ref().is_some_and(|usage| usage.cpu_throttled_periods > Some(0))
    }

    /// For `learn`: the limits that the server needs more of.
    pub fn exceeded_limits(&self, cgroup: Option<&Cgroup>) -> Vec<MissingPermission> {
        let mut limits = Vec::new();
        if cgroup.and_then(Cgroup::out_of_memory) == Some(OutOfMemory::OwnLimit) {
            limits.push(MissingPermission::Memory);
        }
        if self.met_task_limit() {
            limits.push(MissingPermission::Tasks);
        }
        limits
    }

    pub fn record(&self, audit: &Log, notices: &Notices) {
        if self.met_task_limit() {
            audit.record_or_say(Event::LimitMet { limit: "pids" }, notices);
        }
        if self.met_cpu_limit() {
            audit.record_or_say(Event::LimitMet { limit: "cpus" }, notices);
        }
        let Self { status, seconds, usage, traffic } = self;
        let exit =
            Event::Exit { status: *status, seconds: Some(*seconds), usage: usage.as_ref(), traffic: Some(traffic) };
        audit.record_or_say(exit, notices);
    }

    /// `suspected` is the wall that the server's own stderr points to.
    pub fn hint(&self, suspected: Option<Wall>, name: &ServerName, limits: Limits) -> Option<String> {
        if self.failed_at_start() {
            let counted = Wall::in_metrics(self.usage.as_ref(), self.traffic.values().map(|host| host.denials).sum());
            Some(suspect::hint(counted.or(suspected), self.status))
        } else if self.met_task_limit() {
            Some(format!(
                "met its limit of {} tasks\n  to raise it, pass --pids, or set `pids` in {} of the policy",
                limits.pids,
                name.table()
            ))
        } else {
            None
        }
    }

    /// A higher status is Bulkhead's own, which has been explained, or a signal's. An abort is the server's doing.
    fn failed_at_start(&self) -> bool {
        const ABORTED: u8 = 134;
        let has_failed = (1..OWN_FAILURE).contains(&self.status) || self.status == ABORTED;
        has_failed && self.seconds < suspect::START.as_secs_f64()
    }
}
