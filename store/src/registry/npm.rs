//! npm's settings: its built-in, global and user `.npmrc`, and `npm_config_*`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use bulkhead_settings::{Url, input};
use serde_json::Value;

use super::npm_keys::{PUBLIC, credential_key, is_registry_key, keys_for};
use super::npmrc::{self, is_unexpanded};
use super::{Registry, Surroundings, Variables, bunfig, canonical, credentials_in};
use crate::host_part;

const PREFIX: &str = "npm_config_";
/// Beside the registries, these bear on an install. Any other key either does not, or names a program to run.
const CARRIED: [&str; 5] = ["before", "ca", "min-release-age", "min-release-age-exclude", "scope"];
/// So do these, and for an install their values are the ones that npm gives.
const ASKED: [&str; 13] = [
    "allow-directory",
    "allow-file",
    "allow-git",
    "allow-remote",
    "allow-scripts",
    "dangerously-allow-all-scripts",
    "engine-strict",
    "ignore-scripts",
    "legacy-peer-deps",
    "replace-registry-host",
    "strict-allow-scripts",
    "strict-ssl",
    "tag",
];
/// These would have npm write outside a sandbox's own folders.
const NOT_FOR_ASKING: [&str; 2] = ["cache", "logs-dir"];

pub fn find(surroundings: &Surroundings, chosen: &Variables) -> Result<Registry> {
    let mut registry = Registry::default();
    let given = surroundings.variables.iter().chain(chosen);
    let is_for_npm =
        |name: &String| key_of(name).is_some_and(|key| !NOT_FOR_ASKING.contains(&key.as_str())) || name == "PREFIX";
    registry
        .read_variables
        .extend(given.filter(|(name, _)| is_for_npm(name)).map(|(name, value)| (name.clone(), value.clone())));

    // Each file can say where the next one is, unless a variable does.
    let from_variables: Variables = keys_in(surroundings.variables).collect();
    let built_in = match surroundings.installer.and_then(|npm| npm.canonicalize().ok()) {
        Some(script) if script.parent().is_some_and(|it| it.ends_with("npm/bin")) => {
            read(&script.with_file_name("../npmrc"), surroundings, &mut registry)?
        }
        _ => Variables::new(),
    };
    // It is a part of npm's own code, and so in any sandbox that npm runs in.
    registry.read_files.clear();
    let locate = |key: &str, layers: &[&Variables], registry: &mut Registry| {
        let text = [&from_variables].iter().chain(layers).find_map(|layer| layer.get(key))?;
        surroundings.settings_file(&format!("npm's `{key}`"), text, registry)
    };
    let user_file =
        locate("userconfig", &[&built_in], &mut registry).unwrap_or_else(|| surroundings.home.join(".npmrc"));
    let user = read(&user_file, surroundings, &mut registry)?;
    let usual_prefix = usual_prefix(surroundings);
    let prefix = locate("prefix", &[&user, &built_in], &mut registry).or(usual_prefix.clone());
    let global_file =
        locate("globalconfig", &[&user, &built_in], &mut registry).or(prefix.map(|it| it.join("etc/npmrc")));
    let global = match global_file {
        Some(path) => read(&path, surroundings, &mut registry)?,
        None => Variables::new(),
    };
    registry.global_prefix = locate("prefix", &[&user, &global, &built_in], &mut registry).or(usual_prefix);

    let mut keys = Variables::from([("registry".into(), PUBLIC.into())]);
    let for_bun = match surroundings.variable("XDG_CONFIG_HOME") {
        Some(_) if surroundings.is_for_bun => {
            read(&surroundings.config_home().join(".npmrc"), surroundings, &mut registry)?
        }
        _ => Variables::new(),
    };
    keys.extend(
        [built_in, global, user, for_bun, bunfig::of_the_user(surroundings)?, from_variables.clone()]
            .into_iter()
            .flatten(),
    );
    keys.extend(keys_in(chosen));
    for (key, value) in keys {
        sort(&mut registry, &key, value, surroundings);
    }
    Ok(registry)
}

fn usual_prefix(surroundings: &Surroundings) -> Option<PathBuf> {
    let beside_node = || Some(surroundings.runtime.or(surroundings.installer)?.ancestors().nth(2)?.to_owned());
    surroundings.variable("PREFIX").and_then(|text| surroundings.path(text)).or_else(beside_node)
}

