//! Decides whether a path that a server tried would have worked for the caller. It opens no file's content.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bulkhead_profiles::MissingPermission;
use bulkhead_shim::Root;
use bulkhead_store::PACKAGE;
use rustix::fs::{Access, ResolveFlags, StatVfsMountFlags, access, fstatvfs};

use super::calls::Intent;

/// What the sandbox has at a path.
struct Inside {
    identity: (u64, u64),
    is_writable: bool,
}

fn inside(root: &Root, path: &Path) -> Option<Inside> {
    let file = File::from(root.open_if_present(path).ok()??);
    let (metadata, mount) = (file.metadata().ok()?, fstatvfs(&file).ok()?);
    Some(Inside {
        identity: (metadata.dev(), metadata.ino()),
        is_writable: !mount.f_flag.contains(StatVfsMountFlags::RDONLY),
    })
}

pub fn lack(pid: u32, path: &Path, intent: Intent, has_callers_paths: bool) -> Option<MissingPermission> {
    // Python does without its bytecode.
    if ["/proc", "/dev", "/sys"].iter().any(|own| path.starts_with(own)) || path.iter().any(|it| it == "__pycache__") {
        return None;
    }
    let root = Root::new(File::open(format!("/proc/{pid}/root")).ok()?.into(), ResolveFlags::empty());
    let (folder, found) = (path.parent()?, inside(&root, path));
    let is_refused = match (intent, &found) {
        (Intent::Look | Intent::Read, _) | (Intent::MakeFolder, Some(_)) => false,
        (Intent::Write | Intent::Create, Some(found)) => !found.is_writable,
        _ => inside(&root, folder).is_some_and(|folder| !folder.is_writable),
    };
    if !has_callers_paths || path.starts_with(PACKAGE) {
        return is_refused.then_some(MissingPermission::WritableCode);
    }

    let is_callers = |path: &Path| {
        let both = inside(&root, path).zip(path.metadata().ok());
        both.is_some_and(|(inside, outside)| inside.identity == (outside.dev(), outside.ino()))
    };
    let fails = is_refused || inside(&root, folder).is_none();
    let write =
        |path: &Path| access(path, Access::WRITE_OK).ok().and_then(|()| text(path)).map(MissingPermission::Write);
    match (intent, path.exists()) {
        (Intent::Look, true) if found.is_none() => text(path).map(MissingPermission::Look),
        (Intent::MakeFolder, true) if found.is_none() && is_refused => text(path).map(MissingPermission::Look),
        (Intent::MakeFolder, true) if found.is_none() => text(path).map(MissingPermission::Diverted),
        // An empty folder may stand in for the caller's, and an empty file for a masked one.
        (Intent::Read, true) if !is_callers(path) && access(path, Access::READ_OK).is_ok() => {
            text(path).map(MissingPermission::Read)
        }
        (Intent::Write, true) if is_refused || !is_callers(path) => write(path),
        (Intent::Create, true) if fails => write(path),
        (Intent::ChangeName, true) if is_refused || found.is_none() => write(folder),
        (Intent::Create | Intent::ChangeName, false) if fails => write(folder),
        (Intent::MakeFolder, false) if fails => {
            Some(MissingPermission::Folder(format!("{}/{}", text(folder)?, path.file_name()?.to_str()?)))
        }
        (Intent::Create, _) if !is_callers(folder) => text(folder).map(MissingPermission::Diverted),
        _ => None,
    }
}

/// By its real name, so that no link hides what it is.
fn text(path: &Path) -> Option<String> {
    path.canonicalize().ok()?.into_os_string().into_string().ok()
}
