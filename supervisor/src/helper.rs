//! The supervisor's helper: a copy from before any secret is read, which is not confined. It parses no message of a server's.
//! An order can name only a secret or a socket of the plan's. `CheckWorktree` takes any path, and gets only a yes or a no.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, Plan, Sandbox, names_git_dir};
use bulkhead_shim::helper::Channel;
use bulkhead_shim::record::Record;
use serde_json::{Value, json};

use crate::audit::{Log, Writer};
use crate::client::Afterwards;
use crate::gate::connect_to_service;
use crate::orders::{Helper, Order};
use crate::reload::Replanner;
use crate::{OWN_FAILURE, homes, running, secrets};

/// All that the helper acts on. It uses no descriptor of these.
pub struct Duties<'a> {
    pub plan: &'a Plan,
    pub sandbox: &'a Sandbox,
    pub dirs: &'a Dirs,
    pub audit: &'a Log,
    pub record: &'a Record,
    pub rotating_files: BTreeMap<&'a str, &'a Path>,
    pub replanner: Option<&'a Replanner>,
    pub afterwards: Option<Afterwards<'a>>,
}

/// The process must have no other thread.
pub fn start(duties: &Duties) -> Result<Helper> {
    let serve = |channel| if duties.serve(&channel).is_ok() { 0 } else { OWN_FAILURE };
    let (process, channel) = bulkhead_shim::helper::start_bare(serve)?;
    Ok(Helper::new(process, channel))
}

impl Duties<'_> {
    /// Returns when the supervisor has gone, and its events have been written.
    fn serve(&self, channel: &Channel) -> Result<()> {
        // It may wait for the audit log, which no order must. Without a thread it is left to a later command.
        let dirs = self.dirs.clone();
        let mut sweeping = std::thread::Builder::new().spawn(move || running::sweep(&dirs)).ok();
        if let Some(package) = &self.plan.package {
            package.shelf.note_use();
        }
        let mut writer = Writer::new(self.audit);
        let outcome = channel.obey_all(|order, descriptors| {
            if matches!(order, Order::Finish(_))
                && let Some(thread) = sweeping.take()
            {
                let _ = thread.join();
            }
            self.obey(order, &mut writer, descriptors)
        });
        outcome.and(writer.flush())
    }

    fn obey(&self, order: Order, writer: &mut Writer, descriptors: &mut Vec<OwnedFd>) -> Result<Value> {
        Ok(match order {
            Order::Record(event) => json!(writer.add(event)?),
            Order::Replan(for_session) => {
                json!(self.replanner.context("its hosts cannot change")?.rules(self.plan, &for_session)?)
            }
            Order::ReadSecret(name) => {
                json!(self.rotating_files.get(name.as_str()).map(|file| secrets::read_again(file)).unwrap_or_default())
            }
            Order::Connect(path) => {
                ensure!(self.sandbox.forwarded_sockets.contains(&path), "{} is not granted", path.display());
                descriptors.push(connect_to_service(&path).with_context(|| path.display().to_string())?);
                Value::Null
            }
            Order::CheckWorktree { dot_git, git_dir } => json!(names_git_dir(dot_git.as_ref(), git_dir.as_ref())),
            Order::NoteOutgrownHome => json!(homes::note_outgrown(self.sandbox, self.dirs)?),
            Order::Finish(last_event) => {
                let written = writer.finish(last_event);
                self.record.remove_if_unused();
                json!(written?)
            }
            Order::DoAfterwards { has_served } => json!(self.afterwards.context("nothing is left to do")?(has_served)?),
        })
    }
}
