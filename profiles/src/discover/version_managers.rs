//! Sees through the shims of pyenv, nodenv, rbenv and asdf, by reading the files that they would read.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bulkhead_shim::program::{CannotRun, is_executable};

use super::caller::Caller;
use crate::builtin::unversioned_name;
use crate::paths::{names_in, read_small};

/// The variable that selects a version, and the file that does so for a folder.
const PYENV_FAMILY: [(&str, &str, &str); 3] = [
    ("pyenv", "PYENV_VERSION", ".python-version"),
    ("nodenv", "NODENV_VERSION", ".node-version"),
    ("rbenv", "RBENV_VERSION", ".ruby-version"),
];

/// The program that `candidate` would run: itself, unless it is a shim. `None` means the next one on PATH.
pub fn see_through(candidate: &Path, caller: &Caller) -> Result<Option<PathBuf>> {
    let shims = candidate.parent().filter(|parent| parent.ends_with("shims"));
    let (Some(root), Some(name)) = (shims.and_then(Path::parent), candidate.file_name()) else {
        return Ok(Some(candidate.to_owned()));
    };
    let shim = read_small(candidate).unwrap_or_default();
    let installations = if shim.contains("asdf") {
        asdf_choices(root, &shim, caller)
    } else if let Some((_, variable, file)) = PYENV_FAMILY.iter().find(|(manager, ..)| shim.contains(manager)) {
        let local = || caller.cwd.ancestors().find_map(|folder| selection(&folder.join(file)));
        let chosen = selected_by(variable).or_else(local).or_else(|| read_small(&root.join("version")));
        choices(&root.join("versions"), &chosen.unwrap_or_else(|| "system".into()))
    } else {
        bail!(
            "{} is a version manager's shim, which picks a program only when it is run\n  \
             name the real {} by its path (`mise which` prints it, for one)",
            candidate.display(),
            unversioned_name(candidate)
        );
    };
    for installation in installations {
        match installation.map(|folder| folder.join("bin").join(name)) {
            Some(program) if !is_executable(&program) => {}
            program => return Ok(program),
        }
    }
    // pyenv also falls back to the system's program, but another version is rarely what was meant.
    let message = format!("{} selects no installed version that has this program\n  install one", candidate.display());
    Err(CannotRun::NotFound(message).into())
}

/// It may be a link, and a stranger's.
fn selection(file: &Path) -> Option<String> {
    read_small(&file.canonicalize().ok()?)
}

fn selected_by(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// A shim lists its plugins in comments: `# asdf-plugin: nodejs 20.11.0`.
fn asdf_choices(root: &Path, shim: &str, caller: &Caller) -> Vec<Option<PathBuf>> {
    let plugins = shim.lines().filter_map(|line| line.strip_prefix("# asdf-plugin: ")?.split(' ').next());
    let of_plugin = |plugin: &str| {
        let in_folder = |folder: &Path| {
            let text = selection(&folder.join(".tool-versions"))?;
            text.lines().find_map(|line| Some(line.strip_prefix(plugin)?.strip_prefix([' ', '\t'])?.to_owned()))
        };
        let variable = format!("ASDF_{}_VERSION", plugin.to_uppercase().replace('-', "_"));
        let mut folders = caller.cwd.ancestors().chain([caller.home.path.as_path()]);
        let chosen = selected_by(&variable).or_else(|| folders.find_map(in_folder)).unwrap_or_default();
        choices(&root.join("installs").join(plugin), &chosen)
    };
    plugins.flat_map(of_plugin).collect()
}

/// The installations that `text` selects, with `None` for the system's. The text may come from a cloned repository, so
/// it only ever picks among the names in `versions`. `3.12` means the latest 3.12.x.
fn choices(versions: &Path, text: &str) -> Vec<Option<PathBuf>> {
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    let words = uncommented.flat_map(|line| line.split([':', ' ', '\t', '\u{feff}'])).filter(|word| !word.is_empty());
    let installed = |wanted: &str| {
        let rank = |name: &str| match name.strip_prefix(wanted)? {
            "" => Some(vec![u64::MAX]),
            rest => rest.strip_prefix('.')?.split('.').map(|number| number.parse().ok()).collect(),
        };
        names_in(versions).filter_map(|name| Some((rank(&name)?, name))).max().map(|(_, name)| versions.join(name))
    };
    words.filter_map(|word| if word == "system" { Some(None) } else { installed(word).map(Some) }).collect()
}
