//! `events`, in runc's JSON.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_shim::cgroup::Cgroup;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde_json::{Value, json};

use super::print;
use crate::globals::Globals;

/// On v1 the alarm comes before the kill is counted.
const UNTIL_COUNTED: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// How often to print the metrics
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print the metrics once, and end
    #[arg(long)]
    stats: bool,
    id: String,
}

pub fn run(Args { interval, stats, id }: Args, globals: &Globals) -> Result<()> {
    ensure!(!interval.is_zero(), "the interval must be above zero");
    let record = globals.find(&id)?;
    let (process, cgroup) = (record.live_process()?, record.own_cgroup()?);
    let print_metrics = || print(&json!({ "type": "stats", "id": id, "data": metrics(cgroup) }).to_string());
    if stats {
        return print_metrics();
    }
    let (alarm, mut kills, mut due) = (cgroup.memory_alarm()?, cgroup.oom_kills(), Instant::now() + interval);
    loop {
        let mut sources = [PollFd::new(&process, PollFlags::IN), PollFd::new(&alarm, PollFlags::IN)];
        let timeout = Timespec::try_from(due.saturating_duration_since(Instant::now()))?;
        retry_on_intr(|| poll(&mut sources, Some(&timeout)))?;
        if rustix::io::read(&alarm, &mut [0; 4096]).is_ok() && cgroup.oom_kills() == kills {
            std::thread::sleep(UNTIL_COUNTED);
        }
        if std::mem::replace(&mut kills, cgroup.oom_kills()) < kills {
            print(&json!({ "type": "oom", "id": id }).to_string())?;
        }
        if process.has_ended()? {
            return Ok(());
        }
        if due <= Instant::now() {
            print_metrics()?;
            due = Instant::now() + interval;
        }
    }
}

fn metrics(cgroup: &Cgroup) -> Value {
    let (cpu, raw) = (cgroup.counters("cpu", "cpu.stat"), cgroup.counters("memory", "memory.stat"));
    let time = |v1: &str, v2: &str| {
        if cgroup.is_v2() {
            cpu.get(v2).map(|microseconds| microseconds * 1000)
        } else {
            cgroup.number("cpuacct", v1).or(cpu.get(v1).copied())
        }
    };
    let memory = |v1: &str, v2: &str| {
        let files = cgroup.by_version(
            ["limit_in_bytes", "usage_in_bytes", "max_usage_in_bytes", "failcnt"].map(|it| format!("{v1}.{it}")),
            ["max", "current", "peak", "failcnt"].map(|it| format!("{v2}.{it}")),
        );
        let [limit, usage, max, failures] = files.map(|file| cgroup.number("memory", &file));
        json!({ "limit": limit.unwrap_or(0), "usage": usage, "max": max, "failcnt": failures.unwrap_or(0) })
    };
    let mut transfers = Vec::new();
    for (disk, read, written) in cgroup.disk_bytes().unwrap_or_default() {
        let numbers: Vec<u64> = disk.split(':').filter_map(|number| number.parse().ok()).collect();
        let entry =
            |(op, value)| json!({ "major": numbers.first(), "minor": numbers.get(1), "op": op, "value": value });
        transfers.extend([("Read", read), ("Write", written)].map(entry));
    }
    let usage = cgroup.usage();
    let mut metrics = json!({
        "cpu": {
            "usage": {
                "total": time("cpuacct.usage", "usage_usec"),
                "kernel": time("cpuacct.usage_sys", "system_usec").unwrap_or(0),
                "user": time("cpuacct.usage_user", "user_usec").unwrap_or(0),
            },
            "throttling": {
                "periods": cpu.get("nr_periods"),
                "throttledPeriods": cpu.get("nr_throttled"),
                "throttledTime": time("throttled_time", "throttled_usec"),
            },
        },
        "cpuset": {},
        "memory": {
            "cache": raw.get(cgroup.by_version("cache", "file")),
            "usage": memory("memory", "memory"),
            "swap": memory("memory.memsw", "memory.swap"),
            "kernel": memory("memory.kmem", "memory.kmem"),
            "kernelTCP": memory("memory.kmem.tcp", "memory.kmem.tcp"),
            "raw": raw,
        },
        "pids": { "current": usage.tasks, "limit": usage.tasks_limit },
        "blkio": { "ioServiceBytesRecursive": Some(transfers).filter(|all| !all.is_empty()) },
        "hugetlb": {},
        "intel_rdt": {},
    });
    drop_absent(&mut metrics);
    metrics["network_interfaces"] = Value::Null;
    metrics
}

fn drop_absent(value: &mut Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, value| !value.is_null());
        for value in object.values_mut() {
            drop_absent(value);
        }
    }
}
