//! Keeps a running server's masks in place. A mount covers a file and not its name, so it is gone as soon as an editor or
//! git replaces that file. The server is then stopped, the mount is made again, and the server goes on.

mod history;
mod mounts;
mod watch;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bulkhead_profiles::{Sandbox, Survey, Surveyor};
use bulkhead_shim::Container;
use bulkhead_shim::mount_helper::{Cover, Hold, MountHelper};
use rustix::fs::{Mode, OFlags};

use self::history::{History, Need};
use self::mounts::{Covers, Mounts};
use self::watch::Watcher;
use crate::audit::{Event, Reporter};

/// Each survey can find further folders to watch, in which the next may find something.
const MAX_SURVEYS: usize = 10;
/// A program such as git reads its config and closes it. It gets this many moments of this length to do so.
const GRACE: (usize, Duration) = (20, Duration::from_millis(5));
const MAX_NOTICES: usize = 100;

/// Why the server has to end.
pub struct Breach {
    pub path: PathBuf,
    pub cause: &'static str,
}

pub struct Masks<'a> {
    sandbox: &'a Sandbox,
    surveyor: Surveyor<'a>,
    survey: Survey,
    watcher: Watcher,
    history: History,
    /// The folders that the plan searched, as they were at the start.
    tops: Vec<(&'a Path, OwnedFd)>,
    /// Secrets that the server was still writing when they appeared.
    its_own: BTreeSet<PathBuf>,
    mounts: Option<Mounts<'a>>,
    is_stopped: bool,
    told: BTreeSet<String>,
}

