//! Finds on this machine what a profile or the catalog's entry names.

use std::path::{Path, PathBuf};

use bulkhead_policy::proposals::{Access, PathProposal, PresetProposal};
use bulkhead_policy::{Preset, Settings, Source, named_values, rule_for};

use super::caller::Caller;
use crate::paths::{existing, names_in};

/// `None` if there is nothing at that path.
pub fn propose_if_present(typed: &Path, access: Access, source: &Source, caller: &Caller) -> Option<PathProposal> {
    let typed = caller.locate(typed);
    Some(PathProposal { found: existing(&typed).ok()?, typed, access, source: source.clone() })
}

/// A final `*` stands for the rest of a name.
fn matching(pattern: &Path, caller: &Caller) -> Vec<PathBuf> {
    let start = pattern.file_name().and_then(|name| name.to_str()?.strip_suffix('*'));
    let (Some(start), Some(folder)) = (start, pattern.parent()) else { return vec![pattern.to_owned()] };
    let mut names: Vec<String> = names_in(&caller.locate(folder)).filter(|name| name.starts_with(start)).collect();
    names.sort();
    names.into_iter().map(|name| folder.join(name)).collect()
}

/// `args` are the server's own.
pub fn propose(
    preset: &Preset,
    source: Source,
    args: &[String],
    settings: &Settings,
    caller: &Caller,
) -> PresetProposal {
    let variable = |name: &str| {
        let is_passed = preset.env.iter().any(|own| own.to_string() == name);
        let value =
            settings.variables().value(name).or(if is_passed { settings.environment().get(name) } else { None });
        Some(value?.to_str()?.to_owned())
    };
    let (mut paths, mut named_paths) = (Vec::new(), Vec::new());
    for (listed, places, access) in
        [(&preset.write, &preset.write_named, Access::Write), (&preset.read, &preset.read_named, Access::Read)]
    {
        paths.extend(
            listed
                .iter()
                .flat_map(|it| matching(it, caller))
                .filter_map(|path| propose_if_present(&path, access, &source, caller)),
        );
        for place in places {
            let values = named_values(place, args, variable);
            let found = values.iter().filter_map(|it| propose_if_present(it.as_ref(), access, &Source::Entry, caller));
            named_paths.extend(found.map(|proposal| (proposal, place == "*")));
        }
    }
    let urls = preset.allow_named.iter().flat_map(|place| named_values(place, args, variable));
    let found_variables = preset.find.iter().filter_map(|(name, paths)| {
        let mut paths = paths.iter().map(|path| caller.dirs.expand(path));
        Some((name.to_string(), paths.find(|path| path.is_absolute() && path.exists())?))
    });
    PresetProposal {
        named_hosts: urls.filter_map(|url| rule_for(&url)).collect(),
        found_variables: found_variables.collect(),
        preset: preset.clone(),
        difference: None,
        source,
        paths,
        named_paths,
    }
}
