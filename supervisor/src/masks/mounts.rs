//! Keeps track of which covers the sandbox has, and has the helper mount those that it lacks. The kernel's mount table
//! is the record: a mount leaves it when its file is replaced, and moves when its file is renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_profiles::Guards;
use bulkhead_shim::mount_helper::{Cover, Hold, MountHelper};

/// By the caller's paths.
pub type Covers = BTreeMap<PathBuf, Cover>;

pub struct Mounts<'a> {
    pub helper: MountHelper,
    guards: &'a Guards,
    /// By its id: where each mount is in the sandbox, and which cover it is, if any.
    table: BTreeMap<u64, (PathBuf, Option<Cover>)>,
}

impl<'a> Mounts<'a> {
    pub fn new(helper: MountHelper, guards: &'a Guards) -> Self {
        Self { helper, guards, table: BTreeMap::new() }
    }

    /// Reads the table. A mount that is new in it is taken for the one of `made` that has its path.
    pub fn update(&mut self, made: &Covers) -> Result<()> {
        let mut known = std::mem::take(&mut self.table);
        for (id, path) in self.helper.mounts()? {
            let cover = match known.remove(&id) {
                Some((_, cover)) => cover,
                None => self.guards.outside(&path).and_then(|outside| made.get(&outside)).cloned(),
            };
            self.table.insert(id, (path, cover));
        }
        Ok(())
    }

    fn covers(&self) -> impl Iterator<Item = (&PathBuf, &Cover)> {
        self.table.values().filter_map(|(path, cover)| Some((path, cover.as_ref()?)))
    }

    pub fn masked(&self) -> BTreeSet<PathBuf> {
        self.covers()
            .filter(|(_, cover)| **cover == Cover::Mask)
            .filter_map(|(path, _)| self.guards.outside(path))
            .collect()
    }

    /// The places in the sandbox where `path` lacks `cover`.
    fn lacking(&self, path: &Path, cover: &Cover) -> Vec<PathBuf> {
        let has_it = |place: &PathBuf| self.covers().any(|own| own == (place, cover));
        self.guards.inside(path).into_iter().filter(|place| !has_it(place)).collect()
    }

    pub fn missing(&self, wanted: &Covers) -> Covers {
        wanted
            .iter()
            .filter(|(path, cover)| !self.lacking(path, cover).is_empty())
            .map(|(path, cover)| (path.clone(), cover.clone()))
            .collect()
    }

    /// The stand-ins that are not among `wanted`, or that would be copied along with a folder in `missing`.
    pub fn outdated(&self, wanted: &Covers, missing: &Covers) -> Vec<PathBuf> {
        let is_outdated = |(place, cover): &(&PathBuf, &Cover)| {
            let path = self.guards.outside(place).unwrap_or_default();
            matches!(cover, Cover::StandIn(_))
                && (wanted.get(&path) != Some(cover) || missing.keys().any(|folder| path.starts_with(folder)))
        };
        self.covers().filter(is_outdated).map(|(place, _)| place.clone()).collect()
    }

    pub fn remove_stand_ins(&mut self, places: Vec<PathBuf>) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        self.helper.remove_stand_ins(places)?;
        self.update(&Covers::new())
    }

    pub fn add(&mut self, wanted: &Covers) -> Result<()> {
        let mut covers = Vec::new();
        for (path, cover) in wanted {
            covers.extend(self.lacking(path, cover).into_iter().map(|place| (place, cover.clone())));
        }
        if covers.is_empty() {
            return Ok(());
        }
        covers.sort_by(|a, b| a.0.cmp(&b.0));
        let made = self.missing(wanted);
        self.helper.cover(covers)?;
        // Covering a folder with itself copies the mounts in it.
        let copied = self.covers().filter_map(|(place, cover)| Some((self.guards.outside(place)?, cover.clone())));
        self.update(&copied.chain(made).collect())
    }

    /// Which of `paths` the server has open, past any cover.
    pub fn holds<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) -> Result<Vec<(&'p PathBuf, Hold)>> {
        let places: Vec<(&PathBuf, PathBuf)> =
            paths.flat_map(|path| self.guards.inside(path).into_iter().map(move |place| (path, place))).collect();
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let holds = self.helper.holds(places.iter().map(|(_, place)| place.clone()).collect())?;
        Ok(places.into_iter().zip(holds).filter_map(|((path, _), hold)| Some((path, hold?))).collect())
    }
}
