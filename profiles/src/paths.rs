//! Resolves paths one step at a time, and keeps the links on the way: the sandbox has to have them too.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use bulkhead_policy::{Found, Kind, Link};
use rustix::fs::{Mode, OFlags};

const MAX_LINKS: usize = 40;
pub const MAX_SMALL_FILE: u64 = 4 << 20;

/// `path` must be absolute.
pub fn resolve(path: &Path) -> Result<Found> {
    resolve_within(Path::new(""), path)
}

/// As it would be resolved if `root` were the root. The result is a path in there.
pub fn resolve_within(root: &Path, path: &Path) -> Result<Found> {
    let mut found = Found::directory("/".as_ref());
    walk(&mut found, path, root)?;
    Ok(found)
}

pub fn existing(path: &Path) -> Result<Found> {
    let found = resolve(path)?;
    match found.kind {
        Kind::Absent => bail!("{} does not exist\n  create it, or check the path", found.path.display()),
        Kind::Closed => bail!("permission to enter {} is denied\n  check its mode and owner", found.path.display()),
        Kind::Directory | Kind::File => Ok(found),
    }
}

/// `relative` below `base`, if no link is on the way. For paths that nobody named, in trees that others wrote.
pub fn plain_child(base: &Path, relative: impl AsRef<Path>) -> Option<Found> {
    let mut found = Found { path: base.to_owned(), kind: Kind::Directory, links: Vec::new() };
    walk(&mut found, relative.as_ref(), "".as_ref()).ok()?;
    (found.exists() && found.links.is_empty()).then_some(found)
}

/// The start of a file that a server may have written: a link is not followed, and a FIFO does not block.
pub fn read_small(path: &Path) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut bytes = Vec::new();
    File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?).take(MAX_SMALL_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// fnm puts a new link on PATH for each shell, and removes none of what it leads to.
pub fn without_fnm_link(path: &Path) -> PathBuf {
    let link = path.ancestors().find(|it| it.parent().is_some_and(|parent| parent.ends_with("fnm_multishells")));
    let real = link.and_then(|link| Some(link.canonicalize().ok()?.join(path.strip_prefix(link).ok()?)));
    real.unwrap_or_else(|| path.to_owned())
}

/// The names in a directory, as far as it can be read and they are text.
pub fn names_in(directory: &Path) -> impl Iterator<Item = String> + use<> {
    directory.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn walk(found: &mut Found, path: &Path, root: &Path) -> Result<()> {
    for component in path.components() {
        match component {
            _ if found.kind == Kind::Closed => break,
            Component::RootDir => found.path = "/".into(),
            Component::ParentDir => {
                found.path.pop();
            }
            Component::Normal(name) => {
                found.path.push(name);
                look(found, root)?;
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(())
}

fn look(found: &mut Found, root: &Path) -> Result<()> {
    if found.kind != Kind::Directory {
        found.kind = Kind::Absent;
        return Ok(());
    }
    let mut real = root.as_os_str().to_owned();
    real.push(&found.path);
    let real = PathBuf::from(real);
    match real.symlink_metadata() {
        Ok(metadata) if metadata.is_symlink() => {
            ensure!(found.links.len() < MAX_LINKS, "the links at {} form a loop\n  repair them", found.path.display());
            let target = real.read_link()?;
            found.links.push(Link { at: found.path.clone(), target: target.clone() });
            found.path.pop();
            walk(found, &target, root)?;
        }
        Ok(metadata) => found.kind = if metadata.is_dir() { Kind::Directory } else { Kind::File },
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            found.kind = Kind::Absent
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            found.path.pop();
            found.kind = Kind::Closed;
        }
        Err(error) => return Err(error).with_context(|| format!("cannot look at {}", found.path.display())),
    }
    Ok(())
}
