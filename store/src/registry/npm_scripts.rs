//! Which install scripts the user's npm settings let run.

use super::Variables;

pub const ALLOW_SCRIPTS: &str = "npm_config_allow_scripts";

pub fn allowed_scripts(settings: &Variables) -> impl Iterator<Item = &str> {
    let list = settings.get(ALLOW_SCRIPTS).map_or("", String::as_str);
    list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty())
}

/// What the user's settings allow of the install scripts in this lock. A tree is made anew when that changes.
pub fn scripts_allowed_in(lock: &str, settings: &Variables) -> Vec<String> {
    let is_in_lock = |entry: &&str| {
        let name = entry.rsplit_once('@').map(|(name, _)| name).filter(|name| !name.is_empty()).unwrap_or(entry);
        entry.contains(':') || lock.contains(&format!("node_modules/{name}\""))
    };
    let allows_all = settings.get("npm_config_dangerously_allow_all_scripts").is_some_and(|value| value == "true");
    allowed_scripts(settings).filter(is_in_lock).chain(allows_all.then_some("*")).map(str::to_owned).collect()
}

pub fn ignores_scripts(settings: &Variables) -> bool {
    settings.get("npm_config_ignore_scripts").is_some_and(|value| value != "false")
}
