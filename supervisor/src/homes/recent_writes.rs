//! Finds the lost writes of one call. It looks only where such a write can be, so it is quick however large the home is.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bulkhead_profiles::{LostWrite, PrivateHome};

use super::files::Contents;
use super::lost_writes::{Version, is_lost, version};

const MAX_AT_ONCE: usize = 20;

/// For a working directory in the sandbox's own `/tmp`: its path there, and the folder itself.
pub struct TemporaryFolder(pub PathBuf, pub OwnedFd);

impl TemporaryFolder {
    /// `visit` gets each file by the server's path.
    pub fn contents(&self, mut visit: impl FnMut(PathBuf, &Metadata)) -> Contents {
        let root = PathBuf::from(format!("/proc/self/fd/{}/.", self.1.as_raw_fd()));
        let device = root.metadata().map(|it| it.dev()).ok();
        Contents::of(&root, |relative, file| {
            // Any other is a file of the caller's that is mounted there.
            if Some(file.dev()) == device {
                visit(self.0.join(relative), file);
            }
        })
    }
}

pub struct RecentWrites {
    home: PrivateHome,
    kept_in: PathBuf,
    /// By the server's paths.
    last_seen: HashMap<PathBuf, Version>,
}

impl RecentWrites {
    pub fn new(home: PrivateHome, kept_in: &Path, temporary: Option<&TemporaryFolder>) -> Self {
        let mut writes = Self { home, kept_in: kept_in.into(), last_seen: HashMap::new() };
        writes.take(temporary);
        writes
    }

    /// Those since the last call.
    pub fn take(&mut self, temporary: Option<&TemporaryFolder>) -> Vec<LostWrite> {
        let (home, mut lost, mut seen) = (&self.home, Vec::new(), HashMap::new());
        let mut visit = |path: PathBuf, file: &Metadata| {
            if lost.len() < MAX_AT_ONCE && is_lost(home, &path, file, self.last_seen.get(&path)) {
                let real_path = path.strip_prefix(&home.at).ok().map(|rest| self.kept_in.join(rest));
                // A server chooses these names, which need not be UTF-8.
                let text = |path: &Path| PathBuf::from(&*path.to_string_lossy());
                lost.push(LostWrite {
                    path: text(&path),
                    real_path: real_path.as_deref().map(text),
                    is_folder: file.is_dir(),
                });
            }
            seen.insert(path, version(file));
        };
        let leads_to_working_folder = |path: &Path| home.working_folder.as_ref().is_some_and(|it| it.starts_with(path));
        let is_wanted = |relative: &Path| {
            let path = home.at.join(relative);
            home.is_looked_for_outside(&path) || leads_to_working_folder(&path)
        };
        Contents::of_some(&self.kept_in, is_wanted, |relative, file| visit(home.at.join(relative), file));
        if let Some(temporary) = temporary {
            temporary.contents(&mut visit);
        }
        self.last_seen = seen;
        lost
    }
}
