//! The least that well-known servers need: the built-in catalog, and the operator's and the user's additions.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bulkhead_policy::Preset;
use bulkhead_store::image::Reference;
use bulkhead_store::{Ecosystem, python_name};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::builtin::{self, data};
use crate::dirs::Dirs;

/// One file of it. A built-in one leaves each entry unparsed, since a launch needs only one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalog<Entry> {
    #[serde(default = "BTreeMap::new")]
    npm: BTreeMap<String, Entry>,
    #[serde(default = "BTreeMap::new")]
    pypi: BTreeMap<String, Entry>,
    #[serde(default = "BTreeMap::new")]
    oci: BTreeMap<String, Entry>,
}

impl<Entry> Catalog<Entry> {
    fn take(self, ecosystem: Ecosystem, package: &str) -> Option<Entry> {
        match ecosystem {
            Ecosystem::Npm => self.npm.into_iter().find(|(name, _)| name == package),
            Ecosystem::Pypi => self.pypi.into_iter().find(|(name, _)| python_name(name) == package),
            Ecosystem::Oci => {
                self.oci.into_iter().find(|(name, _)| Reference::parse(name).is_some_and(|it| it.name() == package))
            }
        }
        .map(|(_, entry)| entry)
    }
}

pub fn check(file: &Path) -> Result<()> {
    bulkhead_settings::read_if_present::<Catalog<Preset>>(file).map(drop)
}

/// The operator's, and then the user's.
fn additions(dirs: &Dirs) -> Result<Vec<Catalog<Preset>>> {
    let mut files = Vec::new();
    for folder in [Path::new("/etc/bulkhead"), &dirs.config] {
        files.extend(bulkhead_settings::read_if_present(&folder.join("catalog.toml"))?);
    }
    Ok(files)
}

/// For each variable, the packages that get it even from an entry that is not trusted.
pub fn packages_by_variable(dirs: &Dirs) -> Result<BTreeMap<String, Vec<String>>> {
    let mut files: Vec<Catalog<Preset>> = builtin::parse(data!("catalog"));
    files.extend(additions(dirs)?);
    let mut all: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, entry) in files.into_iter().flat_map(|it| it.npm.into_iter().chain(it.pypi).chain(it.oci)) {
        for variable in entry.variables_for(false) {
            all.entry(variable).or_default().push(name.clone());
        }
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
    let files: Vec<Catalog<&RawValue>> = builtin::parse(data!("catalog"));
    let built_in = files.into_iter().find_map(|file| file.take(ecosystem, package)).map(|it| builtin::parse(it.get()));
    let entries =
        built_in.into_iter().chain(additions(dirs)?.into_iter().filter_map(|file| file.take(ecosystem, package)));
    Ok(entries.reduce(|mut first, second| {
        first.extend(second);
        first
    }))
}
