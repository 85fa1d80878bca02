//! A mount of type `cgroup` stands for whatever shows the container its own cgroups on this host.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::mount::MountPropagationFlags;

use super::mount::Mount;
use super::options::Options;
use crate::cgroup::{Cgroup, Membership};
use crate::extension::{Node, NodeKind};

/// Returns the mounts, and the links that give a shared v1 hierarchy each of its controllers' names.
pub fn expand(mount: Mount, cgroup: Option<&Cgroup>, has_namespace: bool) -> Result<(Vec<Mount>, Vec<Node>)> {
    let mut hierarchies = Membership::of("self")?;
    // Where the container has no cgroup of its own, it stays in the launcher's.
    for own in cgroup.iter().flat_map(|cgroup| cgroup.hierarchies()) {
        for same in hierarchies.iter_mut().filter(|it| it.controllers == own.controllers) {
            same.directory.clone_from(&own.directory);
        }
    }
    let bind = |source: &Path, destination: PathBuf| {
        let propagation = Some(MountPropagationFlags::PRIVATE);
        let options = Options { bind: Some(true), propagation, data: Vec::new(), ..mount.options };
        Mount { destination, file_system: None, source: source.to_owned(), options, mapped: None }
    };
    if let [only] = &hierarchies[..]
        && only.is_unified()
    {
        // `/proc/self/cgroup` has a path that starts at the namespace's root.
        let source = if has_namespace { &only.directory } else { &only.mount_point };
        return Ok((vec![bind(source, mount.destination.clone())], Vec::new()));
    }
    let (mut mounts, mut links) = (Vec::new(), Vec::new());
    for hierarchy in &hierarchies {
        let name = PathBuf::from(hierarchy.mount_point.file_name().unwrap_or_default());
        mounts.push(bind(&hierarchy.directory, mount.destination.join(&name)));
        if hierarchy.controllers.len() > 1 {
            let link = |alias| Node { path: mount.destination.join(alias), kind: NodeKind::Link(name.clone()) };
            links.extend(hierarchy.controllers.iter().filter(|it| name != **it).map(link));
        }
    }
    let options = Options { data: vec!["mode=755".into()], ..mount.options };
    mounts.insert(0, Mount { file_system: Some("tmpfs".into()), source: "tmpfs".into(), options, ..mount });
    Ok((mounts, links))
}
