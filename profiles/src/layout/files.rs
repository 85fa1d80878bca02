//! Arranges what the server sees: grants first, then what every server gets, then the guards, and its own code.

use std::path::{Path, PathBuf};

use super::view::{Area, Reason, View};
use crate::facts::{Facts, Role};
use crate::paths::{Found, Kind};

/// Where the private home goes when its usual path is granted, or is no place for a home.
pub const SPARE_HOME: &str = "/.home";
/// Holds the certificates for a server whose secrets are injected.
pub const TRUST_FOLDER: &str = "/.trust";

/// Holds the certificates of each file that the server may not read whole.
const COPIES_FOLDER: &str = "/.certificates";

pub fn certificate_copy(variable: &str) -> String {
    format!("{COPIES_FOLDER}/{variable}.pem")
}

pub struct Files {
    pub view: View,
    /// Where the private home is mounted.
    pub private_home: PathBuf,
    /// The value of HOME.
    pub home: PathBuf,
}

fn grants(facts: &Facts) -> View {
    let mut view = View::default();
    // Of two grants of one path, the later counts, and writes come later.
    for grant in &facts.grants {
        view.reveal(&grant.found, if grant.writable { Reason::WriteGrant } else { Reason::ReadGrant });
    }
    view
}

pub fn guarded_grants(facts: &Facts) -> View {
    let mut view = grants(facts);
    add_guards(&mut view, facts);
    pin_ancestors(&mut view);
    view
}

/// What the server sees of the caller's files, by the caller's paths.
pub fn outer_view(facts: &Facts) -> View {
    if facts.image.is_some() { guarded_grants(facts) } else { arrange(facts).view }
}

pub fn add_kernel_areas(view: &mut View) {
    let kernel = [
        ("/dev", Area::Devices),
        ("/dev/pts", Area::Terminals),
        ("/dev/shm", Area::Temporary),
        ("/proc", Area::Processes),
    ];
    view.areas.extend(kernel.map(|(path, area)| (path.into(), area)));
}

pub fn arrange(facts: &Facts) -> Files {
    let mut view = grants(facts);
    if !view.shows(Path::new("/tmp")) {
        view.areas.insert("/tmp".into(), Area::Temporary);
    }
    add_kernel_areas(&mut view);
    for found in &facts.system {
        view.reveal(found, Reason::System);
    }
    for found in &facts.concealed {
        if view.reason_at(&found.path) == Some(Reason::System) {
            view.areas.insert(found.path.clone(), Area::Empty);
        }
    }
    let (private_home, home) = add_home(&mut view, facts);

    // Guards come before the code, which may lie in a masked folder, and again after it, since it may hold secrets.
    add_guards(&mut view, facts);
    let mut code: Vec<&Found> = facts.decision.code.parts.iter().map(|part| &part.value).collect();
    code.sort_by_key(|found| &found.path);
    for found in
        code.into_iter().filter(|found| !facts.hidden.iter().any(|hidden| found.path.starts_with(&hidden.path)))
    {
        view.reveal(found, Reason::Code);
    }
    add_guards(&mut view, facts);
    for placement in &facts.placements {
        view.areas.insert(placement.at.clone(), Area::Placed { writable: placement.writable });
        view.sources.insert(placement.at.clone(), placement.source.clone());
    }
    if facts.decision.secrets.is_some() {
        view.areas.insert(TRUST_FOLDER.into(), Area::Temporary);
    }
    if !facts.decision.code.certificate_copies.is_empty() {
        view.areas.insert(COPIES_FOLDER.into(), Area::Temporary);
    }
    pin_ancestors(&mut view);
    Files { view, private_home, home }
}

