//! Manifests that an operator has recorded once, for all who run the same entry. Their names depend on no token.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::Grantee;
use bulkhead_profiles::{Dirs, PREINSTALLED};
use bulkhead_relay::{Manifest, SHARED_NAME_FILE};
use bulkhead_settings::input;
use bulkhead_store::{copy_for_all, create_for_all};
use bulkhead_supervisor::create_private;

use super::manifests;

fn folder(is_trusted: bool) -> &'static str {
    if is_trusted { "manifests" } else { "untrusted-manifests" }
}

/// A user who has no manifest starts with a copy, which a live list then corrects as it would their own.
/// A trusted entry takes none that an untrusted one has recorded.
pub fn adopt(manifest: &Manifest, grantee: &Grantee) -> Result<()> {
    if manifest.exists() {
        return Ok(());
    }
    let recorded_by = |is_trusted| {
        Path::new(PREINSTALLED).join(folder(is_trusted)).join(grantee.name.to_string()).join(&manifest.shared_name)
    };
    let mut source = recorded_by(grantee.is_trusted());
    if !source.is_dir() {
        source = recorded_by(true);
    }
    if !source.is_dir() {
        return Ok(());
    }
    let parent = manifest.folder.parent().unwrap_or(&manifest.folder);
    create_private(parent)?;
    let draft = tempfile::tempdir_in(parent)?;
    copy_for_all(&source, draft.path())?;
    // Another turn may have come first.
    let _ = std::fs::rename(draft.path(), &manifest.folder);
    Ok(())
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort_by_key(|path| std::cmp::Reverse(path.metadata().and_then(|it| it.modified()).ok()));
    folders
}

/// Several for one entry become one, which has the newest answer to each request. A client may leave out in its second
/// session what it has learnt in its first, and a new user's client will ask that again. Returns the servers' names.
pub fn export(dirs: &Dirs, target: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for is_trusted in [true, false] {
        names.extend(export_folder(&manifests::root(is_trusted, dirs), &target.join(folder(is_trusted)))?);
    }
    names.sort();
    names.dedup();
    Ok(names)
}

fn export_folder(source: &Path, target: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    create_for_all(target)?;
    for of_server in folders_in(source) {
        let name = of_server.file_name().unwrap_or_default();
        for manifest in folders_in(&of_server) {
            let shared_name = input::file(manifest.join(SHARED_NAME_FILE), input::SMALL).unwrap_or_default();
            let copy = target.join(name).join(&shared_name);
            let is_digest = !shared_name.is_empty() && shared_name.bytes().all(|byte| byte.is_ascii_hexdigit());
            if !is_digest {
                continue;
            }
            create_for_all(&target.join(name))?;
            create_for_all(&copy)?;
            for answer in manifest.read_dir()? {
                let file = answer?.file_name();
                if !copy.join(&file).exists() {
                    copy_for_all(&manifest.join(&file), &copy.join(&file))?;
                }
            }
            names.push(name.to_string_lossy().into_owned());
        }
    }
    Ok(names)
}
