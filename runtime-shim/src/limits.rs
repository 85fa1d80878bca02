//! The limits that belong to a process, and not to its cgroup.

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{PosixRlimit, PosixRlimitType, Process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub struct Limits {
    rlimits: Vec<PosixRlimit>,
    oom_score_adjustment: Option<i32>,
}

impl Limits {
    pub fn of(process: &Process) -> Result<Self> {
        let rlimits = process.rlimits().clone().unwrap_or_default();
        for (index, limit) in rlimits.iter().enumerate() {
            let kind = limit.typ();
            ensure!(rlimits[..index].iter().all(|it| it.typ() != kind), "{kind} is given twice\n  remove one");
            ensure!(limit.soft() <= limit.hard(), "the soft {kind} is above the hard one\n  lower it");
        }
        Ok(Self { rlimits, oom_score_adjustment: process.oom_score_adj() })
    }

    pub fn is_empty(&self) -> bool {
        self.rlimits.is_empty() && self.oom_score_adjustment.is_none()
    }

    /// The part that takes capabilities which no user namespace has.
    pub fn make_room(&self) -> Result<()> {
        if let Some(adjustment) = self.oom_score_adjustment {
            std::fs::write("/proc/self/oom_score_adj", adjustment.to_string()).context("cannot set `oomScoreAdj`")?;
        }
        for limit in &self.rlimits {
            let now = getrlimit(resource(limit.typ()));
            if now.maximum.is_some_and(|maximum| maximum < limit.hard()) {
                set(limit.typ(), Rlimit { maximum: Some(limit.hard()), ..now })?;
            }
        }
        Ok(())
    }

    /// Comes late, since a low limit could stop the set-up itself.
    pub fn apply(&self) -> Result<()> {
        for limit in &self.rlimits {
            set(limit.typ(), Rlimit { current: Some(limit.soft()), maximum: Some(limit.hard()) })?;
        }
        Ok(())
    }
}

fn set(kind: PosixRlimitType, limit: Rlimit) -> Result<()> {
    setrlimit(resource(kind), limit).with_context(|| format!("cannot set {kind}, which may be above the runtime's own"))
}

fn resource(kind: PosixRlimitType) -> Resource {
    match kind {
        PosixRlimitType::RlimitAs => Resource::As,
        PosixRlimitType::RlimitCore => Resource::Core,
        PosixRlimitType::RlimitCpu => Resource::Cpu,
        PosixRlimitType::RlimitData => Resource::Data,
        PosixRlimitType::RlimitFsize => Resource::Fsize,
        PosixRlimitType::RlimitLocks => Resource::Locks,
        PosixRlimitType::RlimitMemlock => Resource::Memlock,
        PosixRlimitType::RlimitMsgqueue => Resource::Msgqueue,
        PosixRlimitType::RlimitNice => Resource::Nice,
        PosixRlimitType::RlimitNofile => Resource::Nofile,
        PosixRlimitType::RlimitNproc => Resource::Nproc,
        PosixRlimitType::RlimitRss => Resource::Rss,
        PosixRlimitType::RlimitRtprio => Resource::Rtprio,
        PosixRlimitType::RlimitRttime => Resource::Rttime,
        PosixRlimitType::RlimitSigpending => Resource::Sigpending,
        PosixRlimitType::RlimitStack => Resource::Stack,
    }
}
