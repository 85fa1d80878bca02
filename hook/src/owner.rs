//! Who gets a container's secrets and its cgroup subtree, as the host numbers them.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::json::items;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    /// The agent's user.
    pub uid: u32,
    /// The container's root group, since its root has lost DAC_OVERRIDE.
    pub gid: u32,
}

impl Owner {
    /// `uid` is as the container sees it.
    pub fn of(uid: u32, linux: &Value) -> Result<Self> {
        if !items(&linux["namespaces"]).any(|namespace| namespace["type"] == "user") {
            return Ok(Self { uid, gid: 0 });
        }
        let unmapped =
            || format!("the pod's user namespace lacks the user {uid} or the group 0\n  choose another `runAsUser`");
        let ids = on_host(uid, &linux["uidMappings"]).zip(on_host(0, &linux["gidMappings"]));
        ids.map(|(uid, gid)| Self { uid, gid }).with_context(unmapped)
    }
}

fn on_host(id: u32, mappings: &Value) -> Option<u32> {
    items(mappings).find_map(|range| {
        let offset = u64::from(id).checked_sub(range["containerID"].as_u64()?)?;
        let host_id = range["hostID"].as_u64()?.checked_add(offset)?;
        if offset < range["size"].as_u64()? { host_id.try_into().ok() } else { None }
    })
}
