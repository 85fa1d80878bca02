//! Gives a running server the hosts that have been allowed or revoked since its start.
//!
//! The whole plan is made again, so a live grant passes the same decision as one in the policy.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bulkhead_egress::Rules;
use bulkhead_policy::{Permission, Source};
use bulkhead_profiles::{Dirs, Plan, Sandbox};

/// Makes the plan of the same command, with these permissions for the session.
type Replan = Box<dyn Fn(&[Permission]) -> Result<Plan>>;

pub struct Replanner {
    replan: Replan,
    approvals: PathBuf,
    /// The inode and the time of the approvals that were last read.
    read: Option<(u64, i64, i64)>,
}

impl Replanner {
    /// Must come before the first plan is made. `replan` must hold no secret, since init is a copy of this process.
    pub fn new(dirs: &Dirs, replan: Replan) -> Self {
        let mut replanner = Self { replan, approvals: dirs.approvals(), read: None };
        replanner.approvals_have_changed();
        replanner
    }

    /// Since the last call.
    pub(crate) fn approvals_have_changed(&mut self) -> bool {
        let now = self.approvals.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        std::mem::replace(&mut self.read, now) != now
    }

    /// The rules that hold now for the server that `first` has started, and whether more than those has changed.
    pub(crate) fn rules(&self, first: &Plan, for_session: &[Permission]) -> Result<(Rules, bool)> {
        let plan = (self.replan)(for_session)?;
        let (old, new) = first.sandbox().zip(plan.sandbox()).context("it would have no sandbox now")?;
        ensure!(plan.identity.digest == first.identity.digest, "its command means other code now");
        // A host that has come to have a secret must not be reached without that secret's `only`.
        ensure!(secrets_of(old)? == secrets_of(new)?, "its secrets have changed");
        Ok((new.network.rules.clone(), old.decision.fixed_at_launch() != new.decision.fixed_at_launch()))
    }
}

fn secrets_of(sandbox: &Sandbox) -> Result<String> {
    Ok(serde_json::to_string(&sandbox.borrowing.as_ref().map(|secrets| &secrets.terms))?)
}

/// For when there is no new plan, and any approval may have been revoked.
pub(crate) fn without_approvals(sandbox: &Sandbox) -> Rules {
    let mut network = sandbox.decision.network.clone();
    network.allow.retain(|rule| rule.source != Source::Approval);
    network.rules()
}
