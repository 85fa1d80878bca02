//! `linux.resources`, as the files that say it on v1 and on v2. Zero means "not stated", and below zero "no limit".

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::{LinuxBlockIo, LinuxCpu, LinuxMemory, LinuxResources};

pub struct Setting {
    pub controller: &'static str,
    file: String,
    value: String,
    /// The file and the value for a kernel that lacks the first.
    otherwise: Option<(&'static str, String)>,
}

struct List {
    settings: Vec<Setting>,
    is_v2: bool,
}

pub fn of(resources: &LinuxResources, is_v2: bool) -> Result<Vec<Setting>> {
    const MAX_DEVICE_RULES: usize = 4096;
    let device_rules = resources.devices().as_ref().map_or(0, Vec::len);
    ensure!(device_rules <= MAX_DEVICE_RULES, "there are more than {MAX_DEVICE_RULES} device rules\n  give fewer");
    let mut list = List { settings: Vec::new(), is_v2 };
    if let Some(memory) = resources.memory() {
        list.memory(memory)?;
    }
    if let Some(cpu) = resources.cpu() {
        list.cpu(cpu)?;
    }
    if let Some(block_io) = resources.block_io() {
        list.block_io(block_io)?;
    }
    list.add("pids", "pids.max", stated(resources.pids().map(|pids| pids.limit())).map(or_max));
    for pages in resources.hugepage_limits().iter().flatten() {
        let size = pages.page_size();
        ensure!(size.bytes().all(|byte| byte.is_ascii_alphanumeric()), "`{size}` is not a page size");
        let file = format!("hugetlb.{size}.{}", if is_v2 { "max" } else { "limit_in_bytes" });
        list.add("hugetlb", &file, Some(pages.limit()));
    }
    if let Some(network) = resources.network() {
        list.only_v1("net_cls", "net_cls.classid", stated(network.class_id()))?;
        for interface in network.priorities().iter().flatten() {
            list.only_v1("net_prio", "net_prio.ifpriomap", Some(interface.to_string()))?;
        }
    }
    for (device, limits) in resources.rdma().iter().flatten() {
        let [handles, objects] =
            [limits.hca_handles(), limits.hca_objects()].map(|it| or_max(it.map_or(-1, i64::from)));
        list.add("rdma", "rdma.max", Some(format!("{device} hca_handle={handles} hca_object={objects}")));
    }
    for (file, value) in resources.unified().iter().flatten() {
        ensure!(is_v2, "`linux.resources.unified` needs cgroup v2\n  remove it");
        let moves_processes = ["cgroup.procs", "cgroup.threads"].contains(&file.as_str());
        ensure!(!file.contains('/') && !moves_processes, "`{file}` is not one of a cgroup's settings");
        for line in value.lines() {
            list.add("unified", file, Some(line));
        }
    }
    Ok(list.settings)
}

fn stated<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

fn or_max(value: i64) -> String {
    if value < 0 { "max".into() } else { value.to_string() }
}

/// The curve that takes v1's least, default and greatest shares to v2's weights.
fn cpu_weight(shares: u64) -> String {
    let logarithm = f64::from(u32::try_from(shares.clamp(2, 262_144)).unwrap_or(2)).log2();
    let weight = 10_f64.powf((logarithm * logarithm + 125.0 * logarithm) / 612.0 - 7.0 / 34.0);
    (weight - 1e-9).ceil().to_string()
}

impl List {
    fn add(&mut self, controller: &'static str, file: &str, value: Option<impl Display>) {
        let setting = |value: String| Setting { controller, file: file.to_owned(), value, otherwise: None };
        self.settings.extend(value.map(|value| setting(value.to_string())));
    }

    fn only_v1(&mut self, controller: &'static str, file: &str, value: Option<impl Display>) -> Result<()> {
        ensure!(!self.is_v2 || value.is_none(), "cgroup v2 has nothing like {file}\n  remove it from the config");
        self.add(controller, file, value);
        Ok(())
    }

    fn memory(&mut self, memory: &LinuxMemory) -> Result<()> {
        let of_kernel = [memory.kernel(), memory.kernel_tcp()];
        ensure!(
            of_kernel.into_iter().flatten().all(|limit| limit <= 0),
            "this runtime does not support `memory.kernel` and `memory.kernelTCP`, as Linux no longer does\n  remove them"
        );
        let (limit, reservation) = (stated(memory.limit()), stated(memory.reservation()));
        let with_swap = stated(memory.swap()).or(limit.filter(|limit| *limit < 0));
        self.only_v1("memory", "memory.oom_control", stated(memory.disable_oom_killer()).map(u8::from))?;
        // Podman writes -1 for "not stated".
        self.only_v1("memory", "memory.swappiness", memory.swappiness().filter(|value| *value != u64::MAX))?;
        if !self.is_v2 {
            self.add("memory", "memory.limit_in_bytes", limit.map(|limit| limit.max(-1)));
            self.add("memory", "memory.memsw.limit_in_bytes", with_swap.map(|limit| limit.max(-1)));
            self.add("memory", "memory.soft_limit_in_bytes", reservation);
            return Ok(());
        }
        let swap_alone = match (with_swap, limit) {
            (Some(total @ 1..), Some(limit @ 1..)) if total >= limit => Some(total - limit),
            (Some(1..), _) => bail!("`memory.swap` counts memory too\n  give a `memory.limit` that is no higher"),
            (unlimited_or_unstated, _) => unlimited_or_unstated,
        };
        self.add("memory", "memory.max", limit.map(or_max));
        self.add("memory", "memory.swap.max", swap_alone.map(or_max));
        self.add("memory", "memory.low", reservation.map(or_max));
        Ok(())
    }

