//! Finds the folders by which a proposed path is judged, and who could have made each link on the way to one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::proposals::{LinkOrigin, Places, Proposals};
use bulkhead_policy::protected::PROTECTED;
use bulkhead_policy::{CEILINGS_PATH, Environment, Source};

use super::caller::Caller;
use crate::builtin::SYSTEM;
use crate::dirs::Dirs;
use crate::paths::{Found, Kind, existing, resolve};

/// A server in an image sees none of the system's files.
pub fn find(policy: &Path, is_image: bool, environment: &Environment, caller: &Caller) -> Result<Places> {
    let system =
        if is_image { Vec::new() } else { SYSTEM.read.iter().filter_map(|path| existing(path).ok()).collect() };
    let mut never = never(policy, environment, &caller.dirs)?;
    for file in caller.profiles.files.iter().filter(|file| file.is_symlink()) {
        never.push(resolve(file)?);
    }
    Ok(Places {
        home: caller.home.clone(),
        home_as_typed: caller.home_as_typed.clone(),
        working_folder: caller.cwd.clone(),
        project: caller.project.clone(),
        system,
        never,
        search_path: Vec::new(),
        in_root: Vec::new(),
        links: Default::default(),
    })
}

/// Adds to the places what only some proposals need, since each look at a file costs the launch time.
pub fn complete(proposals: &mut Proposals, caller: &Caller) -> Result<()> {
    let mut places = proposals.places.clone();
    let paths = proposals.all_paths();
    let has_link = paths.iter().any(|proposal| !proposal.found.links.is_empty());
    if has_link || proposals.presets.iter().any(|preset| !preset.named_paths.is_empty()) {
        let folders = caller.search_path.iter().filter(|folder| folder.is_absolute());
        places.search_path = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    }
    if paths.iter().any(|proposal| proposal.found.path == Path::new("/")) {
        places.in_root = grantable_in_root()?;
    }
    let code = proposals.code.parts.iter().map(|part| &part.found);
    let certificates = proposals.certificates.iter().map(|it| &it.found);
    for found in paths.iter().map(|it| &it.found).chain(&places.in_root.clone()).chain(code).chain(certificates) {
        add_links(found, &mut places, &caller.dirs);
    }
    // The user's settings for npm or uv may well be links into a repository, and out of it again.
    for link in paths.iter().filter(|it| it.source != Source::Caller).flat_map(|it| &it.found.links) {
        if let Some(origin) = places.links.get_mut(&link.at) {
            let repository = link.at.parent().and_then(|folder| caller.repository_around(folder));
            origin.project =
                if caller.is_in_project(&link.at) { caller.project.clone() } else { repository.map(Into::into) };
        }
    }
    proposals.places = places;
    Ok(())
}

pub fn add_links(found: &Found, places: &mut Places, dirs: &Dirs) {
    for link in &found.links {
        if !places.is_system_link(link) && !places.links.contains_key(&link.at) {
            places
                .links
                .insert(link.at.clone(), LinkOrigin { writable_folder: once_writable(&link.at, dirs), project: None });
        }
    }
}

/// The widest folder around `path` that some server could write when that link or file was last changed.
pub fn once_writable(path: &Path, dirs: &Dirs) -> Option<PathBuf> {
    let changed = path.symlink_metadata().map_or((i64::MAX, 0), |it| (it.ctime(), it.ctime_nsec()));
    let was_writable = |folder: &&Path| {
        dirs.writable_marker(folder).metadata().is_ok_and(|it| (it.mtime(), it.mtime_nsec()) <= changed)
    };
    path.ancestors().skip(1).filter(was_writable).last().map(Path::to_owned)
}

fn grantable_in_root() -> Result<Vec<Found>> {
    let entries = Path::new("/").read_dir()?.filter_map(|entry| existing(&entry.ok()?.path()).ok());
    let is_grantable = |found: &Found| {
        found.path != Path::new("/")
            && !["/proc", "/sys", "/dev"].iter().any(|kernels| found.path.starts_with(kernels))
            && (found.kind == Kind::File || found.path.read_dir().is_ok())
    };
    Ok(entries.filter(is_grantable).collect())
}

/// What no grant reaches, whether it exists yet or not.
pub fn never(policy: &Path, environment: &Environment, dirs: &Dirs) -> Result<Vec<Found>> {
    let mut paths: Vec<PathBuf> = PROTECTED.never.iter().map(|path| dirs.expand(path)).collect();
    paths.extend(dirs.all_own());
    paths.extend([
        policy.to_owned(),
        dirs.default_policy(),
        format!("/tmp/tmux-{}", rustix::process::geteuid().as_raw()).into(),
    ]);
    for variable in ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DOCKER_HOST"] {
        let value = environment.get(variable).unwrap_or_default().to_string_lossy();
        let path = Path::new(value.trim_start_matches("unix://"));
        if path.is_absolute() {
            paths.push(path.to_owned());
        }
    }
    // A server that could write where one of these leads would choose its own grants.
    let settings =
        [dirs.config.join("catalog.toml"), dirs.config.join("profiles"), dirs.approvals(), CEILINGS_PATH.into()];
    paths.extend(settings.into_iter().filter(|path| path.is_symlink()));
    for mount in bulkhead_shim::mountinfo::read()? {
        let shows_the_kernel = ["proc", "sysfs", "cgroup", "cgroup2"].contains(&mount.fs_type.as_str());
        if shows_the_kernel && !paths.iter().any(|path| mount.mount_point.starts_with(path)) {
            paths.push(mount.mount_point);
        }
    }
    paths.iter().map(|path| resolve(path)).collect()
}
