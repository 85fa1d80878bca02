//! Finds the repositories directly below a granted folder, as in `~/projects`.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// For one granted folder. Each takes one look at the disk.
const MAX_SUBFOLDERS: usize = 10_000;
/// For one server. Each takes several mounts, and a watch.
const MAX_REPOSITORIES: usize = 100;

#[derive(Clone, Default)]
pub struct NestedRepositories {
    pub work_trees: Vec<PathBuf>,
    /// Where the search has stopped short.
    pub warnings: Vec<String>,
}

impl NestedRepositories {
    /// `subfolders` has each granted folder, with the folders directly in it.
    pub fn among(subfolders: &[(&Path, Vec<PathBuf>)]) -> Self {
        let (mut found, mut warnings) = (Vec::new(), Vec::new());
        for (granted, below) in subfolders {
            if below.len() > MAX_SUBFOLDERS {
                warnings.push(format!(
                    "{} has more than {MAX_SUBFOLDERS} subfolders, so a repository in it may have no masks\n  grant narrower folders",
                    granted.display()
                ));
            }
            for folder in below.iter().take(MAX_SUBFOLDERS) {
                if let Ok(dot_git) = folder.join(".git").symlink_metadata() {
                    found.push((dot_git.created().unwrap_or(SystemTime::UNIX_EPOCH), folder.clone()));
                }
            }
        }
        // The oldest come first, so that a server cannot push the user's out by making some of its own.
        found.sort();
        if let Some((_, first_left_out)) = found.get(MAX_REPOSITORIES) {
            warnings.push(format!(
                "its grants hold {} repositories, and only the oldest {MAX_REPOSITORIES} have masks: in the others, such as {}, \
                 it can read `.env` and change git's hooks\n  grant narrower folders",
                found.len(),
                first_left_out.display()
            ));
        }
        Self { work_trees: found.into_iter().take(MAX_REPOSITORIES).map(|(_, folder)| folder).collect(), warnings }
    }
}
