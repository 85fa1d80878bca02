//! Keeps a running server's masks in place. A mount covers a file and not its name, so it is gone as soon as an editor or
//! git replaces that file. The server is then stopped, the mount is made again, and the server goes on.

mod breach;
mod granted_folders;
mod history;
mod mounts;
mod notices;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bulkhead_profiles::{Sandbox, Survey, Surveyor};
use bulkhead_shim::Container;
use bulkhead_shim::mount_helper::{Cover, Hold, MountHelper};

pub use self::breach::Breach;
use self::breach::Checks;
use self::granted_folders::GrantedFolders;
use self::history::{History, Need};
use self::mounts::{Covers, Mounts};
use self::notices::{LASTING, Notices};
use self::watch::{Interest, Watcher};
use crate::audit::{Event, Reporter};
use crate::orders::{Helper, Order};

/// Each survey can find further folders to watch, in which the next may find something.
const MAX_SURVEYS: usize = 10;

pub struct Masks<'a> {
    sandbox: &'a Sandbox,
    surveyor: Surveyor<'a>,
    survey: Survey,
    watcher: Watcher,
    history: History,
    granted_folders: GrantedFolders,
    /// Every path that has had a mask in this run.
    masked: BTreeSet<PathBuf>,
    /// Secrets that the server was still writing when they appeared.
    written_by_server: BTreeSet<PathBuf>,
    mounts: Option<Mounts<'a>>,
    is_stopped: bool,
    /// A look fails if the server ends in the middle of it. [`Self::finish`] then has to make up for it.
    has_failed_look: bool,
    checks: Checks,
    notices: Notices,
}

impl<'a> Masks<'a> {
    /// Must come before the sandbox's mounts are made, so that no replacement falls between the two.
    /// `None` if the server sees nothing that is protected.
    pub fn watch(sandbox: &'a Sandbox, is_install_step: bool) -> Result<Option<Self>> {
        let mut history = History::default();
        // A step reads its files once, at its start.
        if !is_install_step {
            history
                .follow_lone_grants(sandbox.guards.lone_grants().filter(|it| !sandbox.forwarded_sockets.contains(it)));
        }
        let mut survey = Survey::default();
        (survey.covers, survey.watch) = (sandbox.guards.covers(), sandbox.watch.clone());
        history.guarded.extend(survey.watch.guarded.iter().chain(survey.covers.keys()).cloned());
        let wanted = folders_to_watch(&survey, &history);
        if wanted.is_empty() {
            return Ok(None);
        }
        let mut watcher = Watcher::new()?;
        watcher.watch(&wanted)?;
        Ok(Some(Self {
            sandbox,
            surveyor: sandbox.guards.surveyor(),
            survey,
            watcher,
            history,
            granted_folders: GrantedFolders::open(sandbox.guards.folders())?,
            masked: BTreeSet::new(),
            written_by_server: BTreeSet::new(),
            mounts: None,
            is_stopped: false,
            has_failed_look: false,
            checks: Checks::default(),
            notices: Notices::new(sandbox.advice.clone()),
        }))
    }

    /// The process must have no other thread.
    pub fn start_helper(&mut self) -> Result<()> {
        self.mounts = Some(Mounts::new(MountHelper::start()?, &self.sandbox.guards));
        Ok(())
    }

    /// Adds the stand-ins, before the server starts. What the user has to be told goes to `warnings`.
    pub fn complete(&mut self, container: &mut Container, helper: &Helper, warnings: &mut Vec<String>) -> Result<()> {
        let helper = helper.clone();
        self.surveyor.worktree_check = Box::new(move |dot_git, git_dir| {
            helper.ask(&Order::CheckWorktree { dot_git: dot_git.into(), git_dir: git_dir.into() }).unwrap_or(true)
        });
        self.survey = self.surveyor.first();
        let planned = self.survey.covers.clone();
        self.mounts()?.helper.join(container)?;
        self.mounts()?.update(&planned)?;
        // What has changed in a folder before it was watched shows only in another survey.
        if self.watcher.watch(&folders_to_watch(&self.survey, &self.history))? {
            self.survey_again()?;
        }
        let (covers, stand_ins) = (self.survey.covers.clone(), self.survey.stand_ins.clone());
        self.mounts()?.add(&covers)?;
        self.mounts()?.add(&stand_ins)?;
        self.history.guarded.extend(covers.into_keys());
        warnings.extend(self.notices.all_new(&mut self.survey));
        Ok(())
    }