impl<'a> Masks<'a> {
    /// Must come before the sandbox's mounts are made, so that no replacement falls between the two.
    /// `None` if the server sees nothing that is protected.
    pub fn watch(sandbox: &'a Sandbox, is_install_step: bool) -> Result<Option<Self>> {
        let mut history = History::default();
        // A step reads its files once, at its start.
        if !is_install_step {
            history.lone_files.extend(sandbox.guards.lone_files().cloned());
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
        let hold = |top: &'a PathBuf| {
            Ok((top.as_path(), rustix::fs::open(top, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
        };
        let tops = sandbox.guards.tops().map(hold).collect::<Result<_>>()?;
        let (surveyor, its_own, told) = (sandbox.guards.surveyor(), BTreeSet::new(), BTreeSet::new());
        Ok(Some(Self {
            sandbox,
            surveyor,
            survey,
            watcher,
            history,
            tops,
            its_own,
            mounts: None,
            is_stopped: false,
            told,
        }))
    }

    /// The process must have no other thread.
    pub fn start_helper(&mut self) -> Result<()> {
        self.mounts = Some(Mounts::new(MountHelper::start()?, &self.sandbox.guards));
        Ok(())
    }

    /// Adds the stand-ins, before the server starts. Returns what the user has to be told.
    pub fn complete(&mut self, container: &mut Container) -> Result<Vec<String>> {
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
        Ok(self.new_notices())
    }

    /// Whether changes have been read that [`Self::attend`] has yet to act on.
    pub fn has_work(&self) -> bool {
        self.history.need != Need::Nothing
    }

    /// For when [`Self::as_fd`] is readable. After a breach the server is left stopped.
    pub fn attend(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        self.read_changes()?;
        let need = std::mem::take(&mut self.history.need);
        if need == Need::StopAndLook {
            self.stop()?;
            // The survey comes after all that has been read so far.
            self.history.need = Need::Nothing;
        }
        if need == Need::StopAndLook || need == Need::Look && self.moved_top().is_none() {
            if let Some(breach) = self.put_back(reporter)? {
                return Ok(Some(breach));
            }
            self.read_changes()?;
        }
        // It stays stopped for as long as protected files keep being replaced.
        if self.history.need != Need::StopAndLook {
            self.resume()?;
            self.report(reporter);
        }
        Ok(None)
    }

    /// For when the server has ended. What it did just before is still to be read.
    pub fn finish(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        self.read_changes()?;
        if self.history.need != Need::Nothing && self.moved_top().is_none() {
            let masked = self.survey.covers.iter().filter(|(_, cover)| **cover == Cover::Mask);
            let masked = masked.map(|(path, _)| path.clone()).collect();
            // Only for what it has to say of git's index.
            let last = self.surveyor.again(&masked, &self.its_own).unwrap_or_default();
            self.survey.notices = last.index_notices;
        }
        self.report(reporter);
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

    /// The sandbox still has a folder that has been renamed, but it cannot be searched by its old path.
    fn moved_top(&self) -> Option<&'a Path> {
        let has_moved = |(path, held): &&(&Path, OwnedFd)| {
            let Ok(own) = rustix::fs::fstat(held) else { return true };
            own.st_nlink > 0 && !path.metadata().is_ok_and(|now| (now.dev(), now.ino()) == (own.st_dev, own.st_ino))
        };
        self.tops.iter().find(has_moved).map(|(path, _)| *path)
    }

    fn tampering(&mut self) -> Option<Breach> {
        let path = self.history.tampered.take()?;
        let cause = match self.surveyor.is_forbidden(&path) {
            true => "has appeared, which no server may make",
            false => "was replaced, and written to before it was protected again",
        };
        Some(Breach { path, cause })
    }

    fn survey_again(&mut self) -> Result<()> {
        self.mounts()?.update(&Covers::new())?;
        let masked = self.mounts()?.masked();
        for _ in 0..MAX_SURVEYS {
            let mut earlier = std::mem::take(&mut self.survey.index_notices);
            self.survey = self.surveyor.again(&masked, &self.its_own)?;
            self.survey.index_notices.append(&mut earlier);
            if !self.watcher.watch(&folders_to_watch(&self.survey, &self.history))? {
                break;
            }
        }
        Ok(())
    }

    fn put_back(&mut self, reporter: &Reporter) -> Result<Option<Breach>> {
        if let Some(top) = self.moved_top() {
            return Ok(Some(Breach {
                path: top.to_owned(),
                cause: "was moved, so its files cannot be protected again",
            }));
        }
        if let Some(breach) = self.tampering() {
            return Ok(Some(breach));
        }
        self.survey_again()?;
        let (covers, stand_ins) = (self.survey.covers.clone(), self.survey.stand_ins.clone());
        let mounts = self.mounts()?;
        let mut missing = mounts.missing(&covers);
        let outdated = mounts.outdated(&stand_ins, &missing);
        if missing.is_empty() && outdated.is_empty() && mounts.missing(&stand_ins).is_empty() {
            return Ok(None);
        }
        self.stop()?;
        self.leave_out_its_own(&mut missing)?;
        let mounts = self.mounts()?;
        mounts.remove_stand_ins(outdated)?;
        mounts.add(&missing)?;
        let masked = mounts.masked();
        mounts.add(&stand_ins.into_iter().filter(|(path, _)| masked.contains(path)).collect())?;

        let (lost, new): (Covers, Covers) =
            missing.into_iter().partition(|(path, _)| self.history.guarded.contains(path));
        self.history.guarded.extend(new.into_keys());
        let breach = self.check(&lost)?;
        for path in lost.keys().filter(|_| breach.is_none()) {
            reporter.record(Event::MaskRestored { path: &path.to_string_lossy() });
        }
        Ok(breach)
    }

    /// A new secret that the server has open is one that it is writing itself.
    fn leave_out_its_own(&mut self, missing: &mut Covers) -> Result<()> {
        let is_new = |path: &&PathBuf| !self.history.guarded.contains(*path) && !self.surveyor.is_forbidden(path);
        let new: Vec<PathBuf> =
            missing.iter().filter(|it| *it.1 == Cover::Mask).map(|it| it.0).filter(is_new).cloned().collect();
        for (path, _) in self.mounts()?.holds(new.iter())?.into_iter().filter(|(_, hold)| *hold == Hold::Writing) {
            missing.remove(path);
            self.survey.covers.remove(path);
            self.its_own.insert(path.clone());
        }
        Ok(())
    }

    /// Whether the server has got at one of these files while it had no cover.
    fn check(&mut self, lost: &Covers) -> Result<Option<Breach>> {
        let breach = |path: &PathBuf, cause| Ok(Some(Breach { path: path.clone(), cause }));
        if let Some(path) = lost.keys().find(|path| self.history.has_missed_changes && self.surveyor.could_write(path))
        {
            return breach(path, "was replaced, among more changes than could be followed");
        }
        let still_missing = self.mounts()?.missing(lost);
        self.read_changes()?;
        if let Some(path) = still_missing.keys().find(|_| self.history.need == Need::Nothing) {
            return breach(path, "was replaced, and cannot be protected again");
        }
        for moment in 0..=GRACE.0 {
            if let Some(tampering) = self.tampering() {
                return Ok(Some(tampering));
            }
            // The next round covers what has been replaced once more, and checks it then.
            if self.history.need == Need::StopAndLook && moment > 0 {
                break;
            }
            let holds = self.mounts()?.holds(lost.keys())?;
            let is_harmful = |(path, hold): &&(&PathBuf, Hold)| *hold == Hold::Writing || lost[*path] == Cover::Mask;
            if let Some((path, _)) = holds.iter().find(|hold| is_harmful(hold) || moment == GRACE.0) {
                return breach(path, "was replaced, and the server had it open before it was protected again");
            }
            if holds.is_empty() {
                break;
            }
            self.mounts()?.helper.resume()?;
            self.is_stopped = false;
            std::thread::sleep(GRACE.1);
            self.stop()?;
        }
        Ok(None)
    }

    fn new_notices(&mut self) -> Vec<String> {
        let mut notices = std::mem::take(&mut self.survey.index_notices);
        notices.append(&mut self.survey.notices);
        notices.retain(|notice| self.told.len() < MAX_NOTICES && self.told.insert(notice.clone()));
        notices
    }

    fn report(&mut self, reporter: &Reporter) {
        for path in std::mem::take(&mut self.history.appeared) {
            let state = match self.survey.covers.get(&path) {
                Some(Cover::Mask) => "is masked from now on",
                Some(_) => "is protected from now on",
                None if !path.exists() && self.history.guarded.contains(&path) => continue,
                None => "is not protected until the server starts again",
            };
            let (shown, path) = (path.display(), &path.to_string_lossy());
            reporter.say(&format!(
                "{shown} has appeared, and {state}\n  if you did not make it, read it before you use that folder"
            ));
            reporter.record(Event::ProtectedNameAppeared { path });
        }
        for path in std::mem::take(&mut self.history.stale) {
            reporter.say(&format!(
                "{} was replaced, and the server still has the old file, which nobody else sees\n  start it again",
                path.display()
            ));
            reporter.record(Event::GrantReplaced { path: &path.to_string_lossy() });
        }
        for notice in self.new_notices() {
            reporter.say(&notice);
        }
    }
}

fn folders_to_watch(survey: &Survey, history: &History) -> BTreeSet<PathBuf> {
    let paths =
        survey.watch.guarded.iter().chain(&survey.watch.reported).chain(&history.guarded).chain(&history.lone_files);
    paths.filter_map(|path| path.parent()).map(Path::to_owned).chain(survey.input_folders.clone()).collect()
}

impl AsFd for Masks<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}
