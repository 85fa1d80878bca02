//! Where Python finds a script's dependencies.

use std::path::{Path, PathBuf};

use bulkhead_policy::Source;
use bulkhead_policy::proposals::CodeRole;
use bulkhead_shim::program::is_executable;

use super::parts::{Parts, is_open_part_of};
use crate::discover::invocation::Invocation;
use crate::discover::manifests::{VENV_FILE, is_python_project};
use crate::paths::{Found, existing, names_in, plain_child, read_small};

/// The venv that the interpreter is in, or else what `pip install --user` installed. Returns the folder around the venv,
/// unless that belongs to a program on PATH.
pub fn add_environment(parts: &mut Parts, invocation: &Invocation) -> Option<PathBuf> {
    let caller = parts.caller;
    let around = invocation.binary_as_located.parent().and_then(Path::parent);
    let venv = around.filter(|folder| folder.join(VENV_FILE).exists()).and_then(|folder| existing(folder).ok());
    let Some(venv) = venv.filter(|venv| !caller.is_too_wide(&venv.path)) else {
        for library in libraries(&caller.home.path.join(".local")) {
            parts.add(&library, CodeRole::Libraries, &Source::Caller);
        }
        return None;
    };
    let is_callers = invocation.scripts.iter().any(|script| script.is_on_path);
    let source = parts.add(&venv, CodeRole::Package, if is_callers { &Source::Caller } else { &Source::Entry });

    // A venv made with --copies has no link to the installation that holds its standard library.
    let settings = read_small(&venv.path.join(VENV_FILE)).unwrap_or_default();
    let home = settings.lines().find_map(|line| line.split_once('=').filter(|(key, _)| key.trim() == "home"));
    if let Some(base) = home.and_then(|(_, home)| existing(&Path::new("/").join(home.trim()).join("python3")).ok()) {
        let has_library = |prefix| libraries(prefix).any(|library| library.path.join("os.py").exists());
        let is_python = caller.profiles.claiming(&base.path).is_some() && is_executable(&base.path);
        if is_python && base.path.ancestors().nth(2).is_some_and(has_library) {
            parts.add(&base, CodeRole::Runtime, &source);
            parts.add_installation(&base, &invocation.profile, CodeRole::Runtime, &source);
        }
    }

    // Anything that was installed can write these paths, so they are believed only within the venv's own project.
    let project = venv.path.parent().filter(|project| is_python_project(project) && !caller.is_too_wide(project));
    for editable in libraries(&venv.path).flat_map(|library| editable_sources(&library.path.join("site-packages"))) {
        if project.is_some_and(|project| is_open_part_of(project, &editable.path)) {
            parts.add(&Found::directory(&editable.path), CodeRole::LinkedPackage, &source);
        } else {
            parts.doubted.push((editable.path, "the venv has an editable install".into()));
        }
    }
    if is_callers { None } else { venv.path.parent().map(Path::to_owned) }
}

/// `lib/python3.X` below `prefix`.
fn libraries(prefix: &Path) -> impl Iterator<Item = Found> + use<> {
    let prefix = prefix.to_owned();
    let versions = names_in(&prefix.join("lib")).filter(|name| name.starts_with("python3"));
    versions.filter_map(move |name| plain_child(&prefix, Path::new("lib").join(name)))
}

/// The folders that `.pth` files add, and those that setuptools' editable finders map.
fn editable_sources(site_packages: &Path) -> Vec<Found> {
    let is_finder = |name: &str| name.starts_with("__editable__") && name.ends_with("_finder.py");
    let files = names_in(site_packages).filter(|name| name.ends_with(".pth") || is_finder(name));
    let mut sources = Vec::new();
    for text in files.filter_map(|name| read_small(&site_packages.join(name))) {
        let mapped = text.lines().filter(|line| line.starts_with("MAPPING")).flat_map(|line| line.split('\''));
        let paths = text.lines().chain(mapped).filter(|path| path.starts_with('/'));
        sources.extend(paths.filter_map(|path| existing(Path::new(path)).ok()).filter(|found| found.path.is_dir()));
    }
    sources
}
