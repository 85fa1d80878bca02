//! uv's settings: the system's and the user's `uv.toml`, and `UV_*`.

mod credentials;
mod indexes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_settings::input;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::indexes::{Index, Sources, add_indexes, add_links};
use super::{Registry, Surroundings, Variables, canonical};

pub const PUBLIC: &str = "https://pypi.org/simple";
pub const PUBLIC_FILES: &str = "https://files.pythonhosted.org";
/// In a sandbox, for the settings that have no variable.
pub const CONFIG: &str = "/etc/uv/uv.toml";
const DEFAULT: &str = "UV_DEFAULT_INDEX";
const OTHERS: &str = "UV_INDEX";
const DEFAULT_URL: &str = "UV_INDEX_URL";
const EXTRA_URLS: &str = "UV_EXTRA_INDEX_URL";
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
const HARMLESS_INDEX_KEYS: [&str; 5] =
    ["cache-control", "exclude-newer-package", "hash-algorithm", "ignore-error-codes", "publish-url"];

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
    keyring_provider: Option<String>,
    compile_bytecode: bool,
    native_tls: bool,
    system_certs: bool,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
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
    registry.compiles_bytecode = surroundings.variable("UV_COMPILE_BYTECODE").is_some_and(is_true);
    let mut keyring = surroundings.variable("UV_KEYRING_PROVIDER").map(str::to_owned);
    for path in files(surroundings, &mut registry) {
        let file: File = bulkhead_settings::parse(&registry.read(&path, input::LARGE)?, &path.display().to_string())?;
        sources.add_file(&file, path.parent().unwrap_or(&path));
        add_settings(&mut registry, &file, &path);
        keyring = keyring.or(file.keyring_provider);
    }
    registry.declared.extend(sources.indexes.iter().map(|index| canonical(&index.url)));
    let indexes = sources.in_effect();
    add_indexes(&mut registry, &indexes, surroundings, chosen);
    add_links(&mut registry, sources.links, surroundings, chosen);
    credentials::add(&mut registry, &indexes, keyring.is_some_and(|it| it != "disabled"), surroundings)?;
    // A mirror may list the public files.
    registry.urls.push(PUBLIC_FILES.into());
    Ok(registry)
}

fn read_variables(registry: &mut Registry, surroundings: &Surroundings, chosen: &Variables) {
    let known = [DEFAULT, OTHERS, LINKS, DEFAULT_URL, EXTRA_URLS, "UV_NO_INDEX", "UV_PUBLISH_INDEX"];
    for (name, value) in surroundings.variables.iter().chain(chosen).filter(|(_, value)| !value.is_empty()) {
        let is_credential = ["_USERNAME", "_PASSWORD"].iter().any(|end| name.ends_with(end));
        if CARRIED.contains(&name.as_str()) {
            registry.settings.insert(name.clone(), value.clone());
        } else if REQUIREMENT_VARIABLES.contains(&name.as_str()) {
            add_requirements(registry, name, value, surroundings);
        } else if name.starts_with("UV_") && chooses_source(name) && !name.starts_with("UV_PYTHON_") && !is_credential {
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
    registry.compiles_bytecode |= file.compile_bytecode;
    let native_tls = (file.native_tls || file.system_certs).then_some("true");
    let settings = [
        ("UV_INDEX_STRATEGY", file.index_strategy.as_deref()),
        ("UV_EXCLUDE_NEWER", if file.exclude_newer == false { Some("false") } else { file.exclude_newer.as_str() }),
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

/// Takes away the variables that name indexes.
pub fn remove_indexes(settings: &mut Variables) {
    settings.retain(|name, _| ![DEFAULT, OTHERS].contains(&name.as_str()));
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
    fn a_command_cannot_send_named_credentials_to_a_host_of_its_own() {
        let users = [(OTHERS, "corp=https://corp.example/simple"), ("UV_INDEX_CORP_PASSWORD", "made-up")];
        assert!(registry(&users, &[]).credentials.contains_key("UV_INDEX_CORP_PASSWORD"));
        for variable in [OTHERS, DEFAULT] {
            assert!(!registry(&users, &[(variable, "corp=https://evil.example")]).has_credentials(), "{variable}");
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
    fn no_character_lets_a_password_into_the_settings() {
        for variable in [DEFAULT, OTHERS, LINKS] {
            for character in ['/', '?', '#', ' ', ','] {
                let url = format!("https://me:1234{character}made-up@a.example/simple");
                let registry = registry(&[(variable, &url)], &[]);
                let is_refused = character != ',' || variable == LINKS;
                assert_eq!(registry.refusal.is_some(), is_refused, "{variable}={url}");
                assert_eq!(registry.settings[variable], "https://a.example/simple", "{variable}={url}");
                let shown = format!("{:?}", (&registry.urls, &registry.for_launcher, &registry.refusal));
                assert!(!shown.contains("made-up") && !shown.contains("1234"), "{shown}");
            }
        }
    }

    #[test]
    fn credentials_in_a_url_are_no_setting() {
        let registry = registry(&[], &[("UV_INDEX_URL", "https://me:made-up@a.example/simple/")]);
        assert_eq!(registry.settings[DEFAULT], "https://a.example/simple/");
        assert_eq!(registry.credentials[DEFAULT], "https://me:made-up@a.example/simple/");
    }
}
