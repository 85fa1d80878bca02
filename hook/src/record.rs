//! What one call of this program leaves for the next about a container.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bulkhead_shim::cgroup::Membership;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::owner::Owner;
use crate::pod::Member;
use crate::policy::Policy;

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(default)]
    pub id: String,
    /// As it was at `create`, so that an edit of the file cannot leave a container half under each.
    pub policy: Policy,
    pub runtime: PathBuf,
    pub rootfs: PathBuf,
    /// The agent's user, who owns the secrets and the cgroup subtree.
    pub owner: u32,
    /// What the container's group 0 is on the host.
    #[serde(default)]
    pub group: u32,
    #[serde(default)]
    pub member: Option<Member>,
    /// Set for a pod's container that is no agent. Its record only says which runtime it has.
    #[serde(default)]
    pub is_left_alone: bool,
    /// Set where no `start` will follow.
    pub starts_at_once: bool,
    /// A digest of each moved secret, by which `exec` tells a new value from the container's own.
    pub secret_digests: BTreeMap<String, String>,
    /// Added by the prestart hook.
    pub running: Option<Running>,
}

#[derive(Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    /// The device of the secrets' tmpfs, which shows that `pid` is still this container.
    pub secrets_device: Option<u64>,
    pub cgroups: Vec<Membership>,
}

impl Record {
    pub fn owner(&self) -> Owner {
        Owner { uid: self.owner, gid: self.group }
    }
}

pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
