//! Which users and groups of the host a new user namespace has.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::{Linux, LinuxIdMapping, User};
use rustix::process::{getegid, geteuid};

use crate::diagnosis::{Step, explain};
use crate::namespaces::Namespaces;

pub struct IdMaps {
    uids: Vec<LinuxIdMapping>,
    gids: Vec<LinuxIdMapping>,
    /// As the launcher's namespace has them.
    caller: (u32, u32),
}

impl IdMaps {
    pub fn of(linux: &Linux, namespaces: &Namespaces, user: &User) -> Result<Option<Self>> {
        let [uids, gids] = [linux.uid_mappings(), linux.gid_mappings()].map(|map| map.clone().unwrap_or_default());
        if !namespaces.new.contains(CloneFlags::CLONE_NEWUSER) {
            ensure!(
                uids.is_empty() && gids.is_empty() || namespaces.has(CloneFlags::CLONE_NEWUSER),
                "id mappings need a user namespace\n  add one to `linux.namespaces`"
            );
            return Ok(None);
        }
        for (kind, map, id) in [("uid", &uids, user.uid()), ("gid", &gids, user.gid())] {
            let holds =
                |range: &LinuxIdMapping| id.checked_sub(range.container_id()).is_some_and(|it| it < range.size());
            ensure!(
                map.iter().any(holds),
                "the process's {kind} {id} is not mapped\n  add it to `linux.{kind}Mappings`"
            );
        }
        Ok(Some(Self { uids, gids, caller: (geteuid().as_raw(), getegid().as_raw()) }))
    }

    /// The one mapping that takes no privilege, and that the child can write itself.
    pub fn are_the_callers_own(&self) -> bool {
        let is_only = |map: &[LinuxIdMapping], id| matches!(map, [only] if (only.host_id(), only.size()) == (id, 1));
        is_only(&self.uids, self.caller.0) && is_only(&self.gids, self.caller.1)
    }

    /// Must come while the caller's `/proc` is still there, and while the process is dumpable.
    pub fn write_own(&self) -> Result<()> {
        let mapping = Step::Privileged("map the caller's ids");
        std::fs::write("/proc/self/setgroups", "deny").map_err(|error| explain(mapping, error))?;
        std::fs::write("/proc/self/gid_map", text(&self.gids)).map_err(|error| explain(mapping, error))?;
        let mapping = if self.caller.0 == 0 { Step::MapRoot } else { mapping };
        std::fs::write("/proc/self/uid_map", text(&self.uids)).map_err(|error| explain(mapping, error))
    }

    pub fn write_for(&self, pid: i32) -> Result<()> {
        for (kind, map) in [("uid", text(&self.uids)), ("gid", text(&self.gids))] {
            if self.caller.0 == 0 {
                std::fs::write(format!("/proc/{pid}/{kind}_map"), map)
                    .with_context(|| format!("the kernel refuses `linux.{kind}Mappings`"))?;
                continue;
            }
            let helper = format!("new{kind}map");
            let output = Command::new(&helper).arg(pid.to_string()).args(map.split_whitespace()).output();
            let output = output.with_context(|| format!("ids other than the caller's own need {helper}"))?;
            ensure!(
                output.status.success(),
                "{}\n  list the range in /etc/sub{kind}",
                String::from_utf8_lossy(&output.stderr).trim_end()
            );
        }
        Ok(())
    }
}

pub fn text(map: &[LinuxIdMapping]) -> String {
    map.iter().map(|range| format!("{} {} {}\n", range.container_id(), range.host_id(), range.size())).collect()
}
