//! Finds what a grant must not include: secrets, files that run code later, and what no grant reaches.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_shim::program::own_path;

use super::paths::{Found, Kind, Link, existing, names_in, plain_child, resolve};
use super::{Caller, Code, Grant};
use crate::Dirs;
use crate::builtin::{PROTECTED, name_matches};
use crate::git::{self, Repository};

/// How every protected name begins.
const CANDIDATES: [&str; 2] = [".", "opencode."];
/// At one tree's top. Each takes a mount.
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
    /// The folders whose top level was searched.
    pub tops: BTreeSet<PathBuf>,
    /// The protected files that exist.
    pub found: Vec<(Role, Found)>,
    /// The patterns that were looked for, as absolute paths.
    pub patterns: Vec<(Role, PathBuf)>,
    /// The repositories whose work tree is one of `tops`.
    pub repositories: Vec<Repository>,
}

impl Protections {
    /// Looks at the top of each tree and no deeper, so that a tree's size costs nothing.
    pub fn scan(grants: &[Grant], code: &Code, caller: &Caller) -> Result<Self> {
        let granted = grants.iter().filter(|grant| grant.found.kind == Kind::Directory).map(|grant| &grant.found.path);
        let mut tops: BTreeSet<PathBuf> = granted.chain(&code.packages).cloned().collect();
        // A wide grant must not expose more of these than a grant of their own would.
        for folder in [&caller.home.path, &caller.cwd] {
            if folder.is_dir() && tops.iter().any(|top| folder.starts_with(top)) {
                tops.insert(folder.clone());
            }
        }

        let mut all = Self::default();
        for top in &tops {
            all.scan_top(top).with_context(|| format!("cannot look for secrets in {}", top.display()))?;
        }
        all.tops = tops;
        all.scan_git_dirs()?;
        if !grants.is_empty() {
            all.found.extend(own_path().ok().and_then(|own| existing(&own).ok()).map(|own| (Role::RunsLater, own)));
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

    fn scan_top(&mut self, top: &Path) -> Result<()> {
        let (mut names, before) = (Vec::new(), self.found.len());
        let entries = match top.read_dir() {
            // The user may remove it while the server runs.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => other?,
        };
        for entry in entries {
            let is_candidate =
                |name: &OsString| CANDIDATES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
            names.extend(Some(entry?.file_name()).filter(is_candidate));
        }
        let secrets = PROTECTED.secrets.iter().map(|pattern| (Role::Secret, pattern));
        for (role, pattern) in secrets.chain(PROTECTED.runs_later.iter().map(|pattern| (Role::RunsLater, pattern))) {
            self.patterns.push((role.clone(), top.join(pattern)));
            let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
            for name in names.iter().filter(|name| matches_protected(first, &name.to_string_lossy())) {
                self.add(role.clone(), &top.join(name), rest)?;
                ensure!(
                    self.found.len() - before <= MAX_PROTECTED,
                    "it has more than {MAX_PROTECTED} files to protect, such as {first}\n  remove some, or grant a narrower folder"
                );
            }
            // A grant of `.git` itself still leaves out `.git/hooks`.
            for (granted, rest) in pattern.match_indices('/').map(|(at, _)| (&pattern[..at], &pattern[at + 1..])) {
                if top.ends_with(granted) {
                    self.patterns.push((role.clone(), top.join(rest)));
                    self.add(role.clone(), top, rest)?;
                }
            }
        }
        self.repositories.extend(names.iter().find(|name| *name == ".git").and_then(|_| Repository::at(top)));
        Ok(())
    }

    fn scan_git_dirs(&mut self) -> Result<()> {
        let is_covered = |path: &Path| self.tops.iter().any(|top| path.starts_with(top));
        let mut git_dirs: BTreeSet<PathBuf> = self.repositories.iter().map(|it| it.common_dir.clone()).collect();
        git_dirs.extend(self.tops.iter().filter(|top| top.ends_with(".git")).cloned());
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

/// As [`name_matches`], but a `*` does not stand for the end of a template's name, such as `.env.example`.
pub fn matches_protected(pattern: &str, name: &str) -> bool {
    let is_template =
        || name.rsplit(['.', '-', '_']).next().is_some_and(|last| PROTECTED.templates.iter().any(|it| it == last));
    name_matches(pattern, name) && !(pattern.ends_with('*') && is_template())
}

/// Whether a path is, or lies in, a secret or a file that runs code later, or in HOME holds one. A grant of it would lift
/// that protection, so only a person may give one.
pub fn is_protected(path: &Path, home: &Path) -> bool {
    let names: Vec<&str> = path.iter().filter_map(|name| name.to_str()).collect();
    // Claude Code keeps worktrees and people keep scripts in folders such as `.claude`, so only the folder itself counts.
    let ends_with = |pattern: &String| {
        names.windows(pattern.split('/').count()).next_back().is_some_and(|last| is_named(last, pattern))
    };
    let holds = |pattern: &String| path != home && path.starts_with(home) && home.join(pattern).starts_with(path);
    is_secret(path)
        || PROTECTED.runs_later.iter().any(ends_with)
        || PROTECTED.secrets.iter().chain(&PROTECTED.runs_later).any(holds)
}

/// Whether a path is a secret, or lies in one.
pub fn is_secret(path: &Path) -> bool {
    let names: Vec<&str> = path.iter().filter_map(|name| name.to_str()).collect();
    PROTECTED.secrets.iter().any(|pattern| names.windows(pattern.split('/').count()).any(|it| is_named(it, pattern)))
}

fn is_named(names: &[&str], pattern: &str) -> bool {
    names.iter().zip(pattern.split('/')).all(|(name, part)| matches_protected(part, name))
}

/// What no grant reaches, whether it exists yet or not.
pub fn never(policy: &Path, dirs: &Dirs) -> Result<Vec<Found>> {
    let mut paths: Vec<PathBuf> = PROTECTED.never.iter().map(|path| dirs.expand(path)).collect();
    paths.extend(dirs.all_own());
    paths.extend([
        policy.to_owned(),
        dirs.default_policy(),
        format!("/tmp/tmux-{}", rustix::process::geteuid().as_raw()).into(),
    ]);
    for variable in ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DOCKER_HOST"] {
        let value = std::env::var(variable).unwrap_or_default();
        paths.extend(Some(PathBuf::from(value.trim_start_matches("unix://"))).filter(|path| path.is_absolute()));
    }
    for mount in bulkhead_shim::mountinfo::read()? {
        let shows_the_kernel = ["proc", "sysfs", "cgroup", "cgroup2"].contains(&mount.fs_type.as_str());
        if shows_the_kernel && !paths.iter().any(|path| mount.mount_point.starts_with(path)) {
            paths.push(mount.mount_point);
        }
    }
    paths.iter().map(|path| resolve(path)).collect()
}

pub fn refuse_if_never(found: &Found, never: &[Found]) -> Result<()> {
    match never.iter().find(|never| never.exists() && found.path.starts_with(&never.path)) {
        Some(never) => bail!(
            "{} cannot be given to a server: nothing in {} ever is\n  copy what the server needs to another folder",
            found.path.display(),
            never.path.display()
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_no_secret() {
        let is_secret = |name| matches_protected(".env*", name);
        assert!([".env", ".envrc", ".env.local", ".env.example.local"].into_iter().all(is_secret));
        assert!(![".env.example", ".env.local.sample", ".env-template"].into_iter().any(is_secret));
    }

    #[test]
    fn the_scan_passes_over_no_protected_name() {
        for pattern in PROTECTED.secrets.iter().chain(&PROTECTED.runs_later) {
            assert!(CANDIDATES.iter().any(|start| pattern.starts_with(start)), "{pattern}");
        }
    }
}
