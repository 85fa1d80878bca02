//! How much of a path a server gets if its entry only names it. `wrap` asks this too, before it writes a flag.

use std::path::{Path, PathBuf};

use crate::proposals::Places;
use crate::protected::{PROTECTED, is_protected};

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
    /// Whether nothing says that it is the server's own, as a flag such as `--data-dir` would.
    pub is_bare: bool,
    pub home: &'a Path,
    pub project: Option<&'a Path>,
    pub search_path: &'a [PathBuf],
}

impl<'a> NamedPath<'a> {
    pub(crate) fn bare(path: &'a Path, places: &'a Places) -> Self {
        let (home, project) = (&places.home.path, places.project.as_deref());
        Self { path, is_bare: true, home, project, search_path: &places.search_path }
    }

    pub fn most_access(&self) -> Inferred {
        let in_home = self.path.strip_prefix(self.home).ok();
        let is_hidden = in_home.is_some_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."));
        if is_protected(self.path, self.home) {
            Inferred::Nothing("holds secrets or settings")
        } else if self.has_programs() {
            Inferred::Read
        } else if is_hidden && self.is_bare && !self.is_in_project(self.path) {
            Inferred::Nothing("may hold another program's settings or credentials")
        } else {
            Inferred::Write
        }
    }

    /// The folders in it that are on PATH. They stay read-only where the rest may be written.
    pub fn folders_on_path(&self) -> Vec<&'a Path> {
        let mut folders = Vec::new();
        for folder in self.search_path.iter().map(PathBuf::as_path) {
            // A project's own programs are as much the server's to edit as its sources are.
            let is_projects = self.is_in_project(folder)
                || ["node_modules/.bin", ".venv/bin", "venv/bin"].iter().any(|it| folder.ends_with(it));
            if folder.starts_with(self.path) && !is_projects && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    /// A client may be started in `~/.config`, which does not make a project of that.
    fn is_in_project(&self, path: &Path) -> bool {
        self.project.is_some_and(|project| path.starts_with(project) && !is_protected(project, self.home))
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
        is_listed || self.folders_on_path().contains(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naming_a_folder_of_programs_or_settings_gives_no_write_access() {
        let search_path = ["/srv/tool/bin", "/h/app/bin", "/h/other/node_modules/.bin"].map(PathBuf::from);
        let access = |path: &str, is_bare| {
            let (path, home, project) = (Path::new(path), Path::new("/h"), Some(Path::new("/h/app")));
            NamedPath { path, is_bare, home, project, search_path: &search_path }.most_access()
        };
        for path in [
            "/usr",
            "/usr/local/bin",
            "/h/.nvm",
            "/h/.nvm/versions",
            "/h/bin",
            "/h/go",
            "/srv/tool/bin",
            "/opt",
            "/run",
        ] {
            assert_eq!(access(path, true), Inferred::Read, "{path}");
        }
        for path in ["/h/.config/rclone", "/h/.config/anything", "/h/.terraform.d", "/h/.vimrc", "/h/app/.git/hooks"] {
            assert!(matches!(access(path, true), Inferred::Nothing(_)), "{path}");
        }
        for path in ["/h/notes", "/h/app", "/h/other", "/h/app/.cache", "/usr/src/app", "/srv/data"] {
            assert_eq!(access(path, true), Inferred::Write, "{path}");
        }
        assert_eq!(access("/h/.notes-server", false), Inferred::Write);
    }

    #[test]
    fn a_folder_on_path_leaves_the_folder_around_it_writable() {
        let search_path = ["/h/code/flutter/bin", "/h/code/scripts", "/usr/bin"].map(PathBuf::from);
        let (path, home) = (Path::new("/h/code"), Path::new("/h"));
        let named = NamedPath { path, is_bare: true, home, project: None, search_path: &search_path };
        assert_eq!(named.most_access(), Inferred::Write);
        assert_eq!(named.folders_on_path(), ["/h/code/flutter/bin", "/h/code/scripts"].map(Path::new));
    }

    #[test]
    fn a_folder_of_settings_is_no_project() {
        let (path, home) = (Path::new("/h/.config/other"), Path::new("/h"));
        let access = |project| NamedPath { path, is_bare: true, home, project, search_path: &[] }.most_access();
        assert!(matches!(access(Some(Path::new("/h/.config"))), Inferred::Nothing(_)));
        assert_eq!(access(Some(path)), Inferred::Write);
    }
}
