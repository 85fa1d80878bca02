//! Removes what no server needs. A tree from which a server runs is never touched.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::PackageDir;
use crate::install::remove;
use crate::package_dir::{CACHE, DRAFT, LOCK, PIN, TREE};

/// Counts of trees.
#[derive(Default)]
pub struct Pruned {
    pub removed: usize,
    pub in_use: usize,
}

impl PackageDir {
    /// Removes the trees of earlier pins, and what killed installs left. With `everything`, the pin and its trees go
    /// too.
    pub fn prune(&self, everything: bool) -> Result<Pruned> {
        self.prune_locked(everything).with_context(|| format!("cannot prune {}", self.folder.display()))
    }

    fn prune_locked(&self, everything: bool) -> Result<Pruned> {
        let Some(_lock) = self.try_lock()? else { return Ok(Pruned { removed: 0, in_use: 1 }) };
        let current = match self.pin() {
            _ if everything => None,
            Ok(pin) => pin.map(|pin| format!("{TREE}{}", pin.digest())),
            // Any of the trees may be the one that a damaged pin is for.
            Err(_) => Some(TREE.to_owned()),
        };
        let kept = current.as_ref().map(|prefix| self.entries(prefix)).unwrap_or_default();
        let mut pruned = Pruned::default();
        for tree in self.entries(TREE).iter().filter(|tree| !kept.contains(tree)) {
            if self.retire(tree)? {
                pruned.removed += 1;
            } else {
                pruned.in_use += 1;
            }
        }
        for path in [DRAFT, CACHE].iter().flat_map(|prefix| self.entries(prefix)) {
            remove(&path)?;
        }
        if current.is_none() && pruned.in_use == 0 {
            for path in [PIN, LOCK].iter().flat_map(|name| self.entries(name)) {
                remove(&path)?;
            }
            // Fails if an install has just begun here, which may go on.
            let _ = std::fs::remove_dir(&self.folder);
        }
        Ok(pruned)
    }

    /// Makes a draft of it first, so that no half of a tree is ever found under a tree's name.
    pub(crate) fn retire(&self, tree: &Path) -> Result<bool> {
        let hold = File::open(tree)?;
        if hold.try_lock().is_err() {
            return Ok(false);
        }
        let name = tree.file_name().unwrap_or_default().to_string_lossy();
        let draft = self.folder.join(format!("{DRAFT}{name}"));
        crate::hostile::remove_tree(&draft)?;
        std::fs::rename(tree, draft)?;
        Ok(true)
    }
}
