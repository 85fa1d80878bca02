//! What the user is told about the masks, without saying the same twice.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use bulkhead_profiles::Survey;
use bulkhead_profiles::advice::{Advice, word};
use bulkhead_shim::mount_helper::Cover;

use super::history::History;
use crate::audit::{Event, Reporter};

const MAX_NOTICES: usize = 100;
/// In the middle of the user's checkout, files differ from git's index for a moment. That is not worth a word.
pub const LASTING: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Notices {
    advice: Advice,
    told: BTreeSet<String>,
    /// These have limits of their own, so that a server cannot crowd them out with the others.
    told_of_changes: BTreeSet<String>,
    index_notices: usize,
    /// With the time at which each is to be told, if it still holds.
    waiting: BTreeMap<String, Instant>,
}

impl Notices {
    pub fn new(advice: Advice) -> Self {
        Self { advice, ..Self::default() }
    }

    /// Tells what `history` has that is not yet told. A new file that has been masked is told only when it has `lasted`.
    pub fn report(&mut self, history: &mut History, survey: &mut Survey, lasted: Duration, reporter: &Reporter) {
        for (path, new) in std::mem::take(&mut history.appeared) {
            let cover = survey.covers.get(&path);
            if cover == Some(&Cover::Mask) && new.since.elapsed() < lasted {
                history.appeared.insert(path, new);
            } else if cover.is_some() || path.exists() || !history.guarded.contains(&path) {
                self.appeared(&path, new.was_there_before, cover, reporter);
            }
        }
        for path in std::mem::take(&mut history.stale) {
            replaced(&path, reporter);
        }
        for path in std::mem::take(&mut history.unchanged_configs) {
            self.unchanged_config(&path, reporter);
        }
        for notice in self.lasting(survey) {
            reporter.say(&notice);
        }
    }

    fn is_new(&mut self, notice: &str) -> bool {
        self.told.len() < MAX_NOTICES && self.told.insert(notice.to_owned())
    }

    pub fn all_new(&mut self, survey: &mut Survey) -> Vec<String> {
        let mut notices = self.about_the_index(survey);
        for notice in &survey.notices {
            if self.is_new(notice) {
                notices.push(notice.clone());
            }
        }
        notices
    }

    /// Each is a change of its own, even if it reads like an earlier one.
    fn about_the_index(&mut self, survey: &mut Survey) -> Vec<String> {
        let notices: Vec<String> = survey.index_notices.drain(..).take(MAX_NOTICES - self.index_notices).collect();
        self.index_notices += notices.len();
        notices
    }

    /// What has happened to git's index, and what has held for a while.
    fn lasting(&mut self, survey: &mut Survey) -> Vec<String> {
        let (now, mut waiting) = (Instant::now(), std::mem::take(&mut self.waiting));
        let mut due = self.about_the_index(survey);
        let untold: Vec<&String> = survey.notices.iter().filter(|notice| !self.told.contains(*notice)).collect();
        for notice in untold {
            let time = waiting.remove(notice).unwrap_or(now + LASTING);
            if time <= now {
                if self.is_new(notice) {
                    due.push(notice.clone());
                }
            } else if self.told.len() < MAX_NOTICES {
                self.waiting.insert(notice.clone(), time);
            }
        }
        due
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.waiting.values().min().map(|time| time.saturating_duration_since(Instant::now()))
    }

    fn unchanged_config(&mut self, path: &Path, reporter: &Reporter) {
        let git = format!("git --git-dir {}", word(path.parent().unwrap_or(path)));
        let message = format!(
            "git could not change {}, which is read-only for the server because it can name programs to run\n  \
             so a remote that it has added is missing, and a branch that it has pushed, checked out or renamed may have no upstream\n  \
             to give the current branch the one on origin, run: {git} branch --set-upstream-to \"origin/$({git} branch --show-current)\"",
            path.display()
        );
        if self.told_of_changes.insert(message.clone()) {
            reporter.say(&message);
        }
    }

    /// The log has each time that a protected name gets a new file, and stderr the first.
    fn appeared(&mut self, path: &Path, was_there_before: bool, cover: Option<&Cover>, reporter: &Reporter) {
        let state = match cover {
            Some(Cover::Mask) => "is masked from now on",
            Some(_) => "is protected from now on",
            None => "is not protected until the server starts again",
        };
        let (event, doubt) = if was_there_before {
            ("was removed and made again, as by a checkout", "if that was not you")
        } else {
            ("has appeared", "if you did not make it")
        };
        let mut message =
            format!("{} {event}, and {state}\n  {doubt}, read it before you use that folder", path.display());
        if cover == Some(&Cover::Mask) && !was_there_before {
            message += &format!("\n  if it is the server's own, {}", self.advice.grant("write", path));
        }
        if self.told_of_changes.insert(message.clone()) {
            reporter.say(&message);
        }
        reporter.record(Event::ProtectedNameAppeared { path: &path.to_string_lossy() });
    }
}

/// For a grant that gives more than the folder around it.
fn replaced(path: &Path, reporter: &Reporter) {
    let shown = path.display();
    reporter.say(&format!("{shown} was replaced, and the server's grant is still for the old one\n  start it again"));
    reporter.record(Event::GrantReplaced { path: &path.to_string_lossy() });
}
