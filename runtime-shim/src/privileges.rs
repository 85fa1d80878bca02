//! Who the process is, and what it gives up.

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use crate::diagnosis::{Step, explain};

#[derive(Clone, Copy)]
pub struct IdMap {
    pub inside: u32,
    pub outside: u32,
}

/// Must come while the caller's `/proc` is still there, and while the process is dumpable.
pub fn map_ids(uid: IdMap, gid: IdMap) -> Result<()> {
    let line = |map: IdMap| format!("{} {} 1", map.inside, map.outside);
    let mapping = Step::Privileged("map the caller's ids");
    std::fs::write("/proc/self/setgroups", "deny").map_err(|error| explain(mapping, error))?;
    std::fs::write("/proc/self/gid_map", line(gid)).map_err(|error| explain(mapping, error))?;
    let mapping = if uid.outside == 0 { Step::MapRoot } else { mapping };
    std::fs::write("/proc/self/uid_map", line(uid)).map_err(|error| explain(mapping, error))
}

/// With an empty bounding set, not even uid 0 regains a capability at exec.
pub fn drop_all() -> Result<()> {
    // Counting up until the kernel objects also covers capabilities that are newer than this code.
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break,
            other => other.context("cannot empty the capability bounding set")?,
        }
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot drop capabilities")?;
    set_no_new_privs(true).context("cannot set no_new_privs")
}
