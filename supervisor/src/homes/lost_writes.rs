//! Reports the files that a server writes to a private place, and that its user would look for outside.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bulkhead_profiles::advice::{Advice, word};
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{PrivateHome, Redirect};

use crate::audit::{Event, Reporter};

/// In one run. The rest is summed up in one line.
const MAX_LINES: usize = 100;
const MAX_RECORDS: usize = 1000;
/// At a start, for each kind of file from earlier runs.
const MAX_WARNINGS: usize = 3;

/// Changes whenever a file's content does.
pub type Version = (u64, u64, i64, i64);

pub fn version(file: &Metadata) -> Version {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// Whether the caller has a file at `path` that is not empty.
fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Whether the server has written `file`, at its `path`, where the user would look for it outside. `before` is the version
/// that it is known to have had.
pub fn is_lost(home: &PrivateHome, path: &Path, file: &Metadata, before: Option<&Version>) -> bool {
    let is_written = file.is_file() && file.len() > 0;
    // A launch makes folders and empty files as places for its mounts.
    let is_missed = if home.mount_over(path).is_some() { is_written } else { home.is_looked_for_outside(path) };
    let is_changed = before.is_none_or(|before| *before != version(file) && !file.is_dir());
    // A launch makes folders and links here, where the caller has them too.
    is_missed && is_changed && (is_written || path.symlink_metadata().is_err() || file.is_file() && has_content(path))
}

pub struct LostWrites {
    home: PrivateHome,
    advice: Advice,
    /// By the server's paths.
    at_start: HashMap<PathBuf, Version>,
    /// The paths that have been reported, and the programs' folders that the server had at its start.
    known: HashSet<PathBuf>,
    reports: usize,
    told_fixes: HashSet<String>,
    /// From earlier runs: the grants that now cover files of the server's, and its files that the caller has too.
    covering: BTreeSet<PathBuf>,
    doubled: BTreeSet<PathBuf>,
}

impl LostWrites {
    pub fn new(home: PrivateHome, advice: Advice) -> Self {
        Self {
            home,
            advice,
            at_start: HashMap::new(),
            known: HashSet::new(),
            reports: 0,
            told_fixes: HashSet::new(),
            covering: BTreeSet::new(),
            doubled: BTreeSet::new(),
        }
    }

    pub fn home(&self) -> &PrivateHome {
        &self.home
    }

    /// For each file that is there before the server starts. `path` is the server's.
    pub fn note(&mut self, path: PathBuf, file: &Metadata) {
        if let Some(mount) = self.home.mount_over(&path) {
            if file.is_file() && file.len() > 0 {
                self.covering.insert(mount.to_owned());
                self.at_start.insert(path, version(file));
            }
        } else if self.home.is_looked_for_outside(&path) {
            if file.is_file() && self.doubled.len() < MAX_WARNINGS && self.home.is_at_hand(&path) && has_content(&path)
            {
                self.doubled.insert(path.clone());
            }
            self.at_start.insert(path, version(file));
        } else if file.is_file() && file.len() > 0 {
            self.known.extend(self.home.program_data_around(&path));
        }
    }

    /// What the user has to be told of the files that [`Self::note`] has had. `kept_in` is the private home's real path.
    pub fn warnings(&self, server: &ServerName, kept_in: &Path) -> Vec<String> {
        let real_path = |path: &Path| kept_in.join(path.strip_prefix(&self.home.at).unwrap_or(path));
        let mut warnings = Vec::new();
        for mount in self.covering.iter().take(MAX_WARNINGS) {
            // It is the place of a mount, which a running server would lose with it.
            let real_path = real_path(mount);
            warnings.push(format!(
                "now sees your {}, and no longer what it has saved under that name at {}\n  \
                 copy what you need from there; to put the rest aside, run: bulkhead stop {server}; mv -v {} \"$(mktemp -d)\"",
                mount.display(),
                real_path.display(),
                word(&real_path)
            ));
        }
        warnings.extend(self.doubled.iter().map(|path| self.home.other_version(path, &real_path(path), &self.advice)));
        warnings
    }

    /// For each file that is there later. `kept_in` is the private home's real path, unless the file is in `/tmp`.
    pub fn check(&mut self, path: PathBuf, file: &Metadata, kept_in: Option<&Path>, reporter: &Reporter) {
        if self.reports > MAX_RECORDS || self.known.contains(&path) {
            return;
        }
        let real_path = |path: &Path| Some(kept_in?.join(path.strip_prefix(&self.home.at).ok()?));
        let is_written = file.is_file() && file.len() > 0;
        if self.home.mount_over(&path).is_some() || self.home.is_looked_for_outside(&path) {
            if is_lost(&self.home, &path, file, self.at_start.get(&path)) {
                let lost = self.home.lost_write(&path, file.is_dir(), real_path(&path).as_deref(), &self.advice);
                self.report(&lost, reporter);
            }
        } else if let Some(data) =
            self.home.program_data_around(&path).filter(|it| is_written && !self.known.contains(it))
        {
            if let Some(real_path) = real_path(&data)
                && data.exists()
            {
                self.report(&self.home.fresh_start(&data, &real_path, &self.advice), reporter);
            } else if self.known.len() < MAX_RECORDS {
                self.known.insert(data);
            }
        }
    }

    fn report(&mut self, redirect: &Redirect, reporter: &Reporter) {
        self.known.insert(redirect.path.clone());
        self.reports += 1;
        if self.reports <= MAX_RECORDS {
            reporter.record(Event::PrivateWrite(redirect.into()));
        }
        if self.reports <= MAX_LINES {
            let is_new_fix = self.told_fixes.insert(redirect.fix.clone());
            reporter.say(&if is_new_fix { redirect.message() } else { redirect.problem.clone() });
        } else if self.reports == MAX_LINES + 1 {
            reporter.say(&format!(
                "has written more such files, of which only the first {MAX_RECORDS} are recorded\n  \
                 to list them, run: bulkhead audit --event private_write"
            ));
        }
    }
}