    fn cpu(&mut self, cpu: &LinuxCpu) -> Result<()> {
        let (shares, quota, period) = (stated(cpu.shares()), stated(cpu.quota()), stated(cpu.period()));
        if self.is_v2 {
            self.add("cpu", "cpu.weight", shares.map(cpu_weight));
            let period = period.map(|period| format!(" {period}"));
            let quota = quota.or(period.as_ref().map(|_| -1)).map(or_max);
            self.add("cpu", "cpu.max", quota.map(|quota| quota + &period.unwrap_or_default()));
            self.add("cpu", "cpu.max.burst", cpu.burst());
        } else {
            self.add("cpu", "cpu.shares", shares);
            self.add("cpu", "cpu.cfs_period_us", period);
            self.add("cpu", "cpu.cfs_quota_us", quota);
            self.add("cpu", "cpu.cfs_burst_us", cpu.burst());
        }
        self.add("cpu", "cpu.idle", cpu.idle());
        self.only_v1("cpu", "cpu.rt_period_us", stated(cpu.realtime_period()))?;
        self.only_v1("cpu", "cpu.rt_runtime_us", stated(cpu.realtime_runtime()))?;
        self.add("cpuset", "cpuset.cpus", stated(cpu.cpus().clone()));
        self.add("cpuset", "cpuset.mems", stated(cpu.mems().clone()));
        Ok(())
    }

    fn block_io(&mut self, block_io: &LinuxBlockIo) -> Result<()> {
        let devices = block_io.weight_device().iter().flatten();
        ensure!(
            devices.clone().map(|it| it.leaf_weight()).chain([block_io.leaf_weight()]).all(|it| stated(it).is_none()),
            "this runtime does not support `leafWeight`, as Linux no longer does\n  remove it"
        );
        let for_devices = devices.map(|it| (format!("{}:{} ", it.major(), it.minor()), it.weight()));
        for (device, weight) in [(String::new(), block_io.weight())].into_iter().chain(for_devices) {
            let Some(weight) = stated(weight).map(u32::from) else { continue };
            let (file, other, rescaled) = match (self.is_v2, device.is_empty()) {
                (true, _) => ("io.bfq.weight", "io.weight", 1 + weight.saturating_sub(10) * 9999 / 990),
                (false, true) => ("blkio.bfq.weight", "blkio.weight", weight),
                (false, false) => ("blkio.bfq.weight_device", "blkio.weight_device", weight),
            };
            let (value, otherwise) = (format!("{device}{weight}"), Some((other, format!("{device}{rescaled}"))));
            self.settings.push(Setting { controller: "blkio", file: file.into(), value, otherwise });
        }
        for (throttles, v1, v2) in [
            (block_io.throttle_read_bps_device(), "read_bps", "rbps"),
            (block_io.throttle_write_bps_device(), "write_bps", "wbps"),
            (block_io.throttle_read_iops_device(), "read_iops", "riops"),
            (block_io.throttle_write_iops_device(), "write_iops", "wiops"),
        ] {
            for throttle in throttles.iter().flatten() {
                let (device, rate) = (format!("{}:{}", throttle.major(), throttle.minor()), throttle.rate());
                let (file, value) = match (self.is_v2, rate) {
                    (true, 0) => ("io.max".into(), format!("{device} {v2}=max")),
                    (true, _) => ("io.max".into(), format!("{device} {v2}={rate}")),
                    (false, _) => (format!("blkio.throttle.{v1}_device"), format!("{device} {rate}")),
                };
                self.add("blkio", &file, Some(value));
            }
        }
        Ok(())
    }
}

fn has_kind(error: &anyhow::Error, kind: ErrorKind) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == kind)
}

impl Setting {
    pub fn write(&self, directory: &Path) -> Result<()> {
        match (super::write(directory, &self.file, &self.value), &self.otherwise) {
            (Err(error), Some((file, value))) if has_kind(&error, ErrorKind::NotFound) => {
                super::write(directory, file, value)
            }
            (result, _) => result,
        }
    }

    /// For the refusals that leave the limit in force all the same.
    pub fn ignore_if_harmless(&self, error: anyhow::Error) -> Result<()> {
        match self.file.as_str() {
            // Absent where the kernel does not account for swap, which matters only if there is some.
            "memory.swap.max" | "memory.memsw.limit_in_bytes" if has_kind(&error, ErrorKind::NotFound) => {
                let is_moot = rustix::system::sysinfo().totalswap == 0 || ["max", "-1"].contains(&self.value.as_str());
                ensure!(is_moot, "swap cannot be limited: boot with swapaccount=1");
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// v1 refuses a valid quota that is above an ancestor's, which then is the tighter limit. Once a cgroup has children,
    /// the same error can mean that one of them has more.
    pub fn ignore_if_harmless_in_new_cgroup(&self, error: anyhow::Error) -> Result<()> {
        let is_valid_quota = self.file == "cpu.cfs_quota_us" && self.value.parse().is_ok_and(|it: u32| it >= 1000);
        if is_valid_quota && has_kind(&error, ErrorKind::InvalidInput) {
            Ok(())
        } else {
            self.ignore_if_harmless(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_gets_its_own_units() {
        assert_eq!([1, 2, 1024, 262_144].map(cpu_weight), ["1", "1", "100", "10000"]);
        let resources =
            serde_json::json!({ "memory": { "limit": 30, "swap": 100 }, "cpu": { "quota": -1, "period": 5 } });
        let settings = of(&serde_json::from_value(resources).unwrap(), true).unwrap();
        let lines: Vec<String> = settings.iter().map(|it| format!("{} {}", it.file, it.value)).collect();
        assert_eq!(lines, ["memory.max 30", "memory.swap.max 70", "cpu.max max 5"]);
    }
}
