//! uv's indexes and `find-links`: which are in effect, and how uv in a sandbox is told of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use bulkhead_settings::Url;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{CONFIG, DEFAULT, DEFAULT_URL, EXTRA_URLS, File, LINKS, OTHERS, PUBLIC, is_true, not_understood};
use crate::registry::{Registry, Surroundings, Variables, canonical, credentials_in, without_credentials};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Index {
    name: Option<String>,
    pub url: String,
    pub default: bool,
    explicit: bool,
    format: Option<String>,
    pub authenticate: Option<String>,
    /// `false` for an index that gives no dates, which the general cutoff would leave with no package.
    #[serde(rename = "exclude-newer")]
    exclude_newer: Value,
    #[serde(flatten)]
    pub others: BTreeMap<String, IgnoredAny>,
    #[serde(skip)]
    is_from_file: bool,
    /// Whether `index-url` or `extra-index-url` gives it, as a key or a variable. Those rank below all other indexes.
    #[serde(skip)]
    is_by_url_setting: bool,
    /// Whether a server's own command or entry gives it.
    #[serde(skip)]
    is_chosen: bool,
    /// Whether it is PyPI only because nothing names another.
    #[serde(skip)]
    is_implied: bool,
}

impl Index {
    /// `entry` is `URL` or `NAME=URL`.
    fn of(entry: &str, default: bool) -> Self {
        let named = entry.split_once('=').filter(|(name, _)| !name.contains([':', '/']));
        let (name, url) = named.map_or((None, entry), |(name, url)| (Some(name.to_owned()), url));
        Self { name, url: url.into(), default, ..Self::default() }
    }

    fn entry(&self) -> String {
        self.name.as_ref().map_or(self.url.clone(), |name| format!("{name}={}", self.url))
    }

    fn entry_without_credentials(&self) -> String {
        Self { url: without_credentials(&self.url), ..self.clone() }.entry()
    }

    /// For a file, without its credentials.
    fn table(&self) -> String {
        let Self { name, url, default, explicit, format, .. } = self;
        let name = name.as_deref().map(|name| format!("name = {}\n", Value::from(name))).unwrap_or_default();
        let [url, format] = [without_credentials(url), format.clone().unwrap_or("simple".into())].map(Value::from);
        let cutoff =
            if self.has_own_cutoff() { format!("exclude-newer = {}\n", self.exclude_newer) } else { String::new() };
        format!("[[index]]\n{name}url = {url}\ndefault = {default}\nexplicit = {explicit}\nformat = {format}\n{cutoff}")
    }

    fn has_own_cutoff(&self) -> bool {
        self.exclude_newer.is_boolean() || self.exclude_newer.is_string()
    }

    /// Whether it can be said in a variable.
    fn is_plain(&self) -> bool {
        let is_simple = self.format.as_deref().is_none_or(|format| format == "simple");
        !self.explicit && is_simple && !self.url.contains(' ') && !self.has_own_cutoff()
    }

    pub fn credential_variables(&self) -> Option<[String; 2]> {
        let name = self.name.as_ref()?.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Some(["USERNAME", "PASSWORD"].map(|part| format!("UV_INDEX_{name}_{part}")))
    }
}

/// What the settings say of where packages come from. Earlier ones count before later ones.
#[derive(Default)]
pub struct Sources {
    pub indexes: Vec<Index>,
    pub links: Vec<String>,
    no_index: Option<bool>,
}

impl Sources {
    pub fn add_variables(&mut self, variables: &Variables, is_chosen: bool) {
        let value = |name: &str| variables.get(name).filter(|value| !value.is_empty());
        for (variable, is_by_url_setting) in [(OTHERS, false), (EXTRA_URLS, true)] {
            for entry in value(variable).iter().flat_map(|list| split_list(list, char::is_whitespace)) {
                if entry.is_empty() {
                    continue;
                }
                self.indexes.push(Index { is_chosen, is_by_url_setting, ..Index::of(entry, false) });
            }
        }
        if let Some(entry) = value(DEFAULT).or(value(DEFAULT_URL)) {
            self.indexes.push(Index {
                is_chosen,
                is_by_url_setting: value(DEFAULT).is_none(),
                ..Index::of(entry, true)
            });
        }
        self.links.extend(value(LINKS).iter().flat_map(|list| split_list(list, |c| c == ',')).map(str::to_owned));
        self.no_index = self.no_index.or(value("UV_NO_INDEX").map(|value| is_true(value)));
    }

