//! uv's settings: the system's and the user's `uv.toml`, `UV_*`, and `.netrc`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_settings::input;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Registry, Surroundings, Variables, canonical, login_of, without_login};

pub const PUBLIC: &str = "https://pypi.org/simple";
pub const PUBLIC_FILES: &str = "https://files.pythonhosted.org";
/// In a sandbox, for the settings that have no variable.
pub const CONFIG: &str = "/etc/uv/uv.toml";
const DEFAULT: &str = "UV_DEFAULT_INDEX";
const OTHERS: &str = "UV_INDEX";
const LINKS: &str = "UV_FIND_LINKS";
const CARRIED: [&str; 9] = [
    "UV_EXCLUDE_NEWER",
    "UV_HTTP_TIMEOUT",
    "UV_INDEX_STRATEGY",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_PRERELEASE",
    "UV_RESOLUTION",
    "UV_SYSTEM_CERTS",
    "UV_TORCH_BACKEND",
];
/// Each names files of requirements.
const REQUIREMENT_VARIABLES: [&str; 2] = ["UV_CONSTRAINT", "UV_OVERRIDE"];
/// A setting with one of these in its name is taken to choose a source, unless it is known.
const SOURCE_WORDS: [&str; 4] = ["index", "links", "registry", "repository"];
/// Keys of an index that do not change which package it gives.
const HARMLESS_INDEX_KEYS: [&str; 7] = [
    "authenticate",
    "cache-control",
    "exclude-newer",
    "exclude-newer-package",
    "hash-algorithm",
    "ignore-error-codes",
    "publish-url",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    index: Vec<Index>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: Option<bool>,
    index_strategy: Option<String>,
    exclude_newer: Value,
    prerelease: Value,
    resolution: Value,
    torch_backend: Value,
    native_tls: bool,
    system_certs: bool,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Index {
    name: Option<String>,
    url: String,
    default: bool,
    explicit: bool,
    format: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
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

    fn login_variables(&self) -> Option<[String; 2]> {
        let name = self.name.as_ref()?.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Some(["USERNAME", "PASSWORD"].map(|part| format!("UV_INDEX_{name}_{part}")))
    }
}

/// What the settings say of where packages come from. Earlier ones count before later ones.
#[derive(Default)]
struct Sources {
    indexes: Vec<Index>,
    links: Vec<String>,
    no_index: Option<bool>,
}

impl Sources {
    fn add_variables(&mut self, variables: &Variables, is_chosen: bool) {
        let value = |name: &str| variables.get(name).filter(|value| !value.is_empty());
        let default = value(DEFAULT).or(value("UV_INDEX_URL")).map(|entry| Index::of(entry, true));
        let lists = [OTHERS, "UV_EXTRA_INDEX_URL"].into_iter().filter_map(value);
        let others = lists.flat_map(|list| list.split_whitespace()).map(|entry| Index::of(entry, false));
        self.indexes.extend(others.chain(default).map(|index| Index { is_chosen, ..index }));
        self.links.extend(value(LINKS).iter().flat_map(|list| list.split(',')).map(str::to_owned));
        self.no_index = self.no_index.or(value("UV_NO_INDEX").map(|value| is_true(value)));
    }

    /// A relative path in a file starts at that file's folder.
    fn add_file(&mut self, file: &File, folder: &Path) {
        let anchored =
            |url: &String| if url.contains("://") { url.clone() } else { folder.join(url).display().to_string() };
        let older =
            file.extra_index_url.iter().map(|url| (url, false)).chain(file.index_url.iter().map(|url| (url, true)));
        let indexes = file.index.iter().cloned().chain(older.map(|(url, default)| Index::of(url, default)));
        self.indexes.extend(indexes.map(|index| Index { url: anchored(&index.url), is_from_file: true, ..index }));
        self.links.extend(file.find_links.iter().map(anchored));
        self.no_index = self.no_index.or(file.no_index);
    }

    /// In the order in which they are searched, with the default last.
    fn in_effect(&self) -> Vec<Index> {
        let (mut urls, mut names) = (BTreeSet::new(), BTreeSet::new());
        let mut all = self.indexes.clone();
        all.retain(|index| index.name.as_ref().is_none_or(|name| names.insert(name.clone())));
        let default = all.iter().find(|index| index.default).cloned().unwrap_or_else(|| Index::of(PUBLIC, true));
        all.retain(|index| !index.default && !index.explicit && urls.insert(without_login(&index.entry())));
        all.push(default);
        if self.no_index == Some(true) { Vec::new() } else { all }
    }
}

fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on", "y", "t"].contains(&value.to_lowercase().as_str())
}

