//! `pnpm dlx`, `yarn dlx` and `pipx run` are served as npx and uvx are. Their own settings can name another source, whose
//! package must not be replaced by the usual source's of the same name.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bulkhead_launchers::equivalents::Original;
use bulkhead_policy::Settings;

use super::caller::Caller;
use super::program::locate_program;
use crate::paths::read_small;

const PYPI: &str = "https://pypi.org/simple";

/// `command` is the one for npx or uvx.
pub fn with_own_sources(
    original: Original,
    mut command: Vec<String>,
    settings: &Settings,
    caller: &Caller,
) -> Result<Vec<String>> {
    let variable =
        |name: &str| Some(settings.variables().value(name).or(settings.environment().get(name))?.to_str()?.to_owned());
    let config = variable("XDG_CONFIG_HOME").map_or_else(|| caller.home.path.join(".config"), PathBuf::from);
    let (launcher, variables, files): (_, &[&str], Vec<PathBuf>) = match original {
        Original::Pipx => {
            ensure!(
                locate_program("uvx", settings, caller).is_ok(),
                "Bulkhead installs what `pipx run` names with uv, which is not on PATH\n  run: pipx install uv"
            );
            if !command.iter().any(|word| word.starts_with("--default-index=")) {
                command.splice(1..1, pips_indexes(config, &variable, caller)?);
            }
            return Ok(command);
        }
        Original::Pnpm => {
            let files = ["rc", "auth.ini", "config.yaml"].map(|name| config.join("pnpm").join(name));
            let projects = caller.cwd.ancestors().map(|folder| folder.join("pnpm-workspace.yaml"));
            ("pnpm", &["pnpm_config_registry", "PNPM_CONFIG_REGISTRY"], files.into_iter().chain(projects).collect())
        }
        Original::Yarn => {
            let folders = caller.cwd.ancestors().chain([caller.home.path.as_path()]);
            ("Yarn", &["YARN_NPM_REGISTRY_SERVER"], folders.map(|folder| folder.join(".yarnrc.yml")).collect())
        }
    };
    let is_setting =
        |line: &str| line.split(['=', '#']).next().is_some_and(|key| key.to_lowercase().contains("registr"));
    let has_setting = |file: &&PathBuf| text_of(file).lines().any(is_setting);
    let in_file = files.iter().find(has_setting).map(|file| file.display().to_string());
    let place = in_file.or(variables.iter().find(|name| variable(name).is_some()).map(|&name| name.to_owned()));
    ensure!(
        place.is_none(),
        "{} names a registry for {launcher}, and Bulkhead installs with npm, which does not read that\n  \
         name the registry in ~/.npmrc, and start the server with `npx -y`",
        place.unwrap_or_default()
    );
    Ok(command)
}

fn text_of(file: &std::path::Path) -> String {
    file.canonicalize().ok().and_then(|real| read_small(&real)).unwrap_or_default()
}

/// As flags for uvx.
fn pips_indexes(config: PathBuf, variable: &dyn Fn(&str) -> Option<String>, caller: &Caller) -> Result<Vec<String>> {
    // The last counts.
    let mut files =
        vec!["/etc/xdg/pip/pip.conf".into(), "/etc/pip.conf".into(), caller.home.path.join(".pip/pip.conf")];
    files.push(config.join("pip/pip.conf"));
    files.extend(variable("PIP_CONFIG_FILE").map(PathBuf::from));
    let texts: Vec<String> = files.iter().map(|file| text_of(file)).collect();
    let setting = |key: &str| {
        let in_section = |section| texts.iter().rev().find_map(|text| ini_value(text, section, key));
        let by_variable = variable(&format!("PIP_{}", key.to_uppercase().replace('-', "_")));
        by_variable.or_else(|| in_section("install")).or_else(|| in_section("global"))
    };
    ensure!(
        setting("find-links").or(setting("no-index")).is_none(),
        "pip's settings have `find-links` or `no-index`, which Bulkhead does not follow\n  \
         run `pipx install` for the server, and make its program the entry's command"
    );
    let mut flags = vec![format!("--default-index={}", setting("index-url").as_deref().unwrap_or(PYPI))];
    flags.extend(setting("extra-index-url").unwrap_or_default().split_whitespace().map(|url| format!("--index={url}")));
    Ok(flags)
}

/// A value goes on in the lines that are indented.
fn ini_value(text: &str, section: &str, key: &str) -> Option<String> {
    let (mut is_in_section, mut is_in_value, mut value) = (false, false, None::<String>);
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if line.starts_with('[') {
            (is_in_section, is_in_value) = (line.trim_end() == format!("[{section}]"), false);
        } else if line.starts_with([' ', '\t']) {
            value.iter_mut().filter(|_| is_in_value).for_each(|value| value.push_str(line));
        } else if let Some((name, own)) = line.split_once(['=', ':']) {
            is_in_value = is_in_section && name.trim().replace('_', "-") == key;
            if is_in_value {
                value = Some(own.to_owned());
            }
        }
    }
    value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
