//! Which paths hold secrets or programs, judged by their names alone.

use std::path::{Path, PathBuf};

pub use crate::builtin::PROTECTED;
use crate::builtin::name_matches;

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

/// The most that a server may have of a path which its entry names, and which nobody has granted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Inferred {
    Write,
    /// Programs that run outside any sandbox come from there.
    Read,
    /// With the reason, which completes a sentence that begins with the path.
    Nothing(&'static str),
}

/// What an entry names, with every link resolved.
pub struct NamedPath<'a> {
    pub path: &'a Path,
    /// Whether it is a folder that is simply one of the arguments. After a flag such as `--data-dir`, it is likely to be
    /// the server's own.
    pub is_bare_folder: bool,
    pub home: &'a Path,
    pub project: Option<&'a Path>,
    pub search_path: &'a [PathBuf],
}

impl NamedPath<'_> {
    /// For both `wrap` and the catalog.
    pub fn most_access(&self) -> Inferred {
        let in_home = self.path.strip_prefix(self.home).ok();
        let is_hidden = in_home.is_some_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."));
        if is_protected(self.path, self.home) {
            Inferred::Nothing("holds secrets or settings")
        } else if self.has_programs() {
            Inferred::Read
        } else if is_hidden && self.is_bare_folder && !self.is_in_project(self.path) {
            Inferred::Nothing("may hold another program's settings or credentials")
        } else {
            Inferred::Write
        }
    }

    fn is_in_project(&self, path: &Path) -> bool {
        self.project.is_some_and(|project| path.starts_with(project))
    }

    fn has_programs(&self) -> bool {
        if PROTECTED.not_programs.iter().any(|folder| self.path.starts_with(folder)) {
            return false;
        }
        let is_listed = PROTECTED.programs.iter().any(|listed| match listed.strip_prefix("~") {
            Ok(rest) => {
                let folder = self.home.join(rest);
                self.path.starts_with(&folder) || folder.starts_with(self.path)
            }
            Err(_) => self.path.starts_with(listed) || listed.starts_with(self.path),
        });
        // A project's own programs are as much the server's to edit as its sources are.
        let is_projects = |folder: &Path| {
            self.is_in_project(folder)
                || ["node_modules/.bin", ".venv/bin", "venv/bin"].iter().any(|it| folder.ends_with(it))
        };
        is_listed || self.search_path.iter().any(|folder| folder.starts_with(self.path) && !is_projects(folder))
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
    fn naming_a_folder_of_programs_or_settings_gives_no_write_access() {
        let search_path = ["/opt/tool/bin", "/h/app/bin", "/h/other/node_modules/.bin"].map(PathBuf::from);
        let access = |path: &str, is_bare_folder| {
            let (path, home, project) = (Path::new(path), Path::new("/h"), Some(Path::new("/h/app")));
            NamedPath { path, is_bare_folder, home, project, search_path: &search_path }.most_access()
        };
        for path in ["/usr", "/usr/local/bin", "/h/.nvm", "/h/.nvm/versions", "/h/bin", "/h/go", "/opt/tool"] {
            assert_eq!(access(path, true), Inferred::Read, "{path}");
        }
        for path in ["/h/.config/rclone", "/h/.config/anything", "/h/.terraform.d", "/h/app/.git/hooks"] {
            assert!(matches!(access(path, true), Inferred::Nothing(_)), "{path}");
        }
        for path in ["/h/notes", "/h/app", "/h/other", "/h/app/.cache", "/usr/src/app", "/srv/data"] {
            assert_eq!(access(path, true), Inferred::Write, "{path}");
        }
        assert_eq!(access("/h/.notes-server", false), Inferred::Write);
    }
}
