//! uv's indexes and `find-links`: which are in effect, and how uv in a sandbox is told of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{CONFIG, DEFAULT, File, LINKS, OTHERS, PUBLIC, is_true, not_understood};
use crate::registry::{Registry, Surroundings, Variables, canonical, login_of, without_login};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Index {
    name: Option<String>,
    pub url: String,
    pub default: bool,
    explicit: bool,
    format: Option<String>,
    pub authenticate: Option<String>,
    #[serde(flatten)]
    pub others: BTreeMap<String, IgnoredAny>,
    #[serde(skip)]
    is_from_file: bool,
    /// Whether a server's own command or entry gives it.
    #[serde(skip)]
    is_chosen: bool,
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

    /// Whether it can be said in a variable.
    fn is_plain(&self) -> bool {
        !self.explicit && self.format.as_deref().is_none_or(|format| format == "simple") && !self.url.contains(' ')
    }

    pub fn login_variables(&self) -> Option<[String; 2]> {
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
        let default = value(DEFAULT).or(value("UV_INDEX_URL")).map(|entry| Index::of(entry, true));
        let lists = [OTHERS, "UV_EXTRA_INDEX_URL"].into_iter().filter_map(value);
        let others = lists.flat_map(|list| list.split_whitespace()).map(|entry| Index::of(entry, false));
        self.indexes.extend(others.chain(default).map(|index| Index { is_chosen, ..index }));
        self.links.extend(value(LINKS).iter().flat_map(|list| list.split(',')).map(str::to_owned));
        self.no_index = self.no_index.or(value("UV_NO_INDEX").map(|value| is_true(value)));
    }

    /// A relative path in a file starts at that file's folder.
    pub fn add_file(&mut self, file: &File, folder: &Path) {
        let anchored =
            |url: &String| if url.contains("://") { url.clone() } else { folder.join(url).display().to_string() };
        let older =
            file.extra_index_url.iter().map(|url| (url, false)).chain(file.index_url.iter().map(|url| (url, true)));
        let indexes = file.index.iter().cloned().chain(older.map(|(url, default)| Index::of(url, default)));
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
        let default = all.iter().find(|index| index.default).cloned().unwrap_or_else(|| Index::of(PUBLIC, true));
        all.retain(|index| !index.default && !index.explicit && urls.insert(without_login(&index.entry())));
        all.push(default);
        if self.no_index == Some(true) { Vec::new() } else { all }
    }
}

pub fn add_indexes(registry: &mut Registry, indexes: &[Index], surroundings: &Surroundings, chosen: &Variables) {
    for index in indexes {
        if !index.explicit {
            add_place(registry, &index.url, index.is_chosen, surroundings);
        }
        // A login goes by the index's name, which a command could give to any host.
        let source = if index.is_chosen { chosen } else { surroundings.variables };
        for variable in index.login_variables().into_iter().flatten() {
            if let Some(value) = chosen.get(&variable).or(source.get(&variable)) {
                registry.logins.insert(variable, value.clone());
            }
        }
    }
    tell_uv(registry, indexes, indexes.is_empty() || !indexes.iter().all(Index::is_plain));
    // The real launcher also reads the files of its project, its script and its flags. A variable would overrule those.
    let mut for_launcher = Registry::default();
    tell_uv(&mut for_launcher, indexes, true);
    registry.for_launcher = Some((for_launcher.settings, for_launcher.files));
}

/// In variables, unless `needs_file`: then an index that the user has in a file goes into one.
fn tell_uv(registry: &mut Registry, indexes: &[Index], needs_file: bool) {
    let mut config = if indexes.is_empty() { "no-index = true\n".to_owned() } else { String::new() };
    let mut in_variables = Variables::new();
    for (number, mut index) in indexes.iter().cloned().enumerate() {
        if needs_file && (index.is_from_file || index.url == PUBLIC && !index.is_chosen) {
            index.name.get_or_insert_with(|| format!("index-{number}"));
            config += &table_for(&index, registry);
        } else {
            let list = in_variables.entry(if index.default { DEFAULT } else { OTHERS }.into()).or_default();
            *list = format!("{list} {}", index.entry()).trim_start().into();
        }
    }
    for (variable, value) in in_variables {
        set_with_login(registry, &variable, value);
    }
    if needs_file {
        registry.files.insert(CONFIG.into(), config);
    }
}

/// Its login goes to the variables for its name.
fn table_for(index: &Index, registry: &mut Registry) -> String {
    if let Some((login, variables)) = login_of(&index.url).zip(index.login_variables()) {
        let parts = login
            .splitn(2, ':')
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned());
        registry.logins.extend(variables.into_iter().zip(parts));
    }
    let Index { name, url, default, explicit, format, .. } = index;
    let [name, url, format] =
        [name.clone().unwrap_or_default(), without_login(url), format.clone().unwrap_or("simple".into())]
            .map(Value::from);
    format!("[[index]]\nname = {name}\nurl = {url}\ndefault = {default}\nexplicit = {explicit}\nformat = {format}\n")
}

pub fn add_links(registry: &mut Registry, mut links: Vec<String>, surroundings: &Surroundings, chosen: &Variables) {
    let mut seen = BTreeSet::new();
    links.retain(|link| seen.insert(link.clone()));
    for link in &links {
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
        set_with_login(registry, LINKS, links.join(","));
    }
}

fn set_with_login(registry: &mut Registry, variable: &str, value: String) {
    let clean = value.split(',').map(without_login).collect::<Vec<_>>().join(",");
    if value != clean {
        registry.logins.insert(variable.into(), value);
    }
    registry.settings.insert(variable.into(), clean);
}

/// `place` is an address, or a path on this machine.
fn add_place(registry: &mut Registry, place: &str, is_chosen: bool, surroundings: &Surroundings) {
    registry.urls.push(canonical(place));
    if place.contains("://") && !place.starts_with("file://") {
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
