//! Tells the user which of their data the server will not find.

use std::path::{Path, PathBuf};

use bulkhead_policy::Variable;
use bulkhead_policy::advice::word;

use crate::discover::image::Content;
use crate::facts::Facts;
use crate::facts::data::PathInEntry;
use crate::layout::files::Files;
use crate::layout::{Area, View};
use crate::private_home::{PrivateHome, Redirect};
use crate::write_advice::{WriteGrant, is_database};

/// `None` where no path of the caller's leads into the private home.
pub fn private_home(facts: &Facts, files: &Files) -> Option<PrivateHome> {
    let (home, cwd) = (&facts.caller.home.path, facts.start_in());
    if facts.image.is_some() || files.private_home != *home {
        return None;
    }
    let is_private = matches!(files.view.around(cwd), Some((top, Area::Home | Area::Temporary)) if top != cwd);
    Some(PrivateHome {
        at: home.clone(),
        working_folder: if is_private && !home.starts_with(cwd) { Some(cwd.clone()) } else { None },
        own_files: own_files(facts).map(|name| home.join(name)).collect(),
        mount_points: files.view.areas.keys().filter(|path| path.starts_with(home) && *path != home).cloned().collect(),
    })
}

/// Within the private home.
fn own_files(facts: &Facts) -> impl Iterator<Item = &str> {
    facts.decision.variables.values().filter_map(|variable| match &variable.value {
        Variable::Template(text) => text.strip_prefix("{home}/").filter(|name| !name.starts_with('.')),
        _ => None,
    })
}

/// The paths that the entry names, and that are other files to the server than to its user.
pub fn unseen_paths(facts: &Facts, view: &View) -> Vec<Redirect> {
    facts
        .data
        .named
        .iter()
        .filter(|named| !view.shows(&named.found.path))
        .filter_map(|it| unseen(it, facts, view))
        .collect()
}

fn unseen(PathInEntry { found, to_grant }: &PathInEntry, facts: &Facts, view: &View) -> Option<Redirect> {
    let (path, home, shown) = (&found.path, &facts.caller.home.path, found.path.display());
    let (real_path, instead) = match view.around(path) {
        Some((top, Area::Home)) => {
            let real_path = facts.server_home.join(path.strip_prefix(top).ok()?);
            let instead = format!("; what it saves there goes to {}", real_path.display());
            (Some(real_path), instead)
        }
        Some((_, Area::Temporary)) => (None, "; what it saves there is gone when it ends".into()),
        // Such as `/api/v1`, which may be no file's path at all.
        _ if !found.exists() && path.parent().is_none_or(|it| it.parent().is_none() || !it.is_dir()) => return None,
        Some((_, Area::Placed { .. })) => return None,
        _ => (None, String::new()),
    };
    let grant = WriteGrant::for_name(to_grant, home).with_database_at(real_path.as_deref());
    let problem = format!("its entry names {shown}, which the server cannot see{instead}");
    let mut fix = format!("to let it write there, {}", grant.fix(&facts.advice));
    if found.exists() && !is_database(path) {
        fix = format!("to let it read that, {}\n  {fix}", facts.advice.grant("read", to_grant));
    }
    let has_to_move = found.exists() && grant.moves_database();
    Some(Redirect { path: path.clone(), real_path, grant: grant.flag(), problem, fix, has_to_move })
}

/// Files that the server saved beside its code, and where in a new private home the catalog has it look for each.
pub fn to_take_along(facts: &Facts) -> Vec<(PathBuf, PathBuf)> {
    if !facts.server_home_is_new {
        return Vec::new();
    }
    let pair = |name: &str| {
        let old = facts.data.in_package.iter().find(|path| path.file_stem() == Path::new(name).file_stem())?;
        Some((old.clone(), facts.server_home.join(name)))
    };
    let mut pairs: Vec<_> = own_files(facts).filter_map(pair).collect();
    for old in &facts.data.logins {
        if let Ok(in_home) = old.strip_prefix(&facts.caller.home.path) {
            pairs.push((old.clone(), facts.server_home.join(in_home)));
        }
    }
    pairs
}

/// What the server has saved before it had this sandbox.
pub fn earlier(facts: &Facts, view: &View, taken_along: &[(PathBuf, PathBuf)]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (old, new) in taken_along {
        warnings.push(format!("its data in {} is copied to {} at its first start", old.display(), new.display()));
    }
    let is_taken = |path: &PathBuf| taken_along.iter().any(|(old, _)| old == path);
    for path in facts.data.in_package.iter().filter(|path| !is_taken(path) && !view.shows(path)).take(3) {
        warnings.push(format!(
            "it has saved {} beside its code, and does not find that in the sandbox\n  \
             copy it to a folder that the server may write, and give the server that path",
            path.display()
        ));
    }
    for path in facts.data.in_home.iter().filter(|path| !view.shows(path)) {
        warnings.push(format!(
            "it has a private home, and does not see your {}\n  if that is this server's data, {}",
            path.display(),
            facts.advice.grant("write", path)
        ));
    }
    if let Some(other) = &facts.data.other_home {
        warnings.push(format!(
            "it gets a new home, since its command is not that of the last server of this name\n  \
             to take that one's data along, run: cp -aT {} {}",
            word(other),
            word(&facts.server_home)
        ));
    }
    for volume in facts.image.iter().flat_map(|image| &image.volumes) {
        if let Content::Kept(folder) = &volume.content
            && facts.server_home_is_new
        {
            let name = word(folder.file_name().unwrap_or_default().as_ref());
            warnings.push(format!(
                "the volume {name} starts empty, since Docker's volume of that name is not used\n  \
                 to take Docker's along, run: mkdir -p {0} && docker run --rm -v {name}:/v:ro busybox tar cC /v . | tar xC {0}",
                word(folder)
            ));
        }
    }
    warnings
}
