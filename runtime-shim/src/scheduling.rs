//! When a process runs, and where: its scheduler, its priority for I/O, its processors and its memory nodes.

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{
    IOPriorityClass, LinuxIOPriority, LinuxMemoryPolicy, LinuxSchedulerFlag, LinuxSchedulerPolicy,
    MemoryPolicyFlagType, MemoryPolicyModeType, Process, Scheduler, Spec,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::sys;

/// The most processors, or nodes, that the kernel's usual masks have room for.
const MAX_LISTED: usize = 1024;

pub const MEMORY_MODES: [(MemoryPolicyModeType, i32); 7] = [
    (MemoryPolicyModeType::MpolDefault, 0),
    (MemoryPolicyModeType::MpolPreferred, 1),
    (MemoryPolicyModeType::MpolBind, 2),
    (MemoryPolicyModeType::MpolInterleave, 3),
    (MemoryPolicyModeType::MpolLocal, 4),
    (MemoryPolicyModeType::MpolPreferredMany, 5),
    (MemoryPolicyModeType::MpolWeightedInterleave, 6),
];
pub const MEMORY_FLAGS: [(MemoryPolicyFlagType, i32); 3] = [
    (MemoryPolicyFlagType::MpolFNumaBalancing, 1 << 13),
    (MemoryPolicyFlagType::MpolFRelativeNodes, 1 << 14),
    (MemoryPolicyFlagType::MpolFStaticNodes, 1 << 15),
];

pub struct Scheduling {
    scheduler: Option<libc::sched_attr>,
    io_priority: Option<i64>,
    memory_policy: Option<MemoryPolicy>,
}

struct MemoryPolicy {
    mode_and_flags: i32,
    nodes: [u64; MAX_LISTED / 64],
}

impl Scheduling {
    /// A process that `exec` adds has the container's settings, unless it states its own.
    pub fn of(process: &Process, spec: &Spec) -> Result<Self> {
        let mut scheduling = Self { scheduler: None, io_priority: None, memory_policy: None };
        for process in spec.process().iter().chain([process]) {
            if let Some(scheduler) = process.scheduler() {
                scheduling.scheduler = Some(attributes(scheduler).context("`process.scheduler`")?);
            }
            if let Some(priority) = process.io_priority() {
                scheduling.io_priority = Some(io_priority(priority)?);
            }
        }
        if let Some(policy) = spec.linux().as_ref().and_then(|linux| linux.memory_policy().as_ref()) {
            scheduling.memory_policy = Some(memory_policy(policy).context("`linux.memoryPolicy`")?);
        }
        Ok(scheduling)
    }

    /// Must come before the capabilities go.
    pub fn apply(&self) -> Result<()> {
        if let Some(attributes) = &self.scheduler {
            sys::set_scheduler(attributes)
                .context("cannot set `process.scheduler`, which may need CAP_SYS_NICE, or real time in the cgroup")?;
        }
        if let Some(priority) = self.io_priority {
            sys::set_io_priority(priority).context("cannot set `process.ioPriority`")?;
        }
        if let Some(MemoryPolicy { mode_and_flags, nodes }) = &self.memory_policy {
            sys::set_memory_policy(*mode_and_flags, nodes).context(
                "cannot set `linux.memoryPolicy`, whose mode, nodes and flags must suit each other and the machine",
            )?;
        }
        Ok(())
    }
}

fn attributes(scheduler: &Scheduler) -> Result<libc::sched_attr> {
    use LinuxSchedulerPolicy::{SchedBatch, SchedDeadline, SchedFifo, SchedIdle, SchedIso, SchedOther, SchedRr};
    let policy = *scheduler.policy();
    let (nice, priority) = (scheduler.nice().unwrap_or(0), scheduler.priority().unwrap_or(0));
    let [runtime, deadline, period] =
        [scheduler.runtime(), scheduler.deadline(), scheduler.period()].map(|time| time.unwrap_or(0));
    ensure!((-20..=19).contains(&nice), "`nice` is {nice}\n  give one from -20 to 19");
    ensure!(
        priority == 0 || [SchedFifo, SchedRr].contains(&policy),
        "`priority` is only for SCHED_FIFO and SCHED_RR\n  remove it"
    );
    ensure!(
        [runtime, deadline, period] == [0; 3] || policy == SchedDeadline,
        "`runtime`, `deadline` and `period` are only for SCHED_DEADLINE\n  remove them"
    );
    let mut flags = 0;
    for flag in scheduler.flags().iter().flatten() {
        flags |= match flag {
            LinuxSchedulerFlag::SchedResetOnFork => 0x01,
            LinuxSchedulerFlag::SchedFlagReclaim => 0x02,
            LinuxSchedulerFlag::SchedFlagDLOverrun => 0x04,
            LinuxSchedulerFlag::SchedFlagKeepPolicy => 0x08,
            LinuxSchedulerFlag::SchedFlagKeepParams => 0x10,
            LinuxSchedulerFlag::SchedFlagUtilClampMin | LinuxSchedulerFlag::SchedFlagUtilClampMax => {
                bail!("a config has no field for the value that SCHED_FLAG_UTIL_CLAMP needs\n  remove that flag")
            }
        };
    }
    Ok(libc::sched_attr {
        size: 0,
        sched_policy: match policy {
            SchedOther => 0,
            SchedFifo => 1,
            SchedRr => 2,
            SchedBatch => 3,
            SchedIso => 4,
            SchedIdle => 5,
            SchedDeadline => 6,
        },
        sched_flags: flags,
        sched_nice: nice,
        sched_priority: priority.try_into().context("`priority` is negative")?,
        sched_runtime: runtime,
        sched_deadline: deadline,
        sched_period: period,
    })
}

fn io_priority(stated: &LinuxIOPriority) -> Result<i64> {
    const CLASS_SHIFT: u32 = 13;
    let level = stated.priority();
    ensure!((0..=7).contains(&level), "`process.ioPriority.priority` is {level}\n  give one from 0 to 7");
    let class = match stated.class() {
        IOPriorityClass::IoprioClassRt => 1,
        IOPriorityClass::IoprioClassBe => 2,
        IOPriorityClass::IoprioClassIdle => 3,
    };
    Ok(class << CLASS_SHIFT | level)
}

fn memory_policy(stated: &LinuxMemoryPolicy) -> Result<MemoryPolicy> {
    let mode = MEMORY_MODES.iter().find(|(mode, _)| *mode == stated.mode()).context("its mode is unknown")?.1;
    let mut policy = MemoryPolicy { mode_and_flags: mode, nodes: [0; _] };
    for (flag, bit) in MEMORY_FLAGS {
        if stated.flags().as_ref().is_some_and(|flags| flags.contains(&flag)) {
            policy.mode_and_flags |= bit;
        }
    }
    for node in numbers_in(stated.nodes().as_deref().unwrap_or_default())? {
        policy.nodes[node / 64] |= 1 << (node % 64);
    }
    Ok(policy)
}

/// Keeps this process to the processors in a list of `execCPUAffinity`. An empty list changes nothing.
pub fn keep_to_processors(list: Option<&str>) -> Result<()> {
    let numbers = numbers_in(list.unwrap_or_default()).context("`process.execCPUAffinity`")?;
    if numbers.is_empty() {
        return Ok(());
    }
    let mut processors = CpuSet::new();
    for number in numbers {
        processors.set(number);
    }
    sched_setaffinity(None, &processors)
        .context("cannot set `process.execCPUAffinity`, whose processors must be allowed")
}

/// For a list such as `0-3,7`.
fn numbers_in(list: &str) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    for part in list.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_LISTED => numbers.extend(first..=last),
            _ => bail!("{list:?} is no list of numbers below {MAX_LISTED}\n  write one such as \"0-3,7\""),
        }
    }
    Ok(numbers)
}