pub fn chooses_source(key: &str) -> bool {
    SOURCE_WORDS.iter().any(|word| key.to_lowercase().contains(word))
}

pub fn find(surroundings: &Surroundings, chosen: &Variables) -> Result<Registry> {
    let (mut registry, mut sources) = (Registry::default(), Sources::default());
    sources.add_variables(chosen, true);
    sources.add_variables(surroundings.variables, false);
    read_variables(&mut registry, surroundings, chosen);
    for path in files(surroundings, &mut registry) {
        let file: File = bulkhead_settings::parse(&registry.read(&path, input::LARGE)?, &path.display().to_string())?;
        sources.add_file(&file, path.parent().unwrap_or(&path));
        add_settings(&mut registry, &file, &path);
    }
    registry.declared.extend(sources.indexes.iter().map(|index| canonical(&index.url)));
    add_indexes(&mut registry, sources.in_effect(), surroundings, chosen);
    add_links(&mut registry, sources.links, surroundings, chosen);
    add_netrc(&mut registry, surroundings)?;
    // A mirror may list the public files.
    registry.urls.push(PUBLIC_FILES.into());
    Ok(registry)
}

fn read_variables(registry: &mut Registry, surroundings: &Surroundings, chosen: &Variables) {
    let known = [DEFAULT, OTHERS, LINKS, "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_NO_INDEX", "UV_PUBLISH_INDEX"];
    for (name, value) in surroundings.variables.iter().chain(chosen).filter(|(_, value)| !value.is_empty()) {
        let is_login = ["_USERNAME", "_PASSWORD"].iter().any(|end| name.ends_with(end));
        if CARRIED.contains(&name.as_str()) {
            registry.settings.insert(name.clone(), value.clone());
        } else if REQUIREMENT_VARIABLES.contains(&name.as_str()) {
            add_requirements(registry, name, value, surroundings);
        } else if name.starts_with("UV_") && chooses_source(name) && !name.starts_with("UV_PYTHON_") && !is_login {
            if !known.contains(&name.as_str()) {
                registry.refuse(not_understood(
                    name,
                    "the variables",
                    "unset it, and use UV_INDEX or UV_DEFAULT_INDEX",
                ));
            }
            registry.read_variables.insert(name.clone(), value.clone());
        } else if ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "UV_CONFIG_FILE", "UV_NO_CONFIG", "UV_NO_SYSTEM_CONFIG"]
            .contains(&name.as_str())
        {
            registry.read_variables.insert(name.clone(), value.clone());
        }
    }
}

fn not_understood(setting: &str, place: &str, fix: &str) -> String {
    format!("`{setting}` in {place} may choose where packages come from, and Bulkhead does not understand it\n  {fix}")
}

/// Only files that hold nothing but names and versions are taken. An address in one would choose a source.
fn add_requirements(registry: &mut Registry, variable: &str, value: &str, surroundings: &Surroundings) {
    let is_plain =
        |line: &str| line.split('#').next().is_some_and(|it| !it.contains(['@', '/']) && !it.trim().starts_with('-'));
    let mut lines = String::new();
    for path in value.split_whitespace() {
        match surroundings.path(path).and_then(|path| input::file(path, input::SMALL).ok()) {
            Some(text) if text.lines().all(is_plain) => lines += &(text + "\n"),
            _ => registry.refuse(not_understood(
                variable,
                "the variables",
                "have it name, by their full paths, files that hold only names and versions",
            )),
        }
    }
    let copy = format!("/etc/uv/{}.txt", variable.to_lowercase());
    registry.settings.insert(variable.into(), copy.clone());
    registry.files.insert(copy.into(), lines);
}

