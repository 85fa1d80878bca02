//! The part of `linux.resources` that this runtime applies, and the files that say it on v1 and v2.

use std::io;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxResources};

use super::write;

const DEFAULT_PERIOD: u64 = 100_000;

pub struct Limits {
    memory: Option<i64>,
    /// Memory and swap together.
    with_swap: Option<i64>,
    cpu: Option<(i64, u64)>,
    pids: Option<i64>,
}

impl Limits {
    pub fn new(resources: &LinuxResources) -> Result<Self> {
        refuse_unsupported(resources)?;
        let positive = |value: Option<i64>| value.filter(|value| *value > 0);
        let (memory, cpu) = (resources.memory().unwrap_or_default(), resources.cpu().clone().unwrap_or_default());
        Ok(Self {
            memory: positive(memory.limit()),
            with_swap: positive(memory.swap()),
            cpu: positive(cpu.quota()).map(|quota| (quota, cpu.period().unwrap_or(DEFAULT_PERIOD))),
            pids: positive(resources.pids().map(|pids| pids.limit())),
        })
    }

    pub fn needs(&self, controller: &str) -> bool {
        match controller {
            "memory" => self.memory.is_some(),
            "cpu" => self.cpu.is_some(),
            _ => self.pids.is_some(),
        }
    }

    pub fn apply_v2(&self, directory: &Path) -> Result<()> {
        if let Some(memory) = self.memory {
            write(directory, "memory.max", memory)?;
            write(directory, "memory.oom.group", 1)?;
            self.with_swap.map_or(Ok(()), |total| limit_swap(directory, "memory.swap.max", total - memory))?;
        }
        if let Some((quota, period)) = self.cpu {
            write(directory, "cpu.max", format!("{quota} {period}"))?;
        }
        self.pids.map_or(Ok(()), |pids| write(directory, "pids.max", pids))
    }

    pub fn apply_v1(&self, controller: &str, directory: &Path) -> Result<()> {
        match (controller, self.memory, self.cpu, self.pids) {
            ("memory", Some(memory), ..) => {
                write(directory, "memory.limit_in_bytes", memory)?;
                self.with_swap.map_or(Ok(()), |total| limit_swap(directory, "memory.memsw.limit_in_bytes", total))
            }
            ("cpu", _, Some((quota, period)), _) => {
                write(directory, "cpu.cfs_period_us", period)?;
                match write(directory, "cpu.cfs_quota_us", quota) {
                    // v1 refuses a valid quota that is above an ancestor's, which then is the tighter limit.
                    Err(error) if quota >= 1000 && has_kind(&error, io::ErrorKind::InvalidInput) => Ok(()),
                    other => other,
                }
            }
            ("pids", .., Some(pids)) => write(directory, "pids.max", pids),
            _ => Ok(()),
        }
    }
}

fn has_kind(error: &anyhow::Error, kind: io::ErrorKind) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == kind)
}

/// The file is absent where the kernel does not account for swap, which matters only if there is some.
fn limit_swap(directory: &Path, file: &str, bytes: i64) -> Result<()> {
    match write(directory, file, bytes) {
        Err(error) if has_kind(&error, io::ErrorKind::NotFound) => {
            ensure!(rustix::system::sysinfo().totalswap == 0, "swap cannot be limited: boot with swapaccount=1");
            Ok(())
        }
        other => other,
    }
}

fn refuse_unsupported(resources: &LinuxResources) -> Result<()> {
    let memory_is_plain = |memory: &LinuxMemory| {
        let mut rest = *memory;
        *rest.set_limit(None).set_swap(None) == LinuxMemory::default()
    };
    let cpu_is_plain = |cpu: &LinuxCpu| *cpu.clone().set_quota(None).set_period(None) == LinuxCpu::default();
    let fields = [
        ("memory, other than limit and swap", !resources.memory().as_ref().is_none_or(memory_is_plain)),
        ("cpu, other than quota and period", !resources.cpu().as_ref().is_none_or(cpu_is_plain)),
        ("devices", resources.devices().as_ref().is_some_and(|rules| !rules.is_empty())),
        ("blockIO", resources.block_io().is_some()),
        ("hugepageLimits", resources.hugepage_limits().is_some()),
        ("network", resources.network().is_some()),
        ("rdma", resources.rdma().is_some()),
        ("unified", resources.unified().is_some()),
    ];
    if let Some((field, _)) = fields.iter().find(|(_, used)| *used) {
        bail!("this runtime does not support linux.resources.{field}\n  remove it from the config, or use runc");
    }
    Ok(())
}
