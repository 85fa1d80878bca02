//! What a server sees when its files are an image's. The caller's own are first arranged at their own paths, with
//! every guard, and then carried over to where the command mounts them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bulkhead_policy::Decision;

use crate::discover::image::{Content, Entry, Image};
use crate::layout::files::{Files, SPARE_HOME, TRUST_FOLDER, add_kernel_areas};
use crate::layout::{Area, Reason, View};
use crate::paths::{Found, Kind};

/// The gate's, in place of the image's.
pub const OWN_IN_ETC: [&str; 2] = ["hosts", "resolv.conf"];

pub fn arrange(image: &Image, granted: &View, decision: &Decision) -> Result<Files> {
    let mut view = View::default();
    view.areas.insert("/tmp".into(), Area::Temporary);
    add_kernel_areas(&mut view);
    if decision.secrets.is_some() {
        view.areas.insert(TRUST_FOLDER.into(), Area::Temporary);
    }
    let private_home = image.home.clone().unwrap_or(SPARE_HOME.into());

    let is_replaced = |path: &Path| {
        path.ancestors().any(|it| view.areas.contains_key(it))
            || path == Path::new(SPARE_HOME)
            || image.volumes.iter().any(|volume| volume.covers(path))
            || OWN_IN_ETC.iter().any(|name| path == Path::new("/etc").join(name))
    };
    let shown: Vec<_> =
        image.entries.iter().filter(|(path, _)| !is_replaced(path) && !image.opened.contains(*path)).collect();
    let why = if decision.has_writable_code { Reason::WriteGrant } else { Reason::Code };
    for (path, entry) in shown {
        if let Entry::Link(target) = entry {
            view.links.insert(path.clone(), target.clone());
        } else {
            view.areas.insert(path.clone(), Area::Bind { why, is_directory: matches!(entry, Entry::Folder) });
            view.sources.insert(path.clone(), image.outside(path));
        }
    }
    view.areas.insert(private_home.clone(), Area::Home);
    for volume in &image.volumes {
        match &volume.content {
            Content::Granted { found, writable } => carry_over(granted, found, &mut view, &volume.at, *writable)?,
            Content::Kept(folder) => {
                view.areas.insert(volume.at.clone(), Area::Kept);
                view.sources.insert(volume.at.clone(), folder.clone());
            }
            Content::Scratch | Content::Empty => {
                view.areas.insert(volume.at.clone(), Area::Temporary);
            }
        }
    }
    // One that has no home of its own would have the read-only root.
    let home = Some(PathBuf::from(&image.variables["HOME"])).filter(|home| home.parent().is_some());
    Ok(Files { view, home: home.unwrap_or(private_home.clone()), private_home })
}

fn carry_over(granted: &View, found: &Found, view: &mut View, at: &Path, writable: bool) -> Result<()> {
    let source = found.path.as_path();
    let moved = |path: &Path| path.strip_prefix(source).ok().map(|rest| at.iter().chain(rest).collect::<PathBuf>());
    let is_masked = granted.masked_files.contains(source);
    let top = match granted.around(source) {
        Some((_, Area::Bind { why, .. })) if !is_masked => Some((source, why)),
        // It is granted entry by entry.
        None if source.parent().is_none() => None,
        _ => bail!("{} is masked, and cannot be mounted\n  grant it by its own name", source.display()),
    };
    let below = granted.areas.iter().filter(|(path, _)| *path != source).map(|(path, area)| (path.as_path(), *area));
    let top = top.map(|(path, why)| (path, Area::Bind { why, is_directory: found.kind != Kind::File }));
    for (path, area) in top.into_iter().chain(below) {
        let Some(place) = moved(path) else { continue };
        let area = match area {
            Area::Bind { why, is_directory } if why.is_writable() && !writable => {
                Area::Bind { why: Reason::ReadGrant, is_directory }
            }
            other => other,
        };
        view.sources.insert(place.clone(), path.to_owned());
        view.areas.insert(place, area);
    }
    view.masked_files.extend(granted.masked_files.iter().filter_map(|path| moved(path)));
    view.pinned_links.extend(granted.pinned_links.iter().filter_map(|path| moved(path)));
    Ok(())
}
