//! Finds the program that a version manager would run, by reading the files that it would read. None is run, since a
//! project's files can make one run a project's code.

mod mise;
mod node;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bulkhead_launchers::wrappers::{Manager, Tool};
use bulkhead_shim::program::{CannotRun, is_executable};

use super::caller::Caller;
use crate::builtin::unversioned_name;
use crate::paths::{names_in, read_small, without_fnm_link};

/// The variable that selects a version, and the file that does so for a folder.
const PYENV_FAMILY: [(&str, &str, &str); 3] = [
    ("pyenv", "PYENV_VERSION", ".python-version"),
    ("nodenv", "NODENV_VERSION", ".node-version"),
    ("rbenv", "RBENV_VERSION", ".ruby-version"),
];

/// The program that `candidate` would run: itself, unless it is a shim. `None` means the next one on PATH.
pub fn see_through(candidate: &Path, caller: &Caller) -> Result<Option<PathBuf>> {
    if let Some(root) = node::volta_root(candidate) {
        return node::behind_volta_shim(&root, candidate, caller);
    }
    let shims = candidate.parent().filter(|parent| parent.ends_with("shims"));
    let (Some(root), Some(name)) = (shims.and_then(Path::parent), candidate.file_name()) else {
        return Ok(Some(without_fnm_link(candidate)));
    };
    if root.ends_with("mise") || candidate.canonicalize().is_ok_and(|real| real.ends_with("mise")) {
        let mut programs = mise::folders(root, None, caller)?.into_iter().map(|folder| folder.join(name));
        return Ok(programs.find(|program| is_executable(program)));
    }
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
             name the real {} by its path",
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

/// The folders that the manager would put first on PATH. `nvm_folder` is what the command has set `NVM_DIR` to.
pub fn folders_of(tool: &Tool, nvm_folder: Option<&str>, caller: &Caller) -> Result<Vec<PathBuf>> {
    let choice = tool.choice.as_deref();
    let installation = match tool.manager {
        Manager::Mise => return mise::folders(&mise::usual_root(caller), choice, caller),
        Manager::Fnm => node::of_fnm(choice, caller),
        Manager::Nvm => node::of_nvm(choice, nvm_folder, caller),
        Manager::Volta => node::of_volta(&folder_in("VOLTA_HOME", ".volta", caller), choice, caller),
    };
    match (installation, choice) {
        (Some(installation), _) => Ok(vec![installation.join("bin")]),
        (None, Some("default")) => Ok(Vec::new()),
        (None, _) => Err(not_installed("node", choice.unwrap_or("as its files choose it"))),
    }
}

fn not_installed(tool: &str, version: &str) -> anyhow::Error {
    let (tool, version) = (tool.escape_debug(), version.escape_debug());
    CannotRun::NotFound(format!("the version manager has no {tool} {version}\n  install that with it")).into()
}

/// What `variable` names, or else a folder in HOME.
fn folder_in(variable: &str, usual: &str, caller: &Caller) -> PathBuf {
    selected_by(variable)
        .map(PathBuf::from)
        .filter(|it| it.is_absolute())
        .unwrap_or_else(|| caller.home.path.join(usual))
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
        let rank = |name: &str| match name.trim_start_matches('v').strip_prefix(wanted.trim_start_matches('v'))? {
            "" => Some(vec![u64::MAX]),
            rest => rest.strip_prefix('.')?.split('.').map(|number| number.parse().ok()).collect(),
        };
        names_in(versions).filter_map(|name| Some((rank(&name)?, name))).max().map(|(_, name)| versions.join(name))
    };
    words.filter_map(|word| if word == "system" { Some(None) } else { installed(word).map(Some) }).collect()
}
