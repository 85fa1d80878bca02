//! What a server is likely to miss of the caller's files.

use std::path::Path;

use crate::facts::Facts;
use crate::layout::View;
use crate::paths::Kind;
use crate::write_advice::{WriteGrant, is_database};

pub fn about_files(facts: &Facts, view: &View) -> Vec<String> {
    let mut warnings = Vec::new();
    for (path, why) in facts.left_out.iter().filter(|(path, _)| !view.shows(path)) {
        let advice = facts.advice.grant("read", path);
        warnings.push(format!("{why}, and the server cannot see {}\n  if it should, {advice}", path.display()));
    }
    warnings.extend_from_slice(&facts.decision.code.warnings);
    warnings.extend_from_slice(&facts.protections.nested.warnings);
    // What the entry names has a warning of its own.
    let is_named = |path: &Path| facts.data.named.iter().any(|named| named.found.path == path);
    for path in facts.likely_needed.iter().filter(|path| !view.shows(path) && !is_named(path)) {
        let advice = facts.advice.grant("read", path);
        warnings.push(format!("the server cannot see {}, which it may need\n  to show it, {advice}", path.display()));
    }
    about_databases(facts, view, &mut warnings);
    about_git(facts, view, &mut warnings);
    if facts.server_home_is_noexec {
        warnings.push(format!(
            "{} is on a file system that is mounted noexec, so the server cannot run what it saves in HOME\n  \
             if it has to, set XDG_DATA_HOME to a folder on another",
            facts.server_home.display()
        ));
    }
    warnings
}

fn about_databases(facts: &Facts, view: &View, warnings: &mut Vec<String>) {
    for file in facts.grants.iter().map(|grant| &grant.found).filter(|found| found.kind == Kind::File) {
        if is_database(&file.path) && file.path.parent().is_some_and(|folder| !view.shows(folder)) {
            warnings.push(format!(
                "{} is granted without its folder, so the server does not share the database's journal with other \
                 programs, and can miss or lose commits\n  to share it, {}",
                file.path.display(),
                WriteGrant::for_file(&file.path, &facts.caller.home.path).fix(&facts.advice)
            ));
        }
    }
}

fn about_git(facts: &Facts, view: &View, warnings: &mut Vec<String>) {
    let is_granted = |work_tree: &Path| facts.grants.iter().any(|grant| work_tree.starts_with(&grant.found.path));
    let repositories: Vec<_> = facts.protections.repositories.iter().filter(|it| is_granted(&it.work_tree)).collect();
    // The server could have written the file that names the git directory, so that is never granted unasked.
    for repository in
        repositories.iter().filter(|it| !view.shows(&it.common_dir) && it.common_dir.join("objects").is_dir())
    {
        let key = if view.lets_write(&repository.work_tree) { "write" } else { "read" };
        warnings.push(format!(
            "{} is a git worktree or submodule, and the server cannot see {}, so git fails there\n  if it should work, {}",
            repository.work_tree.display(),
            repository.common_dir.display(),
            facts.advice.grant(key, &repository.common_dir)
        ));
    }
    let (Some(git), false) = (&facts.git, repositories.is_empty()) else { return };
    for (path, setting) in git.needs.iter().filter(|(path, _)| !view.shows(path)) {
        warnings.push(format!(
            "git's {setting} names {}, which the server cannot see, so git runs without it\n  to show it, {}",
            path.display(),
            facts.advice.grant("read", path)
        ));
    }
    let overrides_git = facts.decision.variables.contains_key("GIT_CONFIG_PARAMETERS");
    if git.signs_commits && repositories.iter().any(|it| view.lets_write(&it.git_dir)) && !overrides_git {
        warnings.push(format!(
            "your git signs its commits, and the server has no key, so `git commit` fails\n  to let it commit unsigned, {}",
            facts.advice.set("GIT_CONFIG_PARAMETERS", "'commit.gpgsign=false'")
        ));
    }
    if view.shows("/etc".as_ref()) && !view.shows(&facts.caller.home.path) && !git.files.is_empty() {
        warnings.push(
            "a grant of /etc leaves no place for your git settings, so git runs without them\n  \
             grant the files in /etc that the server needs, and not the whole folder"
                .into(),
        );
    }
}