    /// How soon [`Self::handle_changes`] has work to do, if nothing more changes.
    pub fn next_work(&self) -> Option<Duration> {
        if self.history.need != Need::Nothing {
            return Some(Duration::ZERO);
        }
        let new_secrets = self.history.appeared.values().map(|new| LASTING.saturating_sub(new.since.elapsed()));
        new_secrets.chain(self.notices.next_due()).min()
    }

    /// For when [`Self::as_fd`] is readable. After a breach the server is left stopped.
    pub fn handle_changes(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        self.read_changes()?;
        let (need, had_missed_changes) = (std::mem::take(&mut self.history.need), self.history.has_missed_changes);
        let outcome = self.look(need, reporter);
        if outcome.is_err() {
            self.has_failed_look = true;
            self.history.has_missed_changes |= had_missed_changes;
        }
        outcome
    }

    fn look(&mut self, need: Need, reporter: &Reporter) -> Result<Option<Breach>> {
        if need == Need::StopAndLook {
            self.stop()?;
            // The survey comes after all that has been read so far.
            self.history.need = Need::Nothing;
        }
        if need == Need::StopAndLook || need == Need::Look && self.granted_folders.moved().is_none() {
            if let Some(breach) = self.restore_masks(reporter)? {
                return Ok(Some(breach));
            }
            self.read_changes()?;
        }
        // It stays stopped for as long as protected files keep being replaced.
        if self.history.need != Need::StopAndLook {
            self.resume()?;
            self.report(LASTING, reporter);
        }
        Ok(None)
    }

    /// For when the server has ended. What it did just before is still to be read.
    pub fn finish(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        self.read_changes()?;
        if (self.history.need != Need::Nothing || self.has_failed_look) && self.granted_folders.moved().is_none() {
            // Only for what it has to say of git's index.
            let last = self
                .surveyor
                .again(&self.masked, &self.written_by_server, &self.granted_folders.removed())
                .unwrap_or_default();
            self.survey.index_notices.extend(last.index_notices);
        }
        self.report(Duration::ZERO, reporter);
        for notice in self.notices.all_new(&mut self.survey) {
            reporter.say(&notice);
        }
        // The mounts have gone with the server, so nothing shows any more which files were replaced.
        if self.history.has_missed_changes && self.surveyor.can_write_any() {
            let path = self.granted_folders.first().unwrap_or(Path::new("a granted folder")).to_owned();
            return Ok(Some(Breach {
                path,
                cause: "or another granted folder had more changes than could be followed",
            }));
        }
        Ok(self.tampering())
    }

