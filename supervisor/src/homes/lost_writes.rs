//! Reports the files that a server writes to a private place, and that its user would look for outside.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bulkhead_profiles::advice::Advice;
use bulkhead_profiles::{PrivateHome, Redirect};

use crate::audit::{Event, Reporter};

/// In one run. The rest is summed up in one line.
const MAX_LINES: usize = 100;
const MAX_RECORDS: usize = 1000;

/// Changes whenever a file's content does.
type Version = (u64, u64, i64, i64);

fn version(file: &Metadata) -> Version {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

pub struct LostWrites {
    home: PrivateHome,
    advice: Advice,
    /// By the server's paths.
    at_start: HashMap<PathBuf, Version>,
    /// The paths that have been reported, and the programs' folders that the server had at its start.
    known: HashSet<PathBuf>,
    reports: usize,
}

impl LostWrites {
    pub fn new(home: PrivateHome, advice: Advice) -> Self {
        Self { home, advice, at_start: HashMap::new(), known: HashSet::new(), reports: 0 }
    }

    pub fn home(&self) -> &PrivateHome {
        &self.home
    }

    /// For each file that is there before the server starts. `path` is the server's.
    pub fn note(&mut self, path: PathBuf, file: &Metadata) {
        if self.home.is_looked_for_outside(&path) {
            self.at_start.insert(path, version(file));
        } else if file.is_file() && file.len() > 0 {
            self.known.extend(self.home.program_data_around(&path));
        }
    }

    /// For each file that is there later. `kept_in` is the private home's real path, unless the file is in `/tmp`.
    pub fn check(&mut self, path: PathBuf, file: &Metadata, kept_in: Option<&Path>, reporter: &Reporter) {
        if self.reports > MAX_RECORDS || self.known.contains(&path) {
            return;
        }
        let real_path = |path: &Path| Some(kept_in?.join(path.strip_prefix(&self.home.at).ok()?));
        let has_content = file.is_file() && file.len() > 0;
        if self.home.is_looked_for_outside(&path) {
            // A launch makes folders, links and empty files here as places for its mounts, where the caller has them too.
            let is_changed = match self.at_start.get(&path) {
                Some(before) => *before != version(file) && !file.is_dir(),
                None => true,
            };
            if is_changed && (has_content || path.symlink_metadata().is_err()) {
                let lost = self.home.lost_write(&path, file.is_dir(), real_path(&path).as_deref(), &self.advice);
                self.report(&lost, reporter);
            }
        } else if let Some(data) =
            self.home.program_data_around(&path).filter(|it| has_content && !self.known.contains(it))
        {
            match real_path(&data).filter(|_| data.exists()) {
                Some(real_path) => self.report(&self.home.fresh_start(&data, &real_path, &self.advice), reporter),
                None if self.known.len() < MAX_RECORDS => drop(self.known.insert(data)),
                None => {}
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
            reporter.say(&redirect.message);
        } else if self.reports == MAX_LINES + 1 {
            reporter.say(&format!(
                "has written more such files, of which only the first {MAX_RECORDS} are recorded\n  \
                 to list them, run: bulkhead audit --event private_write"
            ));
        }
    }
}
