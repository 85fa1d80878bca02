//! Finds what a grant must not include: secrets, and files that run code later.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_policy::Grant;
use bulkhead_policy::protected::{PROTECTED, matches_protected};
use bulkhead_shim::program::own_path;

use super::repositories::NestedRepositories;
use crate::discover::Caller;
use crate::git::{self, Repository};
use crate::paths::{Found, Kind, Link, existing, names_in, plain_child, resolve};

/// How every protected name begins, or else ends.
const CANDIDATES: [&str; 2] = [".", "opencode."];
const CANDIDATES_END: &str = ".code-workspace";
/// Directly in one folder. Each takes a mount.
const MAX_PROTECTED: usize = 1000;

/// How many folders of submodules and worktrees are looked at for one repository. The rest stay read-only.
pub const MAX_NESTED_GIT_DIRS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    Secret,
    RunsLater,
    /// The git directory of a submodule, or of the worktree at this path. It lies in a folder that runs later, but git
    /// has to write to it. What runs later in it follows in the list.
    NestedGitDir(Option<PathBuf>),
}

#[derive(Clone, Default)]
pub struct Protections {
    /// The folders whose top level was searched: the grants, and the server's own packages.
    pub folders: BTreeSet<PathBuf>,
    /// Their top level was searched too.
    pub nested: NestedRepositories,
    /// The protected files that exist.
    pub found: Vec<(Role, Found)>,
    /// The patterns that were looked for, as absolute paths.
    pub patterns: Vec<(Role, PathBuf)>,
    /// The repositories whose work tree was searched.
    pub repositories: Vec<Repository>,
}

impl Protections {
    /// Looks at the top level of each folder and of each repository directly below a grant, so that a tree's size costs
    /// nothing. A running server keeps the `nested` repositories that it has started with.
    pub fn scan(
        grants: &[Grant],
        packages: &[PathBuf],
        caller: &Caller,
        nested: Option<&NestedRepositories>,
    ) -> Result<Self> {
        let granted = grants.iter().filter(|grant| grant.found.kind == Kind::Directory).map(|grant| &grant.found.path);
        let mut folders: BTreeSet<PathBuf> = granted.chain(packages).cloned().collect();
        // A wide grant must not expose more of these than a grant of their own would.
        for folder in [&caller.home.path, &caller.cwd] {
            if folder.is_dir() && folders.iter().any(|wider| folder.starts_with(wider)) {
                folders.insert(folder.clone());
            }
        }

        let (mut all, mut subfolders) = (Self::default(), Vec::new());
        for folder in &folders {
            let is_granted = grants.iter().any(|grant| grant.found.holds(folder));
            let mut below = all.scan_folder(folder, is_granted)?;
            below.retain(|subfolder| !folders.contains(subfolder));
            if is_granted {
                subfolders.push((folder.as_path(), below));
            }
        }
        let nested = nested.cloned().unwrap_or_else(|| NestedRepositories::among(&subfolders));
        for work_tree in &nested.work_trees {
            all.scan_folder(work_tree, true)?;
        }
        (all.folders, all.nested) = (folders, nested);
        all.scan_git_dirs()?;
        if !grants.is_empty()
            && let Some(own) = own_path().ok().and_then(|own| existing(&own).ok())
        {
            all.found.push((Role::RunsLater, own));
        }
        Ok(all)
    }

    /// Adds what an earlier scan has found, as it is now. A server could otherwise keep a file from being found again, by
    /// renaming a git directory's `HEAD` for one.
    pub fn keep(&mut self, earlier: &Self) -> Result<()> {
        for (role, found) in &earlier.found {
            if !matches!(role, Role::NestedGitDir(_)) {
                self.add(role.clone(), &found.path, "")?;
            } else if resolve(&found.path).is_ok_and(|now| now == *found) {
                self.found.push((role.clone(), found.clone()));
            }
        }
        self.patterns.extend_from_slice(&earlier.patterns);
        Ok(())
    }

