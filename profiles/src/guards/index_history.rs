//! Notices when git in the sandbox has changed the index, but not the protected file that goes with it.
//!
//! When git cannot replace a file at a checkout, it still changes the index, and ends with status 0. Its next commit
//! would then undo what the checkout brought. The same shows that a server has added a mask with `git add --force`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bulkhead_policy::advice::word;

use super::tracked::{MAX_FILES, copy_of};
use crate::git::{Ignores, Index, Repository, Tracked};

/// What the index had for each covered path at the last survey.
#[derive(Default)]
pub struct IndexHistory(BTreeMap<PathBuf, Vec<Tracked>>);

impl IndexHistory {
    /// Returns what to tell the user about the files at or below `covered`.
    pub fn compare(
        &mut self,
        covered: &Path,
        repository: &Repository,
        index: &Index,
        ignores: &mut Ignores,
    ) -> Vec<String> {
        let work_tree = &repository.work_tree;
        let mut now = index.at_or_below(covered.strip_prefix(work_tree).unwrap_or(covered));
        now.truncate(MAX_FILES);
        let Some(before) = self.0.insert(covered.to_owned(), now.clone()) else { return Vec::new() };
        // A file that has changed since the index was written is in the hands of the user's next git command.
        let is_untouched = |tracked: &&Tracked| {
            let nearest = work_tree.join(&tracked.path).ancestors().find_map(|path| path.symlink_metadata().ok());
            nearest.is_some_and(|it| (it.ctime(), it.ctime_nsec()) < index.written)
        };
        let (git, mut notices) = (format!("git -C {} --literal-pathspecs", word(work_tree)), Vec::new());
        for tracked in now.iter().filter(|it| !before.contains(it)).filter(is_untouched) {
            let (path, name) = (work_tree.join(&tracked.path), word(&tracked.path));
            let earlier = before.iter().find(|it| it.path == tracked.path);
            if copy_of(repository, tracked).is_some() {
                continue;
            }
            if earlier.is_none() && tracked.has_content(b"") && path.exists() {
                notices.push(format!(
                    "git's index now has {} as an empty file\n  \
                     if the server has added its mask, run: {git} rm --cached --force -- {name}",
                    path.display()
                ));
            // With changes of the user's in the file, git would not have checked anything out, and the fix would lose them.
            } else if earlier.map_or(!path.exists(), |earlier| copy_of(repository, earlier).is_some()) {
                let backup = match earlier {
                    Some(_) => format!("cp -Pv {} \"$(mktemp -d)\" && ", word(&path)),
                    None => String::new(),
                };
                notices.push(format!(
                    "git's index now has another version of {}, which the server cannot change\n  \
                     if your own git command did that, all is well; after a checkout by the server, its next commit would undo it\n  \
                     the server may have written that version, so read it first: {git} diff -R -- {name}\n  \
                     to put your file aside and get it, run: {backup}{git} checkout -- {name}",
                    path.display()
                ));
            }
        }
        for gone in before.iter().filter(|it| now.iter().all(|own| own.path != it.path)).filter(is_untouched) {
            let path = work_tree.join(&gone.path);
            if copy_of(repository, gone).is_some() && !ignores.has(&gone.path, false) {
                notices.push(format!(
                    "git's index no longer has {}, which the server cannot remove\n  \
                     if the server has checked out a commit without it, move it away; run: mv -v {} \"$(mktemp -d)\"",
                    path.display(),
                    word(&path)
                ));
            }
        }
        notices
    }
}
