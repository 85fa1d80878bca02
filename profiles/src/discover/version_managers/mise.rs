//! The tools that mise's files choose.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::{choices, folder_in, selected_by, selection};
use crate::discover::caller::Caller;
use crate::paths::names_in;

/// In one folder, the first counts most.
const FILES: [&str; 8] = [
    "mise.local.toml",
    ".mise.local.toml",
    "mise.toml",
    ".mise.toml",
    "mise/config.toml",
    ".mise/config.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    tools: std::collections::BTreeMap<String, Versions>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Versions {
    One(String),
    Detailed { version: String },
    Several(Vec<Versions>),
}

impl Versions {
    /// With spaces between them, as in `.tool-versions`.
    fn text(&self) -> String {
        match self {
            Self::One(version) | Self::Detailed { version } => version.clone(),
            Self::Several(all) => all.iter().map(Self::text).collect::<Vec<_>>().join(" "),
        }
    }
}

pub fn usual_root(caller: &Caller) -> PathBuf {
    let data = folder_in("XDG_DATA_HOME", ".local/share", caller).join("mise");
    selected_by("MISE_DATA_DIR").map_or(data, PathBuf::from)
}

/// Each tool with its versions. Of two for one tool, the first counts.
fn configured(caller: &Caller) -> Vec<(String, String)> {
    let of_toml = |file: PathBuf| {
        let config: Config = bulkhead_settings::parse(&selection(&file)?, "").ok()?;
        Some(config.tools.into_iter().map(|(tool, versions)| (tool, versions.text())))
    };
    let mut tools = Vec::new();
    for folder in caller.cwd.ancestors() {
        tools.extend(FILES.iter().filter_map(|file| of_toml(folder.join(file))).flatten());
        let listed = selection(&folder.join(".tool-versions")).unwrap_or_default();
        let pairs = listed.lines().filter_map(|line| line.trim().split_once([' ', '\t']));
        tools.extend(pairs.map(|(tool, versions)| (tool.to_owned(), versions.to_owned())));
    }
    tools.extend(
        of_toml(folder_in("XDG_CONFIG_HOME", ".config", caller).join("mise/config.toml")).into_iter().flatten(),
    );
    tools
}

/// Those with the programs of `choice`, such as `node@22`, or else of each tool that the files choose.
pub fn folders(root: &Path, choice: Option<&str>, caller: &Caller) -> Result<Vec<PathBuf>> {
    let mut tools = configured(caller);
    if let Some(choice) = choice {
        let (tool, version) = choice.rsplit_once('@').unzip();
        let usual = tools.into_iter().find(|(own, _)| own == choice).map_or("latest".into(), |(_, version)| version);
        tools = vec![(tool.unwrap_or(choice).to_owned(), version.map_or(usual, str::to_owned))];
    }
    let (mut folders, mut seen) = (Vec::new(), Vec::new());
    for (tool, versions) in tools {
        // As mise names a tool's folder. That leaves no slash in it.
        let name = if tool == "nodejs" { "node".into() } else { tool.replace('@', "").replace([':', '/', '.'], "-") };
        if seen.contains(&name) {
            continue;
        }
        let by_variable = selected_by(&format!("MISE_{}_VERSION", name.to_uppercase())).filter(|_| choice.is_none());
        let installations = choices(&root.join("installs").join(&name), by_variable.as_ref().unwrap_or(&versions));
        if installations.is_empty() && choice.is_some() {
            return Err(super::not_installed(&tool, &versions));
        }
        for installation in installations.into_iter().flatten().filter_map(|it| it.canonicalize().ok()) {
            folders.extend(with_programs(installation));
        }
        seen.push(name);
    }
    Ok(folders)
}

/// A tool that comes as an archive, as uv does, has no `bin`.
fn with_programs(installation: PathBuf) -> Vec<PathBuf> {
    if installation.join("bin").is_dir() {
        return vec![installation.join("bin")];
    }
    let mut folders: Vec<PathBuf> =
        names_in(&installation).map(|it| installation.join(it)).filter(|it| it.is_dir()).collect();
    folders.push(installation);
    folders
}
