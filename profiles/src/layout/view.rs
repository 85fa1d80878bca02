//! What the server sees of the file system: a table from paths to what is there, where the innermost entry wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::paths::{Found, Kind, Link};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Exposure {
    System,
    Code,
    Read,
    Write,
    /// Read-only inside a writable grant.
    Protected,
    Masked,
    Home,
    Private,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Area {
    /// The caller's own file or folder, at the same path.
    Bind {
        why: Reason,
        is_directory: bool,
    },
    /// A read-only, empty folder in place of one of the caller's.
    Empty,
    Home,
    /// Another folder of Bulkhead's own.
    Placed {
        writable: bool,
    },
    /// An image's named volume.
    Kept,
    Temporary,
    Devices,
    Terminals,
    Processes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    System,
    Code,
    ReadGrant,
    WriteGrant,
    /// Read-only inside a writable grant.
    Protected,
    /// Part of a writable grant, mounted only so that it cannot be renamed away from under what it holds.
    Pin,
}

impl Reason {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::WriteGrant | Self::Pin)
    }

    pub fn is_grant(self) -> bool {
        matches!(self, Self::ReadGrant | Self::WriteGrant)
    }
}

impl Area {
    pub fn reason(self) -> Option<Reason> {
        if let Self::Bind { why, .. } = self { Some(why) } else { None }
    }

    fn exposure(self) -> Option<Exposure> {
        Some(match self {
            Self::Bind { why: Reason::System, .. } => Exposure::System,
            Self::Bind { why: Reason::Code, .. } => Exposure::Code,
            Self::Bind { why: Reason::ReadGrant, .. } => Exposure::Read,
            Self::Bind { why: Reason::WriteGrant, .. } => Exposure::Write,
            Self::Bind { why: Reason::Protected, .. } => Exposure::Protected,
            Self::Bind { why: Reason::Pin, .. } | Self::Terminals => return None,
            Self::Placed { writable } => {
                if writable {
                    Exposure::Write
                } else {
                    Exposure::Code
                }
            }
            Self::Empty => Exposure::Masked,
            Self::Home => Exposure::Home,
            Self::Kept | Self::Temporary | Self::Devices | Self::Processes => Exposure::Private,
        })
    }
}

/// Paths sort with a parent before its children, which is also the order to mount them in.
#[derive(Clone, Default)]
pub struct View {
    pub areas: BTreeMap<PathBuf, Area>,
    /// For the areas that come from another path than their own.
    pub sources: BTreeMap<PathBuf, PathBuf>,
    /// The links on the way to what is visible.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub masked_files: BTreeSet<PathBuf>,
    pub pinned_links: BTreeSet<PathBuf>,
    /// Every path whose protection would end if it were replaced.
    pub guarded: BTreeSet<PathBuf>,
}

impl View {
    /// The innermost area at or above `path`. `None` is the sandbox's own read-only root.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(&'a Path, Area)> {
        path.ancestors().find_map(|ancestor| Some((ancestor, *self.areas.get(ancestor)?)))
    }

    /// Why the caller's own file at `path` is visible, if it is.
    pub fn reason_at(&self, path: &Path) -> Option<Reason> {
        self.around(path)?.1.reason()
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.reason_at(path).is_some()
    }

    /// Whether the server can read the caller's own content at `path`.
    pub fn lets_read(&self, path: &Path) -> bool {
        self.shows(path) && !self.masked_files.contains(path)
    }

    pub fn lets_write(&self, path: &Path) -> bool {
        self.reason_at(path).is_some_and(Reason::is_writable)
    }

    pub fn bind(&mut self, found: &Found, why: Reason) {
        self.areas.insert(found.path.clone(), Area::Bind { why, is_directory: found.kind != Kind::File });
    }

    /// Makes `found` reachable by the path that led to it, with no new mount if it is visible anyway.
    pub fn reveal(&mut self, found: &Found, why: Reason) {
        if why.is_grant() || !self.shows(&found.path) {
            self.bind(found, why);
        }
        self.add_links(&found.links);
    }

    pub fn add_links(&mut self, links: &[Link]) {
        self.links.extend(links.iter().map(|link| (link.at.clone(), link.target.clone())));
    }

    pub fn exposures(&self) -> BTreeMap<PathBuf, Exposure> {
        let areas = self.areas.iter().filter_map(|(path, area)| Some((path.clone(), area.exposure()?)));
        areas.chain(self.masked_files.iter().map(|path| (path.clone(), Exposure::Masked))).collect()
    }
}