    /// A relative path in a file starts at that file's folder.
    pub fn add_file(&mut self, file: &File, folder: &Path) {
        let anchored = |url: &String| {
            if Url::parse_lenient(url).is_some() { url.clone() } else { folder.join(url).display().to_string() }
        };
        let older =
            file.extra_index_url.iter().map(|url| (url, false)).chain(file.index_url.iter().map(|url| (url, true)));
        let indexes = file
            .index
            .iter()
            .cloned()
            .chain(older.map(|(url, default)| Index { is_by_url_setting: true, ..Index::of(url, default) }));
        self.indexes.extend(indexes.map(|index| Index { url: anchored(&index.url), is_from_file: true, ..index }));
        self.links.extend(file.find_links.iter().map(anchored));
        self.no_index = self.no_index.or(file.no_index);
    }

    /// A flag or a variable can give the name of an index in a file, in place of its address.
    fn by_name(&self, index: &Index) -> Index {
        match self.indexes.iter().find(|it| it.is_from_file && it.name.as_ref() == Some(&index.url)) {
            Some(named) => Index { default: index.default, explicit: false, ..named.clone() },
            None => index.clone(),
        }
    }

    /// In the order in which they are searched, with the default last.
    pub fn in_effect(&self) -> Vec<Index> {
        let (mut urls, mut names) = (BTreeSet::new(), BTreeSet::new());
        let mut all: Vec<Index> = self.indexes.iter().map(|index| self.by_name(index)).collect();
        all.retain(|index| index.name.as_ref().is_none_or(|name| names.insert(name.clone())));
        let default = all
            .iter()
            .find(|index| index.default)
            .cloned()
            .unwrap_or_else(|| Index { is_implied: true, ..Index::of(PUBLIC, true) });
        all.retain(|index| !index.default && !index.explicit && urls.insert(index.entry_without_credentials()));
        all.push(default);
        if self.no_index == Some(true) { Vec::new() } else { all }
    }
}

/// Splits a list of URLs and paths, but not inside a password, whose halves would then pass for two harmless entries.
fn split_list(list: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut entries: Vec<Range<usize>> = Vec::new();
    let (mut start, mut last_url) = (0, None);
    for piece in list.split_inclusive(is_separator) {
        let text = piece.strip_suffix(is_separator).unwrap_or(piece);
        let end = start + text.len();
        if Url::parse_lenient(text).is_some() {
            last_url = Some(entries.len());
            entries.push(start..end);
        } else if let Some(url) = last_url
            && text.contains('@')
            && !text.starts_with('/')
        {
            entries.truncate(url + 1);
            entries[url].end = end;
        } else {
            entries.push(start..end);
        }
        start += piece.len();
    }
    entries.into_iter().map(|range| &list[range]).collect()
}

pub fn add_indexes(registry: &mut Registry, indexes: &[Index], surroundings: &Surroundings, chosen: &Variables) {
    for index in indexes {
        registry.refuse_unescaped_credentials(&index.url);
        if !index.explicit {
            add_place(registry, &index.url, index.is_chosen, surroundings);
        }
        // Credentials go by the index's name, which a command could give to any host.
        let source = if index.is_chosen { chosen } else { surroundings.variables };
        for variable in index.credential_variables().into_iter().flatten() {
            if let Some(value) = chosen.get(&variable).or(source.get(&variable)) {
                registry.credentials.insert(variable, value.clone());
            }
        }
    }
    tell_installer(registry, indexes);
    registry.for_launcher = Some(for_launcher(indexes));
}

/// The variables and the file for the real launcher. It also reads the files of its project, its script and its flags,
/// so each index keeps the form, and with that the rank, which the user has given it.
fn for_launcher(indexes: &[Index]) -> (Variables, String) {
    let (mut variables, mut tables, mut extra_urls) = (Variables::new(), String::new(), Vec::new());
    let mut keys = if indexes.is_empty() { "no-index = true\n".to_owned() } else { String::new() };
    for index in indexes.iter().filter(|index| !index.is_implied) {
        let url = Value::from(without_credentials(&index.url));
        if !index.is_from_file {
            let name = match (index.default, index.is_by_url_setting) {
                (true, true) => DEFAULT_URL,
                (true, false) => DEFAULT,
                (false, true) => EXTRA_URLS,
                (false, false) => OTHERS,
            };
            add_to_list(variables.entry(name.into()).or_default(), &index.entry_without_credentials());
        } else if !index.is_by_url_setting {
            tables += &index.table();
        } else if index.default {
            keys += &format!("index-url = {url}\n");
        } else {
            extra_urls.push(url);
        }
    }
    (variables, format!("{keys}extra-index-url = {}\n{tables}", Value::from(extra_urls)))
}

