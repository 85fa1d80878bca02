//! What the changes in a grant mean: whether a file may be unprotected, and what the user has to be told.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bulkhead_profiles::{Survey, Surveyor, matches_protected};

use super::watch::Change;

/// A server can make names such as `.env1` without end, so only this many are reported for each pattern.
const MAX_REPORTS: usize = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Need {
    #[default]
    Nothing,
    /// A stand-in may be out of date.
    Look,
    /// A protected name has a new file.
    StopAndLook,
}

#[derive(Default)]
pub struct History {
    pub need: Need,
    /// Every path that has had a cover in this run, or that no server may make.
    pub guarded: BTreeSet<PathBuf>,
    pub lone_files: BTreeSet<PathBuf>,
    /// Those of `guarded` that have no file now.
    absent: BTreeSet<PathBuf>,
    /// Those that a rename has replaced, and that have no cover yet.
    renamed: BTreeSet<PathBuf>,
    /// A path that the server may have written while it had no cover.
    pub tampered: Option<PathBuf>,
    pub has_missed_changes: bool,
    /// Not yet told: protected names that have a file which the server may have made, and lone files that were replaced.
    pub appeared: Vec<PathBuf>,
    pub stale: Vec<PathBuf>,
    told: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl History {
    /// `was_running` says whether the server can have made any of these changes.
    pub fn add(&mut self, changes: Vec<Change>, was_running: bool, survey: &Survey, surveyor: &Surveyor) {
        for change in changes {
            let path = match &change {
                Change::Unknown => {
                    (self.need, self.has_missed_changes) = (Need::StopAndLook, true);
                    continue;
                }
                Change::Created(path) | Change::RenamedTo(path) => {
                    self.add_new_file(path, matches!(change, Change::RenamedTo(_)), survey, surveyor);
                    path
                }
                Change::Removed(path) => {
                    if self.guarded.contains(path) {
                        self.renamed.remove(path);
                        self.absent.insert(path.clone());
                        self.need = self.need.max(Need::Look);
                    }
                    path
                }
                Change::Written(path) => {
                    if was_running && self.renamed.contains(path) && surveyor.could_write(path) {
                        self.tampered = Some(path.clone());
                    }
                    path
                }
                Change::Touched(path) => path,
            };
            if survey.inputs.iter().any(|input| path.starts_with(input) || input.starts_with(path)) {
                self.need = self.need.max(Need::Look);
            }
        }
    }

    fn add_new_file(&mut self, path: &Path, is_renamed: bool, survey: &Survey, surveyor: &Surveyor) {
        if self.lone_files.remove(path) {
            self.stale.push(path.to_owned());
        }
        // A new folder counts for what it may hold, as `.git` does for `.git/hooks`.
        let is_guarded = self.guarded.iter().any(|guarded| guarded.starts_with(path));
        let text = path.to_string_lossy();
        let mut patterns = survey.watch.reported.iter();
        let pattern = patterns.find(|it| it.starts_with(path) || matches_protected(&it.to_string_lossy(), &text));
        if !is_guarded && pattern.is_none() {
            return;
        }
        self.need = Need::StopAndLook;
        if surveyor.is_forbidden(path) && surveyor.could_write(path) {
            self.tampered = Some(path.to_owned());
        }
        let was_absent = self.absent.remove(path);
        if is_guarded && is_renamed && !was_absent {
            self.renamed.insert(path.to_owned());
        } else if !is_guarded || surveyor.could_write(path) {
            let told = self.told.entry(pattern.map_or(path, PathBuf::as_path).to_owned()).or_default();
            if told.len() < MAX_REPORTS && told.insert(path.to_owned()) {
                self.appeared.push(path.to_owned());
            }
        }
    }

    /// Every file has its cover again.
    pub fn settle(&mut self) {
        self.renamed.clear();
        self.has_missed_changes = false;
    }
}
