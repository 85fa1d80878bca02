//! What a container engine's settings say about where an image comes from.

use std::path::{Path, PathBuf};

use bulkhead_settings::{Url, input};

use crate::image::{DOCKER_HUB, Reference};

/// For the puller: the mirrors' origins with spaces between them, and the registry's own certificates.
pub const MIRRORS_VARIABLE: &str = "BULKHEAD_REGISTRY_MIRRORS";
pub const CERTIFICATES_VARIABLE: &str = "BULKHEAD_REGISTRY_CERTIFICATES";

fn text(path: &Path) -> String {
    bulkhead_settings::text_if_present(path, input::SMALL).ok().flatten().unwrap_or_default()
}

/// The system's, and those of an engine that the user runs without root.
fn settings_folders(engine: &str) -> Vec<PathBuf> {
    let own = std::env::home_dir().map(|home| home.join(".config").join(engine));
    [Path::new("/etc").join(engine)].into_iter().chain(own).collect()
}

/// Docker's `registry-mirrors`, which are for Docker Hub alone.
pub fn mirrors(reference: &Reference) -> Vec<String> {
    let mut origins = Vec::new();
    for folder in settings_folders("docker").iter().filter(|_| reference.registry == DOCKER_HUB) {
        let settings: serde_json::Value = serde_json::from_str(&text(&folder.join("daemon.json"))).unwrap_or_default();
        let urls = settings["registry-mirrors"].as_array().into_iter().flatten();
        origins.extend(urls.filter_map(|url| Some(Url::parse(url.as_str()?).ok()?.origin().to_owned())));
    }
    origins
}

/// All that `certs.d` has for the registry and its mirrors, as one PEM text.
pub(crate) fn certificates(reference: &Reference) -> String {
    let mirrors = mirrors(reference);
    let hosts = mirrors.iter().filter_map(|origin| Some(origin.split_once("://")?.1));
    let mut all = String::new();
    for host in hosts.chain([reference.registry.as_str()]) {
        for folder in ["docker", "containers"].into_iter().flat_map(settings_folders) {
            let files = folder.join("certs.d").join(host).read_dir().into_iter().flatten().flatten();
            let files = files.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "crt"));
            all.extend(files.map(|path| text(&path) + "\n"));
        }
    }
    all
}
