//! From what a server lacked to the smallest policy table. The server chose all of it, and a person decides.

mod judge;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::protected::is_protected;
use bulkhead_policy::{Memory, Tasks};
use serde::{Deserialize, Serialize};

use self::judge::Judge;
use crate::builtin::{LEARNING, SYSCALLS};
use crate::dirs::Dirs;
use crate::plan::Sandbox;

/// This many files of one folder stand for the folder.
const FILES_FOR_A_FOLDER: usize = 4;
/// A folder with more secrets than this is not proposed.
const MAX_HIDDEN: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissingPermission {
    /// The rule for it.
    Host(String),
    /// It only asked whether the path is there.
    Look(String),
    Read(String),
    Write(String),
    /// It tried to make this, and the caller has none that could be granted.
    Folder(String),
    /// It wrote to a private folder that stands where the caller has this one.
    Diverted(String),
    WritableCode,
    Syscall(String),
    Memory,
    Tasks,
}

#[derive(Default)]
pub struct Proposal {
    pub allow: BTreeSet<String>,
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    pub hide: BTreeSet<PathBuf>,
    pub syscalls: BTreeSet<String>,
    pub writable_code: bool,
    pub memory: Option<Memory>,
    pub pids: Option<Tasks>,
    /// What it lacked and is not proposed, and why.
    pub remarks: BTreeSet<String>,
}

pub struct Circumstances<'a> {
    pub sandbox: &'a Sandbox,
    /// If it did, it can do without the files and calls that it probed for. A missing host is often hidden in an answer.
    pub worked: bool,
    /// The paths that the user gave the server.
    pub named: &'a [PathBuf],
    /// Whether the user has asked for secret files to be proposed too.
    pub with_secrets: bool,
}

impl Proposal {
    pub fn new(lacks: &[MissingPermission], circumstances: &Circumstances, dirs: &Dirs) -> Result<Self> {
        let judge = Judge::new(circumstances, dirs)?;
        let (mut proposal, limits) = (Self::default(), circumstances.sandbox.limits);
        for lack in lacks {
            match lack {
                MissingPermission::Host(rule) if is_for_a_special_address(rule) => {
                    proposal.remarks.insert(format!(
                        "{rule} is a special address, such as those where clouds hand out credentials"
                    ));
                }
                MissingPermission::Host(rule) => proposal.allow.extend([rule.clone()]),
                MissingPermission::Memory => proposal.memory = Some(Memory(limits.memory.0.saturating_mul(2))),
                MissingPermission::Tasks => proposal.pids = Some(Tasks(limits.pids.0.saturating_mul(2))),
                MissingPermission::Syscall(name) if circumstances.worked || LEARNING.probed_calls.contains(name) => {}
                MissingPermission::Syscall(name) if SYSCALLS.on_request.contains(name) => {
                    proposal.syscalls.extend([name.clone()])
                }
                MissingPermission::Syscall(name) => {
                    proposal.remarks.extend([format!("it called {name} in a way that no server may")])
                }
                MissingPermission::Folder(path) | MissingPermission::Diverted(path)
                    if judge.is_noise(path.as_ref()) => {}
                MissingPermission::Folder(path) => {
                    proposal.remarks.extend([format!("{path} does not exist; create it, and learn again")])
                }
                MissingPermission::Diverted(path) => proposal
                    .remarks
                    .extend([format!("{path} has a private stand-in, which it wrote to; for yours, pass --write")]),
                MissingPermission::WritableCode => proposal.writable_code = !circumstances.worked,
                MissingPermission::Look(path) | MissingPermission::Read(path) | MissingPermission::Write(path) => {
                    proposal.add_path(path.as_ref(), lack, lacks, &judge)
                }
            }
        }
        let public: Vec<String> =
            proposal.allow.iter().filter_map(|it| it.strip_prefix("private:")).map(Into::into).collect();
        proposal.allow.retain(|rule| !public.contains(rule));
        proposal.gather_paths(&judge);
        proposal.hide_secrets(&judge);
        Ok(proposal)
    }

    fn add_path(&mut self, path: &Path, lack: &MissingPermission, all: &[MissingPermission], judge: &Judge) {
        let mut paths = vec![path];
        if matches!(lack, MissingPermission::Look(_)) && path.is_dir() {
            // A folder is also looked at on the way to something in it.
            let is_below = |other: &Path| other != path && other.starts_with(path);
            let named = judge.circumstances.named;
            let leads_on = all
                .iter()
                .any(|it| matches!(it, MissingPermission::Look(it) | MissingPermission::Read(it) | MissingPermission::Write(it) | MissingPermission::Folder(it) if is_below(it.as_ref())));
            if !judge.is_named(path) && (leads_on || named.iter().any(|named| is_below(named))) {
                paths = named.iter().map(PathBuf::as_path).filter(|named| is_below(named)).collect();
            }
        }
        for path in paths.into_iter().filter(|path| !judge.is_noise(path)) {
            let objection = judge.objection(path).or(judge
                .circumstances
                .worked
                .then_some("was tried in vain; if the answer is wrong, pass --read or --write"));
            match objection {
                Some(why) => self.remarks.insert(format!("{} {why}", path.display())),
                None if matches!(lack, MissingPermission::Write(_)) => self.write.insert(path.into()),
                None => self.read.insert(path.into()),
            };
        }
    }

    fn gather_paths(&mut self, judge: &Judge) {
        for paths in [&mut self.read, &mut self.write] {
            let has_many =
                |folder: &&Path| paths.iter().filter(|it| it.parent() == Some(folder)).count() >= FILES_FOR_A_FOLDER;
            let folders = paths.iter().filter_map(|path| path.parent()).filter(has_many);
            let folders: Vec<PathBuf> =
                folders.filter(|it| judge.objection(it).is_none() && !judge.is_noise(it)).map(Into::into).collect();
            paths.extend(folders);
        }
        // A mask is lifted only by a grant of its own name.
        let is_within = |path: &Path, others: &BTreeSet<PathBuf>| {
            path.ancestors().skip(1).any(|it| others.contains(it)) && !is_protected(path, &judge.home)
        };
        let (read, write) = (self.read.clone(), self.write.clone());
        self.write.retain(|path| !is_within(path, &write));
        self.read.retain(|path| !is_within(path, &read) && !is_within(path, &write) && !write.contains(path));
    }

    fn hide_secrets(&mut self, judge: &Judge) {
        for folder in self.read.union(&self.write).filter(|path| path.is_dir()).cloned().collect::<Vec<_>>() {
            match judge.secrets_in(&folder).filter(|secrets| secrets.len() <= MAX_HIDDEN) {
                Some(secrets) => self.hide.extend(secrets),
                None => {
                    self.read.remove(&folder);
                    self.write.remove(&folder);
                    self.remarks.insert(format!("{} {}", folder.display(), judge::SECRET));
                }
            }
        }
    }
}

fn is_for_a_special_address(rule: &str) -> bool {
    let address = rule.parse::<SocketAddr>().map(|it| it.ip()).or_else(|_| rule.trim_matches(['[', ']']).parse());
    address.is_ok_and(bulkhead_egress::is_special)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_link_local_address_is_never_proposed() {
        let rules = ["169.254.0.9:80", "169.254.0.9", "[fe80::1]:80", "[fe80::1]", "10.0.0.1:80", "a.example:80"];
        assert_eq!(rules.map(super::is_for_a_special_address), [true, true, true, true, false, false]);
    }
}
