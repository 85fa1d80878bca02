//! The caller's data that a server may expect to find: what its entry names, its settings, and what it saved before it
//! had a sandbox. Nothing here is granted. It is only found, so that the user can be told.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bulkhead_policy::protected::is_protected;
use bulkhead_policy::{Environment, ServerName, VARIABLES, name_matches};
use md5::{Digest, Md5};

use super::Facts;
use crate::builtin::SYSTEM;
use crate::paths::{Found, names_in, resolve};
use crate::private_home::PROGRAM_FOLDERS;

const FILE_URLS: [&str; 3] = ["sqlite:///", "file://", "file:"];
const CODE_FLAGS: [&str; 3] = ["-c", "-e", "--eval"];
/// In one copy of a package.
const MAX_FILES: usize = 2000;

#[derive(Clone, Default)]
pub struct Data {
    /// The paths among its arguments and variables. They need not exist.
    pub named: Vec<PathInEntry>,
    /// What it may have saved in the caller's HOME.
    pub in_home: Vec<PathBuf>,
    /// What it has saved beside its own code, the newest first.
    pub in_package: Vec<PathBuf>,
    /// The files of its own login, which a new private home gets copies of at the same paths.
    pub logins: Vec<PathBuf>,
    /// The home that a server of the same name has used last.
    pub other_home: Option<PathBuf>,
}

#[derive(Clone)]
pub struct PathInEntry {
    pub found: Found,
    /// What to grant. The server will use the entry's spelling, so it needs any link in that too.
    pub to_grant: PathBuf,
}

pub fn named_paths(facts: &Facts, environment: &Environment) -> Vec<PathInEntry> {
    let args = facts.invocation.args.windows(2).filter(|pair| !CODE_FLAGS.contains(&pair[0].as_str()));
    let args = args.map(|pair| match pair[1].split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => value,
        _ => pair[1].as_str(),
    });
    let variables = facts.decision.variables.iter().filter(|(name, _)| !is_about_the_runtime(name));
    let values = variables.filter_map(|(name, variable)| variable.value.value(name, environment)?.to_str());
    let mut named: Vec<PathInEntry> = Vec::new();
    for text in args.chain(values) {
        let Some(typed) = path_in(text, facts) else { continue };
        let Ok(found) = resolve(&typed) else { continue };
        let is_refused = facts.never.iter().chain(&facts.hidden).any(|it| found.path.starts_with(&it.path))
            || !facts.decision.may_suggest_private_files && is_protected(&found.path, &facts.caller.home.path);
        if !is_refused && !facts.caller.is_too_wide(&found.path) && named.iter().all(|it| it.found.path != found.path) {
            let to_grant = if found.links.is_empty() { found.path.clone() } else { typed.components().collect() };
            named.push(PathInEntry { found, to_grant });
        }
    }
    named
}

fn is_about_the_runtime(name: &str) -> bool {
    let lists = [&VARIABLES.usual, &VARIABLES.certificates, &VARIABLES.code, &SYSTEM.scratch_variables];
    lists.into_iter().flatten().any(|pattern| name_matches(pattern, name))
        || ["UV_", "NPM_CONFIG_"].iter().any(|prefix| name.to_uppercase().starts_with(prefix))
}

fn path_in(text: &str, facts: &Facts) -> Option<PathBuf> {
    let in_url = FILE_URLS.iter().find_map(|scheme| text.strip_prefix(scheme));
    // What follows a `?` may be a secret.
    let text = in_url.map_or(text, |rest| rest.split('?').next().unwrap_or(rest));
    let path = match text.strip_prefix("~/") {
        Some(rest) => facts.caller.home.path.join(rest),
        None => facts.start_in().join(text),
    };
    // A word such as `test` is no path just because the working directory has a folder of that name.
    let is_spelled_as_path = in_url.is_some() || ["/", "~/", "./", "../"].iter().any(|start| text.starts_with(start));
    (is_spelled_as_path || text.contains(['.', '/']) && path.exists()).then_some(path)
}

/// `reads_working_folder` says whether its code is known to look there too.
pub fn settings_files(facts: &Facts, reads_working_folder: bool) -> BTreeSet<PathBuf> {
    let scripts = facts.invocation.scripts.iter().filter(|script| !script.is_on_path);
    let mut folders: Vec<&Path> = Vec::new();
    for script in scripts {
        folders.extend(script.package.as_ref().map(|it| it.root.as_path()).or(script.found.path.parent()));
    }
    let is_granted = facts.grants.iter().any(|grant| facts.start_in().starts_with(&grant.found.path));
    if is_granted && (reads_working_folder || !folders.is_empty() || facts.invocation.module.is_some()) {
        folders.push(facts.start_in());
    }
    folders.retain(|folder| !facts.caller.is_too_wide(folder));
    let files = folders.iter().flat_map(|folder| SYSTEM.settings_files.iter().map(|name| folder.join(name)));
    let files = files.filter(|path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0));
    // A link may be a server's, and lead to any file.
    let files = files.filter(|path| !path.is_symlink());
    files.filter(|path| !facts.hidden.iter().any(|hidden| path.starts_with(&hidden.path))).collect()
}

