//! A path that discovery has resolved, with the links on the way to it.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    /// Absolute, with no link and no `..` in it.
    pub path: PathBuf,
    pub kind: Kind,
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Directory,
    /// Anything else that exists.
    File,
    Absent,
    /// The search stopped at this directory, which the caller may not enter.
    Closed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Link {
    pub at: PathBuf,
    pub target: PathBuf,
}

impl Found {
    pub fn directory(path: &Path) -> Self {
        Self { path: path.to_owned(), kind: Kind::Directory, links: Vec::new() }
    }

    pub fn exists(&self) -> bool {
        matches!(self.kind, Kind::Directory | Kind::File)
    }

    /// Whether `path` is this one, or lies below it.
    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.path)
    }
}
