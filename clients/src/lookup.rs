//! Finds how a config starts a wrapped server.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_settings::remote::is_remote;

use crate::Site;
use crate::document::{Format, Kind, Node};
use crate::entry::{self, Entry, Stdio, Transport, start_of_wrapped};

pub struct WrappedEntry {
    /// What follows `bulkhead run`, without the name.
    pub arguments: Vec<String>,
    /// Without those that the client would fill in.
    pub variables: Vec<(String, String)>,
    /// Where the client starts it, if the config says.
    pub directory: Option<PathBuf>,
}

impl WrappedEntry {
    pub fn is_remote(&self) -> bool {
        self.arguments.iter().skip_while(|word| *word != "--").nth(1).is_some_and(|first| is_remote(first))
    }
}

/// By the name that its `--name` gives it. One for the project around `here` wins, and one for another comes last.
pub fn wrapped_entry(text: &str, format: Format, name: &str, here: &Path) -> Option<WrappedEntry> {
    let root = format.parse(text.trim_start_matches('\u{feff}')).ok()?;
    let mut entries = entry::entries(&root);
    entries.sort_by_key(|entry| entry.project.map_or(1, |project| if here.starts_with(project) { 0 } else { 2 }));
    entries.into_iter().find_map(|entry| {
        let Transport::Stdio(stdio) = entry.transport else { return None };
        let words = stdio.texts();
        let at = words[..start_of_wrapped(&words)?].windows(2).position(|pair| pair == ["--name", name])?;
        let steps: Vec<&str> = entry.project.into_iter().chain(stdio.table.get("cwd").and_then(Node::text)).collect();
        Some(WrappedEntry {
            directory: (!steps.is_empty()).then(|| steps.iter().collect()),
            arguments: words[2..at].iter().chain(&words[at + 2..]).map(|word| (*word).to_owned()).collect(),
            variables: variables(&stdio, |value| value.to_owned()),
        })
    })
}

/// For each entry, in the order of [`wrap`](crate::wrap)'s findings: how the client starts it, if it is wrapped.
pub fn starts_as_written(text: &str, format: Format, site: &Site) -> Result<Vec<Option<WrappedEntry>>> {
    let root = format.parse(text.trim_start_matches('\u{feff}'))?;
    Ok(entry::entries(&root).iter().map(|entry| expected_start(entry, site)).collect())
}

/// The same for only those that are wrapped, and that their entries do not turn off.
pub fn enabled_starts(text: &str, format: Format, site: &Site) -> Result<Vec<WrappedEntry>> {
    let root = format.parse(text.trim_start_matches('\u{feff}'))?;
    let is_enabled = |entry: &&Entry| {
        let Transport::Stdio(stdio) = &entry.transport else { return false };
        let has =
            |key, wanted| stdio.table.get(key).is_some_and(|it| matches!(it.kind, Kind::Switch(own) if own == wanted));
        !has("disabled", true) && !has("enabled", false)
    };
    Ok(entry::entries(&root).iter().filter(is_enabled).filter_map(|entry| expected_start(entry, site)).collect())
}

/// How the client will start an entry, as far as `site` tells. Its arguments include `--name`.
pub(crate) fn expected_start(entry: &Entry, site: &Site) -> Option<WrappedEntry> {
    let Transport::Stdio(stdio) = &entry.transport else { return None };
    let (words, site) = (stdio.texts(), site.for_project(entry.project));
    start_of_wrapped(&words)?;
    let filled_in = |text: &str| match site.resolve(text, None) {
        Some(Ok(path)) if text.starts_with(['$', '{']) => path.display().to_string(),
        _ => text.to_owned(),
    };
    Some(WrappedEntry {
        arguments: words[2..].iter().map(|word| filled_in(word)).collect(),
        variables: variables(stdio, filled_in),
        directory: site.working_folder(stdio).or(site.project.clone()),
    })
}

fn variables(stdio: &Stdio, fill_in: impl Fn(&str) -> String) -> Vec<(String, String)> {
    let fields = ["env", "environment"].into_iter().filter_map(|key| stdio.table.get(key)).flat_map(Node::fields);
    let variables = fields.filter_map(|field| Some((field.key.clone(), fill_in(field.value.text()?))));
    let is_known =
        |value: &str| !value.starts_with('$') && !["${", "{env:", "{file:"].iter().any(|it| value.contains(it));
    variables.filter(|(_, value)| is_known(value)).collect()
}