    /// Returns its subfolders.
    fn scan_folder(&mut self, folder: &Path, is_granted: bool) -> Result<Vec<PathBuf>> {
        let (mut names, mut subfolders) = (Vec::new(), Vec::new());
        let failed = || format!("cannot look for secrets in {}", folder.display());
        let entries = match folder.read_dir() {
            // The user may remove it while the server runs.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(subfolders),
            other => other.with_context(failed)?,
        };
        for entry in entries {
            let entry = entry.with_context(failed)?;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subfolders.push(entry.path());
            }
            let name = entry.file_name();
            let bytes = name.as_encoded_bytes();
            if CANDIDATES.iter().any(|start| bytes.starts_with(start.as_bytes()))
                || bytes.ends_with(CANDIDATES_END.as_bytes())
            {
                names.push(name);
            }
        }
        self.add_matches(folder, &names, is_granted).with_context(failed)?;
        Ok(subfolders)
    }

    fn add_matches(&mut self, folder: &Path, names: &[OsString], is_granted: bool) -> Result<()> {
        let before = self.found.len();
        let beside_code = if is_granted { &[] } else { PROTECTED.secrets_beside_code.as_slice() };
        let secrets = PROTECTED.secrets.iter().chain(beside_code).map(|pattern| (Role::Secret, pattern));
        for (role, pattern) in secrets.chain(PROTECTED.runs_later.iter().map(|pattern| (Role::RunsLater, pattern))) {
            self.patterns.push((role.clone(), folder.join(pattern)));
            let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
            for name in names.iter().filter(|name| matches_protected(first, &name.to_string_lossy())) {
                self.add(role.clone(), &folder.join(name), rest)?;
                ensure!(
                    self.found.len() - before <= MAX_PROTECTED,
                    "it has more than {MAX_PROTECTED} files to protect, such as {first}\n  remove some, or grant a narrower folder"
                );
            }
            // A grant of `.git` itself still leaves out `.git/hooks`.
            for (granted, rest) in pattern.match_indices('/').map(|(at, _)| (&pattern[..at], &pattern[at + 1..])) {
                if folder.ends_with(granted) {
                    self.patterns.push((role.clone(), folder.join(rest)));
                    self.add(role.clone(), folder, rest)?;
                }
            }
        }
        if names.iter().any(|name| name == ".git") {
            self.repositories.extend(Repository::at(folder));
        }
        Ok(())
    }

    fn scan_git_dirs(&mut self) -> Result<()> {
        let is_covered = |path: &Path| self.folders.iter().any(|folder| path.starts_with(folder));
        let mut git_dirs: BTreeSet<PathBuf> = self.repositories.iter().map(|it| it.common_dir.clone()).collect();
        git_dirs.extend(self.folders.iter().filter(|folder| folder.ends_with(".git")).cloned());
        git_dirs.retain(|git_dir| is_covered(git_dir));
        // With the index but not the work tree, git would take every file for deleted.
        let lacks_work_tree =
            |git_dir: &&PathBuf| git_dir.ends_with(".git") && !git_dir.parent().is_some_and(is_covered);
        for git_dir in git_dirs.iter().filter(lacks_work_tree).cloned().collect::<Vec<_>>() {
            self.add(Role::Secret, &git_dir, "index")?;
        }
        for git_dir in git_dirs {
            if !git_dir.ends_with(".git") {
                self.add_git_dir(&git_dir)?;
            }
            let mut pending = VecDeque::from([git_dir.join("worktrees"), git_dir.join("modules")]);
            for _ in 0..MAX_NESTED_GIT_DIRS {
                let Some(folder) = pending.pop_front() else { break };
                if folder.join("HEAD").is_file() {
                    let work_tree = git::path_in(&folder.join("gitdir"), "", &folder);
                    self.found.push((Role::NestedGitDir(work_tree), Found::directory(&folder)));
                    self.add_git_dir(&folder)?;
                    pending.extend(plain_child(&folder, "modules").map(|found| found.path));
                } else if !folder.is_symlink() {
                    // A submodule's name may have slashes.
                    let below =
                        names_in(&folder).take(MAX_NESTED_GIT_DIRS).filter_map(|name| plain_child(&folder, name));
                    pending.extend(below.filter(|found| found.kind == Kind::Directory).map(|found| found.path));
                }
            }
        }
        Ok(())
    }

    /// For a git directory that is not called `.git`.
    fn add_git_dir(&mut self, git_dir: &Path) -> Result<()> {
        for name in PROTECTED.runs_later.iter().filter_map(|pattern| pattern.strip_prefix(".git/")) {
            self.patterns.push((Role::RunsLater, git_dir.join(name)));
            self.add(Role::RunsLater, git_dir, name)?;
        }
        Ok(())
    }

    fn add(&mut self, role: Role, first: &Path, rest: &str) -> Result<()> {
        // A worktree's `.git` is a file, which decides where hooks are read from.
        let path = if rest.is_empty() || first.is_file() { first.to_owned() } else { first.join(rest) };
        // A loop of links protects nothing, but it must not be replaced by something that does matter.
        let looping = || Found {
            links: vec![Link { at: first.to_owned(), target: first.to_owned() }],
            kind: Kind::Absent,
            path: path.clone(),
        };
        let found =
            resolve(&path).or_else(|error| if error.is::<std::io::Error>() { Err(error) } else { Ok(looping()) })?;
        let config = if path.ends_with(".config/git") { found.path.join("config") } else { found.path.clone() };
        let may_be_git_config =
            ["config", "config.worktree", ".gitconfig", ".config/git"].iter().any(|it| path.ends_with(it));
        if role == Role::RunsLater && may_be_git_config && git::config::without_credentials(&config).is_some() {
            self.found.push((Role::Secret, resolve(&config)?));
        }
        if found.kind != Kind::Absent || !found.links.is_empty() || role == Role::RunsLater {
            self.found.push((role, found));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scan_passes_over_no_protected_name() {
        for pattern in PROTECTED.secrets.iter().chain(&PROTECTED.secrets_beside_code).chain(&PROTECTED.runs_later) {
            assert!(
                CANDIDATES.iter().any(|start| pattern.starts_with(start)) || pattern.ends_with(CANDIDATES_END),
                "{pattern}"
            );
        }
    }
}
