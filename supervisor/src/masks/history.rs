//! What the changes in a grant mean: whether a file may be unprotected, and what the user has to be told.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bulkhead_profiles::{Survey, Surveyor, is_secret, matches_protected};
use bulkhead_shim::mount_helper::Cover;

use super::mounts::Covers;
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

pub struct NewFile {
    pub since: Instant,
    pub was_there_before: bool,
}

#[derive(Default)]
pub struct History {
    pub need: Need,
    /// Every path that has had a cover in this run, or that no server may make.
    pub guarded: BTreeSet<PathBuf>,
    /// The grants that give more than the folder around them, each with the inode that the server has.
    lone_grants: BTreeMap<PathBuf, Option<u64>>,
    /// Those of `guarded` that have no file now.
    absent: BTreeSet<PathBuf>,
    /// Those that a rename has replaced, and that have no cover yet.
    renamed: BTreeSet<PathBuf>,
    /// A path that the server may have written while it had no cover.
    pub tampered: Option<PathBuf>,
    /// Whether the kernel has dropped changes since the last survey.
    pub has_missed_changes: bool,
    /// Not yet told: protected names that have a file which the server may have made.
    pub appeared: BTreeMap<PathBuf, NewFile>,
    /// Not yet told: lone grants that were replaced.
    pub stale: Vec<PathBuf>,
    /// Git's configs for which a new version is being written, and those for which that was given up.
    drafted_configs: BTreeSet<PathBuf>,
    pub unchanged_configs: BTreeSet<PathBuf>,
    told: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl History {
    pub fn follow_lone_grants<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        self.lone_grants.extend(paths.map(|path| (path.clone(), inode(path))));
    }

    pub fn lone_grants(&self) -> impl Iterator<Item = &PathBuf> {
        self.lone_grants.keys()
    }

    /// `was_running` says whether the server can have made any of these changes.
    pub fn add(&mut self, changes: Vec<Change>, was_running: bool, survey: &Survey, surveyor: &Surveyor) {
        for change in changes {
            self.follow_git_config(&change, surveyor);
            let path = match &change {
                Change::Unknown => {
                    self.need = Need::StopAndLook;
                    self.has_missed_changes = true;
                    continue;
                }
                Change::Created(path) | Change::RenamedTo(path) => {
                    self.add_new_file(path, matches!(change, Change::RenamedTo(_)), survey, surveyor);
                    path
                }
                Change::Removed(path) | Change::RenamedFrom(path) => {
                    // Such as an editor's backup of a secret, which is gone before it is told.
                    let is_secret = is_secret(path) || survey.covers.get(path) == Some(&Cover::Mask);
                    if is_secret && self.appeared.remove(path).is_some() {
                        for told in self.told.values_mut() {
                            told.retain(|known| known != path);
                        }
                    }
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

    /// The kernel has dropped changes, so the new files are found by a survey. `missing` has those that lack a cover.
    pub fn add_missed_files(&mut self, missing: &Covers, survey: &Survey, surveyor: &Surveyor) {
        let replaced = self.lone_grants.iter().filter(|(path, known)| inode(path) != **known).map(|(path, _)| path);
        let new_files: Vec<PathBuf> = missing.keys().chain(&survey.unprotected).chain(replaced).cloned().collect();
        for path in new_files {
            self.add_new_file(&path, false, survey, surveyor);
        }
    }

    /// Git writes `config.lock` and renames it. When a cover refuses that, it removes the file, and may still end with 0.
    fn follow_git_config(&mut self, change: &Change, surveyor: &Surveyor) {
        let (Change::Written(lock) | Change::Removed(lock) | Change::RenamedFrom(lock)) = change else { return };
        let config = lock.with_extension("");
        if !lock.ends_with("config.lock") || !self.guarded.contains(&config) || !surveyor.could_write(lock) {
            return;
        }
        if matches!(change, Change::Written(_)) {
            self.drafted_configs.insert(config);
        } else if self.drafted_configs.remove(&config) && matches!(change, Change::Removed(_)) {
            self.unchanged_configs.insert(config);
        }
    }

    fn add_new_file(&mut self, path: &Path, is_renamed: bool, survey: &Survey, surveyor: &Surveyor) {
        if self.lone_grants.remove(path).is_some() {
            self.stale.push(path.to_owned());
            if surveyor.could_see(path) {
                self.need = Need::StopAndLook;
            }
            return;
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
        let was_removed = self.absent.remove(path);
        let new = NewFile { since: Instant::now(), was_there_before: was_removed };
        if is_guarded && is_renamed && !was_removed {
            self.renamed.insert(path.to_owned());
        } else if self.guarded.contains(path) {
            // A server cannot remove a file that has a cover, so it cannot make this happen again and again.
            if surveyor.could_write(path) {
                self.appeared.insert(path.to_owned(), new);
            }
        } else if !is_guarded || surveyor.could_write(path) {
            let told = self.told.entry(pattern.map_or(path, PathBuf::as_path).to_owned()).or_default();
            if told.len() < MAX_REPORTS && told.insert(path.to_owned()) {
                self.appeared.insert(path.to_owned(), new);
            }
        }
    }

    /// Every file has its cover again.
    pub fn settle(&mut self) {
        self.renamed.clear();
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|file| file.ino())
}
