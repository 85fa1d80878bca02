//! The folders, links and small files that the sandbox makes for itself. None is ever made in a folder of the caller's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bulkhead_launchers::docker::HOST_ALIAS;
use bulkhead_shim::extension::{Node, NodeKind};

use super::image::OWN_IN_ETC;
use super::opener;
use crate::compile_cache;
use crate::discover::Caller;
use crate::facts::Facts;
use crate::layout::files::{Files, certificate_copy};
use crate::layout::{Area, View};

/// `folders` must exist, if only empty.
pub fn nodes(files: &Files, facts: &Facts, folders: &[&Path]) -> Vec<Node> {
    let view = &files.view;
    let mut wanted: BTreeMap<PathBuf, NodeKind> = BTreeMap::new();
    wanted.extend(view.links.iter().map(|(at, target)| (at.clone(), NodeKind::Link(target.clone()))));
    let own = etc(&facts.caller, &files.home, facts.image.is_some())
        .into_iter()
        .filter(|(name, _)| facts.image.is_none() || OWN_IN_ETC.contains(name));
    wanted.extend(own.map(|(name, text)| (Path::new("/etc").join(name), NodeKind::File(text))));
    wanted.extend(facts.settings_files.iter().map(|(path, text)| (path.clone(), NodeKind::File(text.clone()))));
    if opener::is_given(facts) {
        wanted.extend(opener::nodes());
    }
    if compile_cache::loads_node_script(&facts.decision) {
        wanted.insert(compile_cache::NODE_SCRIPT_PATH.into(), NodeKind::File(compile_cache::NODE_SCRIPT.into()));
    }
    for (variable, text) in &facts.decision.code.certificate_copies {
        wanted.insert(certificate_copy(variable).into(), NodeKind::File(text.clone()));
    }
    wanted
        .extend(facts.image.iter().flat_map(|image| &image.opened).map(|folder| (folder.clone(), NodeKind::Directory)));
    wanted.extend(folders.iter().map(|folder| (folder.to_path_buf(), NodeKind::Directory)));
    wanted.extend(view.areas.iter().map(|(path, area)| match area {
        Area::Bind { is_directory: false, .. } => (path.clone(), NodeKind::MountPoint),
        _ => (path.clone(), NodeKind::Directory),
    }));
    let parents: Vec<PathBuf> = wanted.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    wanted.extend(parents.into_iter().map(|parent| (parent, NodeKind::Directory)));
    wanted.into_iter().filter(|(path, _)| is_ours_to_make(view, path)).map(|(path, kind)| Node { path, kind }).collect()
}

fn is_ours_to_make(view: &View, path: &Path) -> bool {
    let holder = |parent| view.around(parent).map(|(_, area)| area);
    path.parent().is_some_and(|parent| {
        matches!(holder(parent), None | Some(Area::Empty | Area::Home | Area::Kept | Area::Temporary))
    }) || view.areas.contains_key(path) && path.parent().and_then(holder) == Some(Area::Devices)
}

/// The real ones list the machine's users and hosts.
fn etc(Caller { uid, gid, user, hostname, .. }: &Caller, home: &Path, is_image: bool) -> [(&'static str, String); 5] {
    let (home, alias) = (home.display(), if is_image { format!(" {HOST_ALIAS}") } else { String::new() });
    [
        ("passwd", format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n")),
        ("group", format!("{user}:x:{gid}:\nnogroup:x:65534:\n")),
        ("hosts", format!("127.0.0.1 localhost {hostname}{alias}\n::1 localhost\n")),
        // The gate applies the caller's search domains, and may take as long as the caller's resolver.
        ("resolv.conf", "nameserver 127.0.0.53\nsearch .\noptions timeout:10 attempts:1\n".into()),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
    ]
}