fn read(path: &Path, surroundings: &Surroundings, registry: &mut Registry) -> Result<Variables> {
    let text = registry.read(path, input::SMALL)?;
    Ok(npmrc::parse(&text, &mut |name| {
        let value = surroundings.variables.get(name)?;
        if !["HOME", "PATH"].contains(&name) {
            registry.read_variables.insert(name.into(), value.clone());
        }
        Some(value.clone())
    }))
}

fn sort(registry: &mut Registry, key: &str, value: String, surroundings: &Surroundings) {
    let variable = format!("{PREFIX}{key}");
    if is_registry_key(key) {
        registry.refuse_unescaped_credentials(&value);
        if let Some(credentials) = credentials_in(&value) {
            let decoded: Vec<u8> = percent_encoding::percent_decode_str(&credentials).collect();
            let encoded = base64::engine::general_purpose::STANDARD.encode(decoded);
            registry.credentials.insert(format!("{PREFIX}{}", credential_key(&value, "_auth")), encoded);
        }
        registry.urls.push(canonical(&value));
        registry.settings.insert(variable, canonical(&value) + "/");
    } else if is_unexpanded(key) || is_unexpanded(&value) {
        // It could only be wrong.
    } else if key.starts_with("//") {
        let names_file = key.ends_with(":certfile") || key.ends_with(":keyfile");
        let file = if names_file { surroundings.path(&value) } else { None };
        registry.credentials.insert(variable, file.as_ref().map_or(value, |file| file.display().to_string()));
        registry.credential_files.extend(file);
    } else if let Some(file) = surroundings.path(&value).filter(|file| key == "cafile" && file.exists()) {
        registry.settings.insert(variable, file.display().to_string());
        registry.trust_files.push(file);
    } else if ["https-proxy", "proxy"].contains(&key) && Url::parse_lenient(&value).is_some() {
        registry.proxy.get_or_insert(value);
    } else if key == "noproxy" {
        registry.no_proxy = Some(value.split_whitespace().collect::<Vec<_>>().join(","));
    } else if CARRIED.contains(&key) || ASKED.contains(&key) {
        registry.settings.insert(variable.replace('-', "_"), value);
    }
}

pub fn setting<'a>(registry: &'a Registry, key: &str) -> Option<&'a String> {
    registry.settings.get(&format!("{PREFIX}{key}"))
}

pub fn url_for(registry: &Registry, package: &str) -> String {
    let url = keys_for(package, setting(registry, "scope")).find_map(|key| setting(registry, &key));
    url.map(|url| canonical(url)).unwrap_or_default()
}

pub fn check(registry: &Registry, package: &str) -> Result<()> {
    let url = url_for(registry, package);
    ensure!(
        !is_unexpanded(&url),
        "npm's registry is set to a variable that is not set here\n  add that variable to the entry's `env`, or write the address into your .npmrc"
    );
    ensure!(
        ["https://", "http://"].iter().any(|scheme| url.to_lowercase().starts_with(scheme)),
        "npm's registry is set to something that is not an address\n  in your .npmrc, start it with https://"
    );
    Ok(())
}

/// `answer` is what `npm config list --json` has printed. Fails if npm would take a package from elsewhere. Returns
/// npm's values for the other settings that bear on an install, as variables.
pub fn compare(registry: &Registry, answer: &str) -> Result<Variables> {
    let answer: BTreeMap<String, Value> =
        serde_json::from_str(answer).context("npm's list of its settings is not JSON")?;
    let fix = "write the line in ~/.npmrc as `npm config set` does";
    for key in ["userconfig", "globalconfig"] {
        let Some(path) = answer.get(key).and_then(Value::as_str).map(Path::new).filter(|path| path.is_file()) else {
            continue;
        };
        let is_read = registry.read_files.iter().any(|own| own.canonicalize().ok() == path.canonicalize().ok());
        ensure!(
            is_read,
            "npm takes settings from {}, by a setting that Bulkhead does not understand\n  {fix}",
            path.display()
        );
    }
    let spelled = |url: &str| (canonical(url).to_lowercase() + "/").replacen(":443/", "/", 1).replacen(":80/", "/", 1);
    for (key, url) in
        answer.iter().filter(|(key, _)| is_registry_key(key)).filter_map(|(key, it)| Some((key, it.as_str()?)))
    {
        // npm reads an underscore in a variable's scope as a dash.
        let own = setting(registry, key).or(setting(registry, &key.replace('-', "_")));
        ensure!(
            url.is_empty() || own.is_some_and(|own| spelled(own) == spelled(url)),
            "npm's `{key}` is {}, by a setting that Bulkhead does not understand\n  {fix}",
            host_part(url)
        );
    }
    // npm leaves out an address that has credentials in it.
    ensure!(
        answer.contains_key("registry") || url_for(registry, "") != PUBLIC || registry.has_credentials(),
        "npm's `registry` is another than the public one, by a setting that Bulkhead does not understand\n  {fix}"
    );
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut variables = Variables::new();
    for (key, value) in answer.iter().filter(|(key, value)| ASKED.contains(&key.as_str()) && !value.is_null()) {
        let value =
            value.as_array().map_or_else(|| text(value), |items| items.iter().map(text).collect::<Vec<_>>().join(","));
        variables.insert(format!("{PREFIX}{}", key.replace('-', "_")), value);
    }
    Ok(variables)
}

