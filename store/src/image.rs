//! An OCI image: its name, and the files in which the store keeps it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::hostile;

pub const PULLER: &str = "bulkhead-pull";
/// What the puller writes.
pub const ROOTFS: &str = "rootfs";
pub const CONFIG: &str = "config.json";
pub const DIGEST: &str = "digest";
/// Is there if the registry would not give the image without credentials.
pub const PRIVATE: &str = "private";
#[deprecated = "the puller reports its failure as a `Diagnostic`"]
pub const CAUSE: &str = "cause: ";
/// The user and the password.
pub const LOGIN_VARIABLES: [&str; 2] = ["BULKHEAD_REGISTRY_USER", "BULKHEAD_REGISTRY_PASSWORD"];

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
pub const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, PartialEq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

pub fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

impl Reference {
    /// By Docker's rules, in which `node` is `docker.io/library/node:latest`.
    pub fn parse(typed: &str) -> Option<Self> {
        let (rest, digest) = typed.split_once('@').map_or((typed, None), |(rest, digest)| (rest, Some(digest)));
        let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.map_or((rest, None), |(name, tag)| (name, Some(tag)));
        let (registry, repository) = match name.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
            _ => (DOCKER_HUB, name),
        };
        let is_word = |word: &str, others: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.chars().all(|character| character.is_ascii_alphanumeric() || others.contains(character))
        };
        let is_valid = is_word(registry, ".-:")
            && repository.split('/').all(|part| is_word(part, "._-") && !part.contains(char::is_uppercase))
            && tag.is_none_or(|tag| is_word(tag, "._-"))
            && digest.is_none_or(is_digest)
            && typed.len() <= 512;
        let library = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        is_valid.then(|| Self {
            registry: registry.to_lowercase(),
            repository: format!("{library}{repository}"),
            tag: tag.filter(|tag| *tag != "latest" && digest.is_none()).map(str::to_owned),
            digest: digest.map(str::to_owned),
        })
    }

    /// The part that decides whose code it is.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.name())?;
        if let Some(tag) = &self.tag {
            write!(formatter, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(formatter, "@{digest}")?;
        }
        Ok(())
    }
}

/// How the image wants to be started. Builders write `null` for what is absent.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Defaults {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub volumes: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

impl Defaults {
    pub fn of(installed: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            config: Option<Defaults>,
        }
        let config: Config = serde_json::from_str(&hostile::read(installed, CONFIG)?).context("the image's config")?;
        Ok(config.config.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_image_has_one_spelling() {
        let spelled = |typed| Reference::parse(typed).map(|it| it.to_string()).unwrap_or_default();
        assert_eq!(["node", "index.docker.io/library/node:latest"].map(spelled), ["docker.io/library/node"; 2]);
        assert_eq!(["mcp/time:1", "localhost:5000/a"].map(spelled), ["docker.io/mcp/time:1", "localhost:5000/a"]);
        assert_eq!(["A", "a/../b", "-a", "me:pw@a.example/b", "a@sha256:1", "a b", ""].map(spelled), [""; 7]);
    }
}
