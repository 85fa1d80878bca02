//! Volta, fnm and nvm, which manage Node alone.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_shim::program::is_executable;
use serde_json::Value;

use super::{choices, folder_in, not_installed, selection};
use crate::discover::caller::Caller;
use crate::paths::names_in;

fn installed(versions: &Path, wanted: &str) -> Option<PathBuf> {
    choices(versions, wanted).into_iter().flatten().next()
}

fn of_project(files: &[&str], caller: &Caller) -> Option<String> {
    caller.cwd.ancestors().find_map(|folder| files.iter().find_map(|file| selection(&folder.join(file))))
}

pub fn of_fnm(choice: Option<&str>, caller: &Caller) -> Option<PathBuf> {
    let data = folder_in("XDG_DATA_HOME", ".local/share", caller).join("fnm");
    let root = [folder_in("FNM_DIR", ".fnm", caller), data].into_iter().find(|it| it.join("node-versions").is_dir())?;
    let wanted = choice.map(str::to_owned).or_else(|| of_project(&[".nvmrc", ".node-version"], caller))?;
    match names_in(&root.join("aliases")).find(|alias| alias == wanted.trim()) {
        Some(alias) => root.join("aliases").join(alias).canonicalize().ok(),
        None => Some(installed(&root.join("node-versions"), &wanted)?.join("installation")),
    }
}

pub fn of_nvm(choice: Option<&str>, folder: Option<&str>, caller: &Caller) -> Option<PathBuf> {
    /// As from `default` by `lts/*` and `lts/jod` to a version.
    const MAX_ALIASES: usize = 4;
    let root = folder.map_or_else(|| folder_in("NVM_DIR", ".nvm", caller), PathBuf::from);
    let mut wanted = choice.map(str::to_owned).or_else(|| of_project(&[".nvmrc"], caller))?;
    for _ in 0..MAX_ALIASES {
        let name = if wanted == "--lts" { "lts/*" } else { wanted.trim() };
        let is_alias = !name.starts_with('/') && !name.contains("..");
        let Some(next) = selection(&root.join("alias").join(name)).filter(|_| is_alias) else { break };
        wanted = next;
    }
    let versions = root.join("versions/node");
    if ["node", "stable"].contains(&wanted.trim()) {
        let major = |name: String| name.trim_start_matches('v').split('.').next()?.parse::<u32>().ok();
        wanted = names_in(&versions).filter_map(major).max()?.to_string();
    }
    installed(&versions, &wanted)
}

/// Volta's own folder, if `candidate` is one of its shims.
pub fn volta_root(candidate: &Path) -> Option<PathBuf> {
    let is_shim = candidate.read_link().is_ok_and(|target| target.ends_with("volta-shim"));
    Some(candidate.ancestors().nth(2).filter(|_| is_shim)?.to_owned())
}

fn json(file: &Path) -> Option<Value> {
    serde_json::from_str(selection(file)?.trim_start_matches('\u{feff}')).ok()
}

/// The project's choice, or else the user's.
fn volta_version(root: &Path, tool: &str, caller: &Caller) -> Option<String> {
    let pinned = caller.cwd.ancestors().find_map(|folder| json(&folder.join("package.json"))?.get("volta").cloned());
    let platform = json(&root.join("tools/user/platform.json")).unwrap_or_default();
    let usual = match tool {
        "node" => &platform["node"]["runtime"],
        "npm" => &platform["node"]["npm"],
        _ => &platform[tool],
    };
    pinned.as_ref().and_then(|pinned| pinned[tool].as_str()).or(usual.as_str()).map(str::to_owned)
}

pub fn of_volta(root: &Path, choice: Option<&str>, caller: &Caller) -> Option<PathBuf> {
    let wanted = choice.map(str::to_owned).or_else(|| volta_version(root, "node", caller))?;
    installed(&root.join("tools/image/node"), &wanted)
}

/// `None` means the next one on PATH, as it does to Volta while it has no Node.
pub fn behind_volta_shim(root: &Path, shim: &Path, caller: &Caller) -> Result<Option<PathBuf>> {
    let (name, images) = (shim.file_name().unwrap_or_default().to_string_lossy(), root.join("tools/image"));
    if let Some(record) = json(&root.join(format!("tools/user/bins/{name}.json")))
        && let Some(package) = record["package"].as_str()
    {
        return Ok(Some(images.join("packages").join(package).join("bin").join(&*name)));
    }
    let tool = if name == "npx" { "npm" } else { &name };
    for tool in [tool, "node"] {
        if let Some(version) = volta_version(root, tool, caller) {
            let image = installed(&images.join(tool), &version).ok_or_else(|| not_installed(tool, &version))?;
            return Ok(Some(image.join("bin").join(&*name)).filter(|program| is_executable(program)));
        }
    }
    Ok(None)
}