fn key_of(variable: &str) -> Option<String> {
    let key =
        variable.get(..PREFIX.len()).filter(|it| it.eq_ignore_ascii_case(PREFIX)).map(|it| &variable[it.len()..])?;
    Some(if key.starts_with(['/', '@']) { key.to_owned() } else { key.to_lowercase().replace('_', "-") })
}

pub fn keys_in(variables: &Variables) -> impl Iterator<Item = (String, String)> {
    variables
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .filter_map(|(name, value)| Some((key_of(name)?, value.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::ALLOW_SCRIPTS;

    fn registry(npmrc: &str) -> Registry {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".npmrc"), npmrc).unwrap();
        let variables = [("TOKEN".to_owned(), "made-up-token".to_owned())].into();
        find(
            &Surroundings {
                home: home.path(),
                variables: &variables,
                installer: None,
                runtime: None,
                is_for_bun: false,
            },
            &Variables::new(),
        )
        .unwrap()
    }

    #[test]
    fn a_registry_that_cannot_be_told_is_refused_for_its_own_packages_alone() {
        let registry = registry("@a:registry=https://${UNSET}/npm\n@b:registry=b.example");
        assert_eq!(["@a/x", "@b/x", "x"].map(|name| check(&registry, name).is_ok()), [false, false, true]);
    }

    #[test]
    fn npm_has_the_last_word() {
        let registry = registry("registry=https://A.example:443/npm");
        let asked =
            compare(&registry, r#"{"registry": "https://a.example/npm/", "allow-scripts": ["a", "b"], "git": "x"}"#);
        assert_eq!(asked.unwrap(), [(ALLOW_SCRIPTS.to_owned(), "a,b".to_owned())].into());
        for answer in [r#"{"registry": "https://b.example"}"#, r#"{"@s:registry": "https://b.example"}"#] {
            assert!(compare(&registry, answer).unwrap_err().to_string().contains("https://b.example"));
        }
    }

    #[test]
    fn a_registry_keeps_its_spelling() {
        for url in ["https://A.example:443", "HTTP://a.example/a/../%7e", "https://a.example/_packaging/f@Local/npm"] {
            let registry = registry(&format!("registry={url}/"));
            assert!(registry.urls == [url] && registry.refusal.is_none() && !registry.has_credentials(), "{url}");
        }
    }

    #[test]
    fn credentials_are_kept_apart_from_settings() {
        let registry = registry(
            "\u{feff}registry = https://me:p%40ss@a.example/npm/ ; ours\r\n# c\r\n@s_1:registry=\"https://b.example\"\r\n\
             //b.example/:_authToken=${TOKEN}\r\n//c.example/:_authToken=${UNSET}\r\ngit=/evil\r\n",
        );
        assert_eq!(registry.urls, ["https://b.example", "https://a.example/npm"]);
        assert_eq!(
            ["@s_1/x", "@t/x"].map(|name| url_for(&registry, name)),
            ["https://b.example", "https://a.example/npm"]
        );
        let credentials: Vec<String> =
            registry.credentials.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            credentials,
            ["npm_config_//a.example/npm/:_auth=bWU6cEBzcw==", "npm_config_//b.example/:_authToken=made-up-token"]
        );
        assert!(registry.settings.values().all(|value| !value.contains("me:") && !value.contains("evil")));
        assert_eq!(registry.redact("401 for made-up-token"), "401 for ***");
    }
}
