//! All offers together, as the smallest table of a policy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::protected::is_protected;
use bulkhead_policy::{Disk, Memory, Permission, Tasks};

use super::finding::{Finding, Offer};
use super::judge::findings;
use super::lack::{Circumstances, MissingPermission};
use super::paths::SECRET;
use crate::dirs::Dirs;

#[derive(Default)]
pub struct Proposal {
    pub allow: BTreeSet<String>,
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    pub socket: BTreeSet<PathBuf>,
    pub hide: BTreeSet<PathBuf>,
    pub syscalls: BTreeSet<String>,
    pub writable_code: bool,
    pub memory: Option<Memory>,
    pub pids: Option<Tasks>,
    pub disk: Option<Disk>,
    /// What it lacked and is not proposed, and why.
    pub remarks: BTreeSet<String>,
}

impl Proposal {
    pub fn new(lacks: &[MissingPermission], circumstances: &Circumstances, dirs: &Dirs) -> Result<Self> {
        let mut proposal = Self::default();
        // In the policy, `project` would hold for every project.
        for Finding { attempt, offer, .. } in findings(lacks, circumstances, false, dirs)? {
            let why = match offer {
                Ok(Offer { permissions, missing: None }) => {
                    for permission in &permissions {
                        proposal.add(permission);
                    }
                    continue;
                }
                Ok(Offer { missing: Some(missing), .. }) => {
                    format!("can be granted once the path exists; run this, and learn again: {}", missing.command())
                }
                Err(why) if why == SECRET => format!("{why}; if the server should have it, pass --secret-files"),
                Err(why) => why,
            };
            proposal.remarks.insert(format!("it tried to {attempt}, and that {why}"));
        }
        proposal.drop_covered_paths(&dirs.home.canonicalize()?);
        Ok(proposal)
    }

    fn add(&mut self, Permission { key, value, .. }: &Permission) {
        match key.as_str() {
            "allow" => self.allow.extend([value.clone()]),
            "read" => self.read.extend([value.into()]),
            "write" => self.write.extend([value.into()]),
            "socket" => self.socket.extend([value.into()]),
            "hide" => self.hide.extend([value.into()]),
            "syscalls" => self.syscalls.extend([value.clone()]),
            "memory" => self.memory = value.parse().ok(),
            "pids" => self.pids = value.parse().ok(),
            "disk" => self.disk = value.parse().ok(),
            _ => self.writable_code = true,
        }
    }

    fn drop_covered_paths(&mut self, home: &Path) {
        // A mask is lifted only by a grant of its own name.
        let is_within = |path: &Path, others: &BTreeSet<PathBuf>| {
            path.ancestors().skip(1).any(|it| others.contains(it)) && !is_protected(path, home)
        };
        let (read, write) = (self.read.clone(), self.write.clone());
        self.write.retain(|path| !is_within(path, &write));
        self.read.retain(|path| !is_within(path, &read) && !is_within(path, &write) && !write.contains(path));
    }
}