    fn mounts(&mut self) -> Result<&mut Mounts<'a>> {
        self.mounts.as_mut().context("the helper has not been started")
    }

    fn read_changes(&mut self) -> Result<()> {
        self.history.add(self.watcher.changes()?, !self.is_stopped, &self.survey, &self.surveyor);
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        if !self.is_stopped {
            self.mounts()?.helper.stop()?;
            self.read_changes()?;
            self.is_stopped = true;
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        if self.is_stopped {
            self.history.settle();
            self.is_stopped = false;
            self.mounts()?.helper.resume()?;
        }
        Ok(())
    }

    fn survey_again(&mut self) -> Result<()> {
        self.mounts()?.update(&Covers::new())?;
        let mut masked = self.mounts()?.masked();
        self.masked.append(&mut masked);
        for _ in 0..MAX_SURVEYS {
            let mut survey =
                self.surveyor.again(&self.masked, &self.written_by_server, &self.granted_folders.removed())?;
            survey.index_notices.append(&mut self.survey.index_notices);
            self.survey = survey;
            if !self.watcher.watch(&folders_to_watch(&self.survey, &self.history))? {
                break;
            }
        }
        Ok(())
    }

    fn restore_masks(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        if let Some(folder) = self.granted_folders.moved() {
            return Ok(Some(Breach {
                path: folder.to_owned(),
                cause: "was moved, so its files cannot be protected again",
            }));
        }
        if let Some(breach) = self.tampering() {
            return Ok(Some(breach));
        }
        let has_missed_changes = std::mem::take(&mut self.history.has_missed_changes);
        self.survey_again()?;
        let (covers, stand_ins) = (self.survey.covers.clone(), self.survey.stand_ins.clone());
        let mut missing = self.mounts()?.missing(&covers);
        if has_missed_changes {
            self.history.add_missed_files(&missing, &self.survey, &self.surveyor);
        }
        let mounts = self.mounts()?;
        let outdated = mounts.outdated(&stand_ins, &missing);
        if missing.is_empty() && outdated.is_empty() && mounts.missing(&stand_ins).is_empty() {
            return if self.checks.are_done() { Ok(None) } else { self.check_holds(Covers::new()) };
        }
        self.stop()?;
        if (has_missed_changes || self.history.has_missed_changes)
            && let Some(breach) = self.tampering_among_missed_changes(&missing)
        {
            return Ok(Some(breach));
        }
        self.leave_out_written_by_server(&mut missing)?;
        let mounts = self.mounts()?;
        mounts.remove_stand_ins(outdated)?;
        mounts.add(&missing)?;
        let masked = mounts.masked();
        mounts.add(&stand_ins.into_iter().filter(|(path, _)| masked.contains(path)).collect())?;

        let (lost, new): (Covers, Covers) =
            missing.into_iter().partition(|(path, _)| self.history.guarded.contains(path));
        self.history.guarded.extend(new.into_keys());
        let breach = self.check(&lost)?;
        if breach.is_none() {
            for path in lost.keys() {
                reporter.record(Event::MaskRestored { path: &path.to_string_lossy() });
            }
        }
        Ok(breach)
    }

    /// A new secret that the server has open is one that it is writing itself.
    fn leave_out_written_by_server(&mut self, missing: &mut Covers) -> Result<()> {
        let is_new = |path: &&PathBuf| !self.history.guarded.contains(*path) && !self.surveyor.is_forbidden(path);
        let new: Vec<PathBuf> =
            missing.iter().filter(|it| *it.1 == Cover::Mask).map(|it| it.0).filter(is_new).cloned().collect();
        for (path, _) in self.mounts()?.holds(new.iter())?.into_iter().filter(|(_, hold)| *hold == Hold::Writing) {
            missing.remove(path);
            self.survey.covers.remove(path);
            self.written_by_server.insert(path.clone());
        }
        Ok(())
    }

    fn report(&mut self, lasted: Duration, reporter: &Reporter) {
        self.notices.report(&mut self.history, &mut self.survey, lasted, reporter);
    }
}

fn folders_to_watch(survey: &Survey, history: &History) -> BTreeMap<PathBuf, Interest> {
    let mut folders = BTreeMap::new();
    for folder in history.lone_grants().filter_map(|path| path.parent()) {
        folders.insert(folder.to_owned(), Interest::NewNames);
    }
    let paths = survey.watch.guarded.iter().chain(&survey.watch.reported).chain(&history.guarded);
    for folder in paths.filter_map(|path| path.parent()).chain(survey.input_folders.iter().map(PathBuf::as_path)) {
        folders.insert(folder.to_owned(), Interest::Everything);
    }
    folders
}

impl AsFd for Masks<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}