fn add_to_list(list: &mut String, entry: &str) {
    *list = format!("{list} {entry}").trim_start().into();
}

/// In variables, unless an index needs a file: then those that the user has in a file go into one.
fn tell_installer(registry: &mut Registry, indexes: &[Index]) {
    let needs_file = indexes.is_empty() || !indexes.iter().all(Index::is_plain);
    let mut config = if indexes.is_empty() { "no-index = true\n".to_owned() } else { String::new() };
    let mut in_variables = BTreeMap::<&str, (String, String)>::new();
    for (number, mut index) in indexes.iter().cloned().enumerate() {
        if needs_file && (index.is_from_file || index.url == PUBLIC && !index.is_chosen) {
            index.name.get_or_insert_with(|| format!("index-{number}"));
            move_credentials_to_variables(&index, registry);
            config += &index.table();
        } else {
            let (list, clean) = in_variables.entry(if index.default { DEFAULT } else { OTHERS }).or_default();
            add_to_list(list, &index.entry());
            add_to_list(clean, &index.entry_without_credentials());
        }
    }
    for (variable, (value, clean)) in in_variables {
        set_with_credentials(registry, variable, value, clean);
    }
    if needs_file {
        registry.files.insert(CONFIG.into(), config);
    }
}

fn move_credentials_to_variables(index: &Index, registry: &mut Registry) {
    if let Some((credentials, variables)) = credentials_in(&index.url).zip(index.credential_variables()) {
        let parts = credentials
            .splitn(2, ':')
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned());
        registry.credentials.extend(variables.into_iter().zip(parts));
    }
}

pub fn add_links(registry: &mut Registry, mut links: Vec<String>, surroundings: &Surroundings, chosen: &Variables) {
    let mut seen = BTreeSet::new();
    links.retain(|link| seen.insert(link.clone()));
    for link in &links {
        registry.refuse_unescaped_credentials(link);
        add_place(
            registry,
            link,
            chosen.get(LINKS).is_some_and(|list| list.split(',').any(|it| it == link)),
            surroundings,
        );
        if link.contains(',') {
            registry.refuse(not_understood("find-links", "uv's settings", "give it a path that has no comma"));
        }
    }
    if !links.is_empty() {
        let clean: Vec<String> = links.iter().map(|link| without_credentials(link)).collect();
        set_with_credentials(registry, LINKS, links.join(","), clean.join(","));
    }
}

fn set_with_credentials(registry: &mut Registry, variable: &str, value: String, clean: String) {
    if value != clean {
        registry.credentials.insert(variable.into(), value);
    }
    registry.settings.insert(variable.into(), clean);
}

/// `place` is an address, or a path on this machine.
fn add_place(registry: &mut Registry, place: &str, is_chosen: bool, surroundings: &Surroundings) {
    registry.urls.push(canonical(place));
    if Url::parse_lenient(place).is_some() && !place.starts_with("file://") {
        return;
    }
    let text = place
        .strip_prefix("file://")
        .map_or(place.into(), |rest| percent_encoding::percent_decode_str(rest).decode_utf8_lossy());
    // An install's own code can read it, so only the user's own variables and files can name one.
    let is_the_users =
        !is_chosen || surroundings.variables.iter().any(|(name, it)| name.starts_with("UV_") && it.contains(place));
    match Path::new(&*text).canonicalize() {
        Ok(path) if is_the_users && text.starts_with('/') && !surroundings.home.starts_with(&path) => registry.local_sources.push(text.into_owned().into()),
        Err(error) if text.starts_with('/') && is_the_users => registry.refuse(format!("uv takes packages from {text}: {error}\n  check that path")),
        _ => registry.refuse(format!(
            "uv takes packages from {text}, which an install may not read\n  name a folder of its own, by its full path, in ~/.config/uv/uv.toml"
        )),
    }
}
