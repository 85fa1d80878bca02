//! What the audit log and the user are told of a server that has ended.

use std::collections::BTreeMap;

use bulkhead_egress::HostTraffic;
use bulkhead_policy::advice::Advice;
use bulkhead_profiles::Sandbox;
use bulkhead_profiles::policy::ServerName;
use bulkhead_shim::cgroup::Usage;
use nix::sys::signal::Signal;

use crate::OWN_FAILURE;
use crate::audit::{Event, Reporter};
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

    pub fn record(&self, reporter: &Reporter) {
        if self.met_task_limit() {
            reporter.record(Event::LimitMet { limit: "pids" });
        }
        if self.met_cpu_limit() {
            reporter.record(Event::LimitMet { limit: "cpus" });
        }
        let Self { status, seconds, usage, traffic } = self;
        reporter.finish(Event::Exit {
            status: *status,
            seconds: Some(*seconds),
            usage: usage.as_ref(),
            traffic: Some(traffic),
        });
    }

    /// `suspected` is the wall that the server's own stderr points to.
    pub fn hint(&self, suspected: Option<Wall>, name: &ServerName, sandbox: &Sandbox) -> Option<String> {
        if self.failed_at_start() {
            let counted = Wall::in_metrics(self.usage.as_ref(), self.traffic.values().map(|host| host.denials).sum());
            Some(suspect::hint(counted.or(suspected), self.status, name, sandbox.decision.relay.is_on))
        } else if self.met_task_limit() {
            let (limit, ceilings) = (sandbox.limits.pids, &sandbox.decision.ceilings);
            let fix = Advice::for_server(name).limit_below(ceilings, "pids", &limit.0.saturating_mul(2).to_string());
            Some(format!("met its limit of {limit} tasks\n  to raise it, {fix}"))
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
