//! The credentials for uv's indexes that are kept in files. Some indexes answer a stranger as if they had no package at all.
//! uv then goes on to the next index, where another's package may have the same name. So they must not get lost.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_settings::{Url, input};

use super::indexes::Index;
use crate::host_part;
use crate::registry::{Registry, Surroundings, credentials_in};

pub fn add(registry: &mut Registry, indexes: &[Index], uses_keyring: bool, surroundings: &Surroundings) -> Result<()> {
    let named = |variable: &str| surroundings.variable(variable).and_then(|path| surroundings.path(path));
    let netrc = named("NETRC").unwrap_or_else(|| surroundings.home.join(".netrc"));
    let data = named("XDG_DATA_HOME").unwrap_or_else(|| surroundings.home.join(".local/share"));
    // `uv auth login` writes there.
    let folder = named("UV_CREDENTIALS_DIR").unwrap_or_else(|| data.join("uv/credentials"));
    let mut hosts = add_file(registry, netrc.clone(), ("NETRC", &netrc))?;
    hosts.extend(add_file(registry, folder.join("credentials.toml"), ("UV_CREDENTIALS_DIR", &folder))?);

    for index in indexes {
        // With a keyring, a name alone in an address is the name to look up there.
        let credentials = credentials_in(&index.url);
        let in_address = credentials.as_ref().is_some_and(|text| text.contains(':') || !uses_keyring);
        let in_variables =
            index.credential_variables().into_iter().flatten().any(|it| registry.credentials.contains_key(&it));
        let in_file = host_of(&index.url).is_some_and(|host| hosts.contains(&host));
        if in_address || in_variables || in_file {
            if !index.default {
                registry.first_private_index.get_or_insert(host_part(&index.url));
            }
        } else if index.authenticate.as_deref() == Some("always") || credentials.is_some() {
            registry.refuse(format!(
                "uv logs in to {}, and an install cannot take that login from a keyring\n  \
                 put it into ~/.netrc, or install the tool with `uv tool install`",
                host_part(&index.url)
            ));
        }
    }
    Ok(())
}

fn host_of(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host().map(str::to_owned)
}

/// Only if it names one of the indexes, since credentials rule out source builds. Returns their hosts.
fn add_file(registry: &mut Registry, path: PathBuf, (variable, value): (&str, &Path)) -> Result<Vec<String>> {
    let text = bulkhead_settings::text_if_present(&path, input::SMALL)?.unwrap_or_default();
    let is_named = |host: &String| {
        text.split(|c: char| c.is_whitespace() || "/:\"".contains(c)).any(|word| word.eq_ignore_ascii_case(host))
    };
    let hosts: Vec<String> = registry.urls.iter().filter_map(|url| host_of(url)).filter(is_named).collect();
    if !hosts.is_empty() {
        registry.credentials.insert(variable.into(), value.display().to_string());
        registry.credential_files.push(path);
    }
    Ok(hosts)
}
