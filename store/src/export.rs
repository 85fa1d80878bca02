//! Copies installed packages into a store that every user can read, and nobody needs to write.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hostile;
use crate::package_dir::{OWN_COPY, PIN, TREE};
use crate::{PackageDir, Pin};

impl PackageDir {
    /// Returns whether it has a tree for `pin` that can be shared.
    pub fn export(&self, pin: &Pin, store: &Path) -> Result<bool> {
        let mut trees = self.entries(&format!("{TREE}{}", pin.digest()));
        trees.retain(|tree| !tree.join(OWN_COPY).exists());
        if trees.is_empty() {
            return Ok(false);
        }
        let folder = store.join(self.folder.file_name().unwrap_or_default());
        create_for_all(&folder)?;
        for source in trees.into_iter().chain([self.folder.join(PIN)]) {
            copy_for_all(&source, &folder.join(source.file_name().unwrap_or_default()))?;
        }
        Ok(true)
    }
}

/// Whatever the umask is.
pub fn create_for_all(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot create {}", folder.display()))
}

/// It follows no link, and keeps each file's time, by which Python knows that its compiled code is current.
pub fn copy_for_all(source: &Path, target: &Path) -> Result<()> {
    let mut pending: Vec<(PathBuf, PathBuf)> = vec![(source.into(), target.into())];
    while let Some((from, to)) = pending.pop() {
        let failed = || format!("cannot copy {} to {}", from.display(), to.display());
        let kind = from.symlink_metadata().with_context(failed)?.file_type();
        if kind.is_dir() {
            create_for_all(&to)?;
            for entry in from.read_dir().with_context(failed)? {
                let name = entry.with_context(failed)?.file_name();
                pending.push((from.join(&name), to.join(&name)));
            }
        } else if kind.is_symlink() {
            from.read_link().and_then(|text| symlink(text, &to)).with_context(failed)?;
        } else {
            copy_file(&from, &to).with_context(failed)?;
        }
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let (mut source, mut copy) = (hostile::open(from)?, File::create_new(to)?);
    let original = source.metadata()?;
    if !original.is_file() {
        return Err(io::Error::other("it is neither a file, a folder nor a link"));
    }
    io::copy(&mut source, &mut copy)?;
    let is_executable = original.permissions().mode() & 0o100 != 0;
    copy.set_permissions(Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    copy.set_modified(original.modified()?)
}
