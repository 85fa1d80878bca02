//! Finds on this machine what a profile or the catalog's entry names.

use std::path::{Path, PathBuf};

use bulkhead_egress::Rule;
use bulkhead_policy::proposals::{Access, PathProposal, PresetProposal};
use bulkhead_policy::{Binding, Preset, Settings, Source, named_values, rule_for};

use super::caller::Caller;
use super::named_hosts::NamedHosts;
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
    let hosts = NamedHosts { args, variable: &variable, caller };
    let found_variables = preset.find.iter().filter_map(|(name, paths)| {
        let mut paths = paths.iter().map(|path| caller.dirs.expand(path));
        Some((name.to_string(), paths.find(|path| path.is_absolute() && path.exists())?))
    });
    let mut for_this_command = preset.clone();
    if preset.project_unless_named.iter().any(|place| !named_values(place, args, variable).is_empty()) {
        for_this_command.project = None;
    }
    PresetProposal {
        named_hosts: named_hosts(preset, &hosts),
        named_secrets: named_secrets(preset, &hosts),
        found_variables: found_variables.collect(),
        preset: for_this_command,
        difference: None,
        source,
        paths,
        named_paths,
    }
}

fn named_hosts(preset: &Preset, hosts: &NamedHosts) -> Vec<Rule> {
    let mut urls = Vec::new();
    for place in &preset.allow_named {
        // With no scheme, `api.yaml` could be a host or a file.
        if place == "*" || preset.read_named.contains(place) || preset.write_named.contains(place) {
            urls.extend(named_values(place, hosts.args, hosts.variable));
        } else {
            urls.extend(hosts.urls(place));
        }
    }
    urls.iter().filter_map(|url| rule_for(url)).collect()
}

/// `None` if the command sends a secret where the gate cannot put it in.
fn named_secrets(preset: &Preset, hosts: &NamedHosts) -> Option<Vec<Binding>> {
    let is_named = |place: &String| hosts.args.contains(place) || !hosts.urls(place).is_empty();
    if preset.hold_if_named.iter().any(is_named) {
        return None;
    }
    let mut bindings = Vec::new();
    for (variable, place) in preset.secret_named.iter().filter_map(|it| it.split_once('@')) {
        for url in hosts.urls(place) {
            if !url.starts_with("https://") {
                return None;
            }
            bindings.push(format!("{variable}@{}", rule_for(&url)?.or_private()).parse().ok()?);
        }
    }
    Some(bindings)
}
