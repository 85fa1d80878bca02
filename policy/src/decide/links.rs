//! Which links may be followed. One that a server or a project could have made must not widen what a server sees.

use std::path::Path;

use super::inference::{Inferred, NamedPath};
use crate::grants::Grant;
use crate::path::{Found, Link};
use crate::proposals::{Access, PathProposal, Places};
use crate::protected::is_protected;
use crate::refusal::{Refusal, RefusalCode};

/// The widest folder around `link` that this server may write, or that any could when the link was made.
fn writable_around<'a>(link: &Link, grants: &'a [Grant], places: &'a Places) -> Option<&'a Path> {
    let own =
        grants.iter().filter(|grant| grant.writable && grant.found.path != link.at && grant.found.holds(&link.at));
    let earlier = places.links.get(&link.at).and_then(|origin| origin.writable_folder.as_deref());
    own.map(|grant| grant.found.path.as_path()).chain(earlier).min_by_key(|folder| folder.components().count())
}

fn check(found: &Found, grants: &[Grant], places: &Places, is_harmless: impl Fn(&Path) -> bool) -> Result<(), Refusal> {
    for link in found.links.iter().filter(|link| !places.is_system_link(link)) {
        if let Some(folder) = writable_around(link, grants, places)
            && !is_harmless(folder)
        {
            let (link, folder) = (link.at.display(), folder.display());
            let message = format!("{link} is a link, and a server that may write {folder} could have made it");
            let fix = format!("if you mean {}, name that path", found.path.display());
            return Err(Refusal::new(RefusalCode::Link, message, fix));
        }
    }
    Ok(())
}

/// No link that a server could have made leads to a grant.
pub fn check_grant(found: &Found, grants: &[Grant], places: &Places) -> Result<(), Refusal> {
    check(found, grants, places, |_| false)
}

/// Such a link may lead to code if it stays in the same folder or in the system's, as `node_modules/.bin/x` does.
pub fn check_code(found: &Found, grants: &[Grant], places: &Places) -> Result<(), Refusal> {
    check(found, grants, places, |folder| places.is_in_system(&found.path) || found.path.starts_with(folder))
}

/// Says so if a link has turned a path into one that its author is unlikely to have meant. A folder that was granted long
/// ago can become a link at any time, by `git pull` for one.
pub fn surprise(proposal: &PathProposal, places: &Places) -> Option<String> {
    let (PathProposal { typed, found, .. }, home) = (proposal, &places.home);
    if found.links.is_empty() {
        return None;
    }
    let is_sensitive = |path: &Path, home: &Path| is_protected(path, home) || home.starts_with(path);
    let is_named_so = is_sensitive(typed, &home.path) || is_sensitive(typed, &places.home_as_typed);
    for link in found.links.iter().filter(|link| !places.is_system_link(link) && !home.links.contains(link)) {
        let project = places.links.get(&link.at).and_then(|origin| origin.project.as_ref());
        let why = if project.is_some_and(|project| !found.path.starts_with(project)) {
            "lies outside the link's project"
        } else if is_sensitive(&found.path, &home.path) && !is_named_so {
            "holds secrets or settings"
        } else if proposal.access == Access::Write && leads_to_programs(proposal, places) {
            "holds programs or the system's files"
        } else {
            continue;
        };
        return Some(format!("{} is a link, and leads to {}, which {why}", link.at.display(), found.path.display()));
    }
    None
}

/// Whether it is named like any other folder, and yet ends among programs.
fn leads_to_programs(PathProposal { typed, found, .. }: &PathProposal, places: &Places) -> bool {
    let in_home_as_typed = NamedPath { home: &places.home_as_typed, ..NamedPath::bare(typed, places) };
    in_home_as_typed.most_access() == Inferred::Write
        && NamedPath::bare(typed, places).most_access() == Inferred::Write
        && NamedPath::bare(&found.path, places).most_access() == Inferred::Read
}