fn add_home(view: &mut View, facts: &Facts) -> (PathBuf, PathBuf) {
    let usual = &facts.caller.home;
    let is_granted = view.reason_at(&usual.path).is_some_and(Reason::is_grant);
    let is_taken = match view.around(&usual.path) {
        Some((_, Area::Devices | Area::Terminals | Area::Processes)) => true,
        Some((_, Area::Bind { .. })) => usual.kind != Kind::Directory,
        _ => matches!(usual.kind, Kind::File | Kind::Closed),
    };
    let is_unfit = is_taken || facts.system.iter().any(|system| system.path.starts_with(&usual.path));
    let place = if is_granted || is_unfit { SPARE_HOME.into() } else { usual.path.clone() };
    view.areas.insert(place.clone(), Area::Home);
    if is_unfit {
        return (place.clone(), place);
    }
    view.add_links(&usual.links);
    (place, facts.caller.home_as_typed.clone())
}

/// Masks come first: a read-only mount of something inside a masked folder would show it again.
fn add_guards(view: &mut View, facts: &Facts) {
    for found in facts.never.iter().chain(&facts.hidden) {
        mask(view, found);
        if found.kind == Kind::Absent && view.reason_at(&found.path).is_some_and(|why| why != Reason::System) {
            view.guarded.insert(found.path.clone());
        }
    }
    let (secrets, others): (Vec<_>, Vec<_>) =
        facts.protections.found.iter().partition(|(role, _)| *role == Role::Secret);
    for (role, found) in secrets.into_iter().chain(others) {
        // A link in a grant can lead anywhere, so it is not allowed to take a whole mount or the system away.
        let has_own_mount = view.areas.get(&found.path).is_some_and(|area| area.reason() != Some(Reason::Protected));
        if has_own_mount || view.reason_at(&found.path) == Some(Reason::System) {
            pin_links(view, found);
        } else if let Role::NestedGitDir(work_tree) = role {
            let is_wanted =
                work_tree.as_ref().and_then(|dot_git| dot_git.parent()).is_none_or(|it| view.lets_write(it));
            if !is_wanted {
                make_read_only(view, found);
            } else if view.reason_at(&found.path) == Some(Reason::Protected) {
                view.bind(found, Reason::Pin);
            }
        } else if *role == Role::Secret || found.kind == Kind::Closed {
            // A server can close a folder of its own to keep a search out, and open it again later.
            mask(view, found);
        } else {
            make_read_only(view, found);
        }
    }
}

fn mask(view: &mut View, found: &Found) {
    pin_links(view, found);
    if found.kind == Kind::Absent || !view.shows(&found.path) {
        return;
    }
    view.guarded.insert(found.path.clone());
    if found.kind == Kind::File {
        view.masked_files.insert(found.path.clone());
    } else {
        view.areas.retain(|path, area| !(path.starts_with(&found.path) && area.reason() == Some(Reason::Protected)));
        view.areas.insert(found.path.clone(), Area::Empty);
    }
}

fn make_read_only(view: &mut View, found: &Found) {
    pin_links(view, found);
    if found.exists() && view.lets_write(&found.path) && !view.masked_files.contains(&found.path) {
        view.bind(found, Reason::Protected);
        view.guarded.insert(found.path.clone());
    }
}

fn pin_links(view: &mut View, found: &Found) {
    for link in &found.links {
        if view.lets_write(&link.at) {
            view.pinned_links.insert(link.at.clone());
            view.guarded.insert(link.at.clone());
        }
    }
}

/// A mount moves with its folder. Renaming `.git` and making a new one would otherwise get around `.git/hooks`.
fn pin_ancestors(view: &mut View) {
    let mut files = std::mem::take(&mut view.masked_files);
    let mut links = std::mem::take(&mut view.pinned_links);
    // Those that a mask on a folder has hidden since need nothing more.
    files.retain(|path| view.shows(path));
    links.retain(|path| view.shows(path));
    let covered: Vec<PathBuf> = view.areas.keys().chain(&files).chain(&links).cloned().collect();
    for folder in covered.iter().flat_map(|path| path.ancestors().skip(1)) {
        if view.lets_write(folder) && !view.areas.contains_key(folder) {
            view.bind(&Found::directory(folder), Reason::Pin);
            view.guarded.insert(folder.to_owned());
        }
    }
    (view.masked_files, view.pinned_links) = (files, links);
}
