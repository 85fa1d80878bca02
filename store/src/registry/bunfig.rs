//! bun's own settings, by npm's keys for them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use bulkhead_settings::input;
use serde::Deserialize;

use super::npm_keys::{PUBLIC, credential_key};
use super::{Surroundings, Variables};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bunfig {
    install: BunInstall,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BunInstall {
    registry: Option<BunRegistry>,
    scopes: BTreeMap<String, BunRegistry>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum BunRegistry {
    Url(String),
    Table { url: Option<String>, token: Option<String>, username: Option<String>, password: Option<String> },
}

/// Passed over, it would let a stranger's public package stand in for a company's own.
pub fn of_the_user(surroundings: &Surroundings) -> Result<Variables> {
    let mut keys = Variables::new();
    if !surroundings.is_for_bun {
        return Ok(keys);
    }
    let folders = [surroundings.home.to_owned(), surroundings.config_home()];
    for path in folders.iter().map(|folder| folder.join(".bunfig.toml")) {
        let text = bulkhead_settings::text_if_present(&path, input::LARGE)?.unwrap_or_default();
        keys.extend(parse(&text, &path, surroundings.variables)?);
    }
    if let Some(url) = surroundings.variable("BUN_CONFIG_REGISTRY") {
        keys.insert("registry".into(), url.into());
    }
    if let Some(token) = surroundings.variable("BUN_CONFIG_TOKEN") {
        let url = keys.get("registry").map_or(PUBLIC, String::as_str);
        keys.insert(credential_key(url, "_authToken"), token.into());
    }
    Ok(keys)
}

pub fn parse(text: &str, path: &Path, variables: &Variables) -> Result<Variables> {
    let Bunfig { install } = bulkhead_settings::parse(text, &path.display().to_string())?;
    let value = |text: String| text.strip_prefix('$').map_or(Some(text.clone()), |name| variables.get(name).cloned());
    let scoped = install.scopes.into_iter().map(|(it, to)| (format!("@{}:registry", it.trim_start_matches('@')), to));
    let mut keys = Variables::new();
    for (key, registry) in install.registry.map(|it| ("registry".to_owned(), it)).into_iter().chain(scoped) {
        let (url, token, user_and_password) = match registry {
            BunRegistry::Url(url) => (url, None, None),
            BunRegistry::Table { url, token, username, password } => {
                (url.unwrap_or_else(|| PUBLIC.into()), token, username.and_then(value).zip(password.and_then(value)))
            }
        };
        let url = value(url.clone()).unwrap_or(url);
        keys.extend(token.and_then(value).map(|token| (credential_key(&url, "_authToken"), token)));
        if let Some((name, password)) = user_and_password {
            let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{name}:{password}"));
            keys.insert(credential_key(&url, "_auth"), encoded);
        }
        keys.insert(key, url);
    }
    Ok(keys)
}
