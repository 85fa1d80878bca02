//! Worktrees that the user adds or moves while a server runs. Git in the sandbox takes one that it cannot see for deleted, and
//! `git worktree prune` would remove its index and its HEAD. So its git directory is made read-only.

use std::path::Path;

use bulkhead_shim::mount_helper::Cover;

use super::Survey;
use crate::facts::{Facts, MAX_NESTED_GIT_DIRS, Role};
use crate::git;
use crate::layout::View;
use crate::paths::names_in;

/// [`names_git_dir`], or a way to have another process answer that. It is the only file outside the grants that a survey reads.
pub type WorktreeCheck = Box<dyn Fn(&Path, &Path) -> bool>;

/// Whether a worktree's file `dot_git` leads to `git_dir`.
pub fn names_git_dir(dot_git: &Path, git_dir: &Path) -> bool {
    dot_git.parent().and_then(|work_tree| git::path_in(dot_git, "gitdir: ", work_tree)).as_deref() == Some(git_dir)
}

/// `dot_git` is what `git_dir` names as its worktree's file. A server may have written that, so the file has to agree.
pub fn is_out_of_reach(git_dir: &Path, dot_git: &Path, view: &View, agrees: &WorktreeCheck) -> bool {
    dot_git.parent().is_some_and(|work_tree| !view.lets_write(work_tree)) && agrees(dot_git, git_dir)
}

/// For the worktrees that the server could write at its start.
pub fn cover_moved(survey: &mut Survey, facts: &Facts, view: &View, agrees: &WorktreeCheck) {
    for (role, found) in &facts.protections.found {
        if let Role::NestedGitDir(Some(dot_git)) = role
            && view.lets_write(&found.path)
        {
            survey.depends_on(found.path.join("gitdir"));
            if is_out_of_reach(&found.path, dot_git, view, agrees) {
                survey.covers.insert(found.path.clone(), Cover::ReadOnly);
            }
        }
    }
}

/// Asks for another survey whenever a new worktree may be complete.
pub fn watch_for_new(survey: &mut Survey, facts: &Facts, view: &View) {
    for repository in &facts.protections.repositories {
        let folder = repository.common_dir.join("worktrees");
        if !view.lets_write(&folder) {
            continue;
        }
        let git_dirs = names_in(&folder).take(MAX_NESTED_GIT_DIRS).map(|name| folder.join(name));
        survey.input_folders.extend(git_dirs.filter(|git_dir| !git_dir.join("HEAD").exists()));
        survey.input_folders.insert(folder.clone());
        survey.depends_on(folder);
    }
}