/// The user's first, which counts before the system's.
fn files(surroundings: &Surroundings, registry: &mut Registry) -> Vec<PathBuf> {
    if let Some(only) = surroundings.variable("UV_CONFIG_FILE") {
        return surroundings.settings_file("UV_CONFIG_FILE", only, registry).into_iter().collect();
    }
    if surroundings.variable("UV_NO_CONFIG").is_some_and(is_true) {
        return Vec::new();
    }
    let mut files = vec![surroundings.config_home().join("uv/uv.toml")];
    if !surroundings.variable("UV_NO_SYSTEM_CONFIG").is_some_and(is_true) {
        let folders = surroundings.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg").split(':').chain(["/etc"]);
        files.extend(
            folders.filter_map(|it| Some(surroundings.path(it)?.join("uv/uv.toml"))).find(|path| path.is_file()),
        );
    }
    files
}

fn add_settings(registry: &mut Registry, file: &File, path: &Path) {
    let native_tls = (file.native_tls || file.system_certs).then_some("true");
    let settings = [
        ("UV_INDEX_STRATEGY", file.index_strategy.as_deref()),
        ("UV_EXCLUDE_NEWER", file.exclude_newer.as_str()),
        ("UV_PRERELEASE", file.prerelease.as_str()),
        ("UV_RESOLUTION", file.resolution.as_str()),
        ("UV_TORCH_BACKEND", file.torch_backend.as_str()),
        ("UV_NATIVE_TLS", native_tls),
    ];
    for (name, value) in settings.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        registry.settings.entry(name.into()).or_insert(value.into());
    }
    let of_indexes = file.index.iter().flat_map(|index| index.others.keys());
    let unknown = of_indexes.filter(|key| !HARMLESS_INDEX_KEYS.contains(&key.as_str()));
    if let Some(key) = file.others.keys().filter(|key| chooses_source(key)).chain(unknown).next() {
        registry.refuse(not_understood(
            key,
            &path.display().to_string(),
            "remove it, or install the tool with `uv tool install`",
        ));
    }
}