/// What HOME has under one of the server's names, such as `~/.notes-mcp`.
pub fn in_home(names: &[String], home: &Path) -> Vec<PathBuf> {
    let spellings = names.iter().flat_map(|name| [name.clone(), name.replace('-', "_"), name.replace("-server", "")]);
    let mut found = BTreeSet::new();
    for name in spellings {
        let places = PROGRAM_FOLDERS.iter().map(|folder| home.join(folder).join(&name));
        found.extend(places.chain([home.join(format!(".{name}"))]).filter_map(|path| path.canonicalize().ok()));
    }
    let is_shared = |path: &Path| SYSTEM.shared_in_home.iter().any(|name| path.ends_with(name));
    found
        .into_iter()
        .filter(|path| {
            (path.is_file() || names_in(path).next().is_some()) && !is_protected(path, home) && !is_shared(path)
        })
        .collect()
}

/// mcp-remote keeps the logins to all services in one folder, and starts their names with the MD5 of each one's URL.
pub fn logins_of_mcp_remote(args: &[String], home: &Path) -> Vec<PathBuf> {
    let Some(url) = args.iter().find(|arg| arg.starts_with("http")) else { return Vec::new() };
    let hash: String = Md5::digest(url).iter().map(|byte| format!("{byte:02x}")).collect();
    let top = home.join(".mcp-auth");
    let mut files = Vec::new();
    for folder in names_in(&top).map(|version| top.join(version)) {
        files.extend(["tokens", "client_info"].map(|kind| folder.join(format!("{hash}_{kind}.json"))));
    }
    // A link may be a server's, and lead to any file.
    files.retain(|path| path.is_file() && path.canonicalize().is_ok_and(|real| real == *path));
    files
}

/// The files that have come into npx's copies of a package since npm installed them.
pub fn in_npx_cache(package: &str, home: &Path) -> Vec<PathBuf> {
    let cache = ["npm_config_cache", "NPM_CONFIG_CACHE"].into_iter().find_map(std::env::var_os);
    let copies = cache.map_or_else(|| home.join(".npm"), PathBuf::from).join("_npx");
    let mut found = Vec::new();
    for modules in names_in(&copies).map(|name| copies.join(name).join("node_modules")) {
        // npm writes this last.
        if let Ok(installed) = modules.join(".package-lock.json").metadata().and_then(|it| it.modified()) {
            found.extend(files_since(&modules.join(package), installed));
        }
    }
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// The files that are younger than the manifest of a package which the user has installed.
pub fn in_own_copy(folder: &Path) -> Vec<PathBuf> {
    let installed = folder.join("package.json").metadata().and_then(|it| it.modified());
    installed.map(|time| files_since(folder, time)).unwrap_or_default().into_iter().map(|(_, path)| path).collect()
}

/// Without dependencies and caches.
fn files_since(top: &Path, time: SystemTime) -> Vec<(SystemTime, PathBuf)> {
    let (mut pending, mut found) = (vec![top.to_owned()], Vec::new());
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { break };
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            pending.extend(
                names_in(&path).filter(|name| name != "node_modules" && name != ".cache").map(|name| path.join(name)),
            );
        } else if let Some(modified) = metadata.modified().ok().filter(|it| *it > time && metadata.is_file()) {
            found.push((modified, path));
        }
    }
    found
}

/// Homes are told apart by identity, so a change to a server's command gives it a new one.
pub fn other_home(name: &ServerName, own: &Path) -> Option<PathBuf> {
    let homes = own.parent()?;
    let has_name = |folder: &String| folder.rsplit_once('-').is_some_and(|(start, _)| start == name.to_string());
    let others = names_in(homes).filter(has_name).map(|folder| homes.join(folder));
    let has_files = |home: &PathBuf| {
        // An empty file may be only a place for a mount.
        files_since(home, SystemTime::UNIX_EPOCH).iter().any(|(_, path)| path.metadata().is_ok_and(|it| it.len() > 0))
    };
    others
        .filter(|home| home != own)
        .filter(has_files)
        .max_by_key(|home| home.metadata().and_then(|it| it.modified()).ok())
}
