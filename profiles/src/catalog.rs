//! The least that well-known servers need: the built-in catalog, and the user's additions.

use std::collections::BTreeMap;

use anyhow::Result;
use bulkhead_policy::Preset;
use bulkhead_store::image::Reference;
use bulkhead_store::{Ecosystem, python_name};
use serde::Deserialize;

use crate::builtin::{self, data};
use crate::dirs::Dirs;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Catalog {
    npm: BTreeMap<String, Preset>,
    pypi: BTreeMap<String, Preset>,
    oci: BTreeMap<String, Preset>,
}

impl Catalog {
    fn take(self, ecosystem: Ecosystem, package: &str) -> Option<Preset> {
        match ecosystem {
            Ecosystem::Npm => self.npm.into_iter().find(|(name, _)| name == package),
            Ecosystem::Pypi => self.pypi.into_iter().find(|(name, _)| python_name(name) == package),
            Ecosystem::Oci => {
                self.oci.into_iter().find(|(name, _)| Reference::parse(name).is_some_and(|it| it.name() == package))
            }
        }
        .map(|(_, preset)| preset)
    }
}

fn both(dirs: &Dirs) -> Result<[Catalog; 2]> {
    let users = bulkhead_settings::read_if_present(&dirs.config.join("catalog.toml"))?.unwrap_or_default();
    Ok([builtin::parse(data!("catalog")), users])
}

/// For each variable, the packages that get it.
pub fn packages_by_variable(dirs: &Dirs) -> Result<BTreeMap<String, Vec<String>>> {
    let mut all: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, entry) in both(dirs)?.into_iter().flat_map(|it| it.npm.into_iter().chain(it.pypi).chain(it.oci)) {
        entry.env.iter().for_each(|variable| all.entry(variable.to_string()).or_default().push(name.clone()));
    }
    Ok(all)
}

/// The first of these packages that has an entry, and that entry.
pub fn entry_among(packages: &[(Ecosystem, String)], dirs: &Dirs) -> Result<Option<(String, Preset)>> {
    for (ecosystem, name) in packages {
        if let Some(preset) = entry(*ecosystem, name, dirs)? {
            return Ok(Some((name.clone(), preset)));
        }
    }
    Ok(None)
}

pub fn entry(ecosystem: Ecosystem, package: &str, dirs: &Dirs) -> Result<Option<Preset>> {
    let entries = both(dirs)?.into_iter().filter_map(|catalog| catalog.take(ecosystem, package));
    Ok(entries.reduce(|mut first, second| {
        first.extend(second);
        first
    }))
}
