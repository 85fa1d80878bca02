//! npm's keys for registries and their credentials. bun's settings are turned into these too.

use bulkhead_settings::Url;

use super::canonical;

/// The registry where no key names another.
pub const PUBLIC: &str = "https://registry.npmjs.org";

pub fn is_registry_key(key: &str) -> bool {
    key == "registry" || key.starts_with('@') && key.ends_with(":registry")
}

/// npm ties credentials to a URL without its scheme.
pub fn credential_key(url: &str, kind: &str) -> String {
    let url = Url::parse_lenient(&canonical(url));
    format!("//{}/:{kind}", url.as_ref().map_or("", Url::without_scheme))
}

/// The keys that can name the package's registry. The first that is set counts.
pub fn keys_for(package: &str, default_scope: Option<&String>) -> impl Iterator<Item = String> + use<> {
    let scopes = [package.split_once('/').map(|(scope, _)| scope), default_scope.map(String::as_str)];
    let scoped = scopes.map(|scope| scope.map(|scope| format!("@{}:registry", scope.trim_start_matches('@'))));
    scoped.into_iter().flatten().chain(["registry".into()])
}