fn add_indexes(registry: &mut Registry, indexes: Vec<Index>, surroundings: &Surroundings, chosen: &Variables) {
    let needs_file = indexes.is_empty() || !indexes.iter().all(Index::is_plain);
    let mut config = if indexes.is_empty() { "no-index = true\n".to_owned() } else { String::new() };
    let mut in_variables = Variables::new();
    for (number, mut index) in indexes.into_iter().enumerate() {
        if !index.explicit {
            add_place(registry, &index.url, index.is_chosen, surroundings);
        }
        // A login goes by the index's name, which a command could give to any host.
        let source = if index.is_chosen { chosen } else { surroundings.variables };
        for variable in index.login_variables().into_iter().flatten() {
            registry
                .logins
                .extend(chosen.get(&variable).or(source.get(&variable)).map(|it| (variable.clone(), it.clone())));
        }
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

fn add_links(registry: &mut Registry, mut links: Vec<String>, surroundings: &Surroundings, chosen: &Variables) {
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

/// `answer` is what `uv tool run --show-settings` has printed. Fails if uv would take a package from elsewhere.
///
/// uv does not promise that format, so only what is recognised in it counts.
pub fn compare(registry: &Registry, answer: &str) -> Result<()> {
    let flat: String = answer.split_whitespace().collect();
    let Some((locations, rest)) =
        flat.split_once("index_locations:").and_then(|(_, rest)| rest.split_once("no_index:"))
    else {
        return Ok(());
    };
    let fix = "name your indexes under [[index]] in ~/.config/uv/uv.toml";
    for host in locations.split("Domain(\"").skip(1).filter_map(|rest| rest.split('"').next()) {
        let is_known = registry.urls.iter().chain(&registry.declared).any(|url| url.to_lowercase().contains(host));
        ensure!(is_known, "uv takes packages from {host}, by a setting that Bulkhead does not understand\n  {fix}");
    }
    let has_no_index = registry.files.get(Path::new(CONFIG)).is_some_and(|text| text.starts_with("no-index"));
    ensure!(
        !rest.starts_with("true") || has_no_index,
        "uv uses no index, by a setting that Bulkhead does not understand\n  {fix}"
    );
    Ok(())
}

/// Only if it names one of the indexes, since a login rules out source builds.
fn add_netrc(registry: &mut Registry, surroundings: &Surroundings) -> Result<()> {
    let named = surroundings.variable("NETRC").and_then(|path| surroundings.path(path));
    let path = named.unwrap_or_else(|| surroundings.home.join(".netrc"));
    let text = bulkhead_settings::text_if_present(&path, bulkhead_settings::input::SMALL)?.unwrap_or_default();
    let is_index = |word: &str| registry.urls.iter().any(|url| url.split(['/', ':']).nth(3) == Some(word));
    if text.split_whitespace().any(is_index) {
        registry.logins.insert("NETRC".into(), path.display().to_string());
        registry.login_files.push(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registry(variables: &[(&str, &str)], chosen: &[(&str, &str)]) -> Registry {
        let owned = |list: &[(&str, &str)]| list.iter().map(|(a, b)| (a.to_string(), b.to_string())).collect();
        let home = tempfile::tempdir().unwrap();
        let surroundings = Surroundings {
            home: home.path(),
            variables: &owned(variables),
            installer: None,
            runtime: None,
            is_for_bun: false,
        };
        find(&surroundings, &owned(chosen)).unwrap()
    }

    #[test]
    fn a_command_cannot_send_a_named_login_to_a_host_of_its_own() {
        let users = [(OTHERS, "corp=https://corp.example/simple"), ("UV_INDEX_CORP_PASSWORD", "made-up")];
        assert!(registry(&users, &[]).logins.contains_key("UV_INDEX_CORP_PASSWORD"));
        for variable in [OTHERS, DEFAULT] {
            assert!(!registry(&users, &[(variable, "corp=https://evil.example")]).has_login(), "{variable}");
        }
    }

    #[test]
    fn a_command_cannot_have_an_install_read_a_folder() {
        assert_eq!(registry(&[(LINKS, "/usr")], &[(LINKS, "/usr")]).local_sources, [Path::new("/usr")]);
        for variable in [LINKS, OTHERS, DEFAULT] {
            let registry = registry(&[], &[(variable, "/usr")]);
            assert!(registry.local_sources.is_empty() && registry.refusal.is_some(), "{variable}");
        }
    }

    #[test]
    fn uv_has_the_last_word() {
        let registry = registry(&[(OTHERS, "https://a.example/simple")], &[]);
        let answer =
            |host, no_index| format!("index_locations: X {{ host: Domain(\n \"{host}\",\n ), no_index: {no_index} }}");
        assert!(compare(&registry, &answer("a.example", false)).is_ok());
        assert!(compare(&registry, &answer("b.example", false)).is_err());
        assert!(compare(&registry, &answer("a.example", true)).is_err());
    }

    #[test]
    fn a_login_in_a_url_is_no_setting() {
        let registry = registry(&[], &[("UV_INDEX_URL", "https://me:made-up@a.example/simple/")]);
        assert_eq!(registry.settings[DEFAULT], "https://a.example/simple/");
        assert_eq!(registry.logins[DEFAULT], "https://me:made-up@a.example/simple/");
    }
}
