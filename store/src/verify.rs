//! Checks what is installed against its pin, and lists all that a pin names.

use std::collections::BTreeSet;

use anyhow::Result;
use bulkhead_settings::advisories::Release;

use crate::package_dir::{CHECKSUM, CONTENT, OWN_COPY, PIN, TREE};
use crate::{Ecosystem, PackageDir, Pin, PinFile, checksum, recipes};

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TreeState {
    Sound,
    /// Its server may change it.
    Writable,
    /// An earlier release has made it.
    WithoutChecksum,
    Changed,
}

impl PackageDir {
    /// A pin has one for each version of Node that it was built for, and for each server that has a copy of its own.
    pub fn check_trees(&self, pin: &Pin) -> Vec<TreeState> {
        let mut checks = Vec::new();
        for folder in self.entries(&format!("{TREE}{}", pin.digest())) {
            let made_from = PinFile::read(&folder.join(PIN)).ok().flatten().and_then(|mut file| file.pins.pop());
            let state = match std::fs::read_to_string(folder.join(CHECKSUM)) {
                // The release that brought the checksum also brought this copy of the pin.
                Err(_) if made_from.is_none() => TreeState::WithoutChecksum,
                Err(_) => TreeState::Changed,
                Ok(_) if made_from.is_none_or(|own| own.lock != pin.lock) => TreeState::Changed,
                Ok(sum) if sum == checksum::of_tree(&folder.join(CONTENT)) => TreeState::Sound,
                Ok(_) if folder.join(OWN_COPY).exists() => TreeState::Writable,
                Ok(_) => TreeState::Changed,
            };
            checks.push(state);
        }
        checks
    }
}

impl Pin {
    /// Its packages and all that they depend on. An image has none, and one from git or a URL is left out.
    pub fn releases(&self) -> Result<BTreeSet<Release>> {
        let (ecosystem, all) = match self.order.ecosystem {
            Ecosystem::Npm => ("npm", recipes::npm_releases(&self.lock)?),
            Ecosystem::Pypi => ("PyPI", recipes::python_releases(&self.lock)),
            Ecosystem::Oci => return Ok(BTreeSet::new()),
        };
        Ok(all.into_iter().map(|(name, version)| Release { ecosystem: ecosystem.into(), name, version }).collect())
    }
}
