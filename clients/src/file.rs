//! Reads a client's config, and replaces it without losing what the client writes meanwhile.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bulkhead_settings::input;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, linkat, renameat_with};

/// `~/.claude.json` holds history, and can be tens of megabytes.
const MAX_BYTES: u64 = 256 << 20;
const MAX_TRIES: usize = 10;
/// How a draft's name starts. A grant masks such files.
const DRAFT: &str = ".bulkhead-draft-";
/// A younger draft may be that of another `wrap`, which is still at work.
const DRAFT_TIME: Duration = Duration::from_secs(60);

/// It may be a pipe. One that nobody writes reads as empty, and a link to a terminal is refused.
pub fn read(path: &Path) -> Result<String> {
    open(path)
        .map_err(Into::into)
        .and_then(read_all)
        .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    let file =
        rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    if rustix::termios::isatty(&file) {
        return Err(io::Error::other("it is a terminal\n  name a file"));
    }
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}

pub fn read_all(source: impl Read) -> Result<String> {
    Ok(input::text(source, MAX_BYTES)?)
}

/// Replaces the file's text with what `edit` makes of it. Returns the copy in `backups`, if it took one.
pub fn update(path: &Path, backups: &Path, mut edit: impl FnMut(&str) -> Result<String>) -> Result<Option<PathBuf>> {
    if let Some(folder) = path.canonicalize().ok().as_deref().and_then(Path::parent) {
        remove_old_drafts(folder);
    }
    for _ in 0..MAX_TRIES {
        let old = read(path)?;
        let new = edit(&old)?;
        if new == old {
            return Ok(None);
        }
        // A link stays a link.
        let real = path.canonicalize()?;
        let cannot_write = || format!("cannot write {}", path.display());
        let file = File::options().write(true).open(&real).with_context(cannot_write)?;
        match exchange(&real, &file, &old, &new).with_context(cannot_write)? {
            Some(true) => return Ok(None),
            None if read(&real)? == old => return overwrite(&real, file, &old, &new, backups).map(Some),
            _ => {}
        }
    }
    bail!("{} keeps changing\n  close the client, and try again", path.display())
}

/// Says whether the file still held `old`, and so has been replaced. `None` if no new file can take its place: it is a
/// mount point or has further names, its folder or owner is not ours, or its file system cannot do this.
fn exchange(path: &Path, file: &File, old: &str, new: &str) -> Result<Option<bool>> {
    let (metadata, folder) = (file.metadata()?, path.parent().context("it is no file")?);
    // The draft holds the config's tokens. It has no name until it is whole, so that no kill can leave it behind.
    let unnamed = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    let takes_owner = |draft: &File| fchown(draft, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    let Some(mut content) = unnamed.ok().map(File::from).filter(|it| metadata.nlink() <= 1 && takes_owner(it)) else {
        return Ok(None);
    };
    content.write_all(new.as_bytes())?;
    content.set_permissions(metadata.permissions())?;
    content.sync_all()?;

    let _signals = HeldSignals::hold()?;
    let by_descriptor = format!("/proc/self/fd/{}", content.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &by_descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    let Ok(draft) = tempfile::Builder::new().prefix(DRAFT).make_in(folder, link) else { return Ok(None) };

    // Unlike a rename, this hands back what it replaced, so that a write which came just before it can be seen.
    let swap = || renameat_with(CWD, draft.path(), CWD, path, RenameFlags::EXCHANGE);
    let holds = |text: &str| read(draft.path()).is_ok_and(|found| found == text);
    if swap().is_err() {
        return Ok(None);
    }
    if holds(old) {
        return Ok(Some(true));
    }
    swap()?;
    if !holds(new) {
        // The client has written once more, between the two swaps.
        swap()?;
    }
    Ok(Some(false))
}

/// While this exists, a signal such as Ctrl-C's has to wait.
struct HeldSignals(SigSet);

impl HeldSignals {
    fn hold() -> Result<Self> {
        Ok(Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

/// Only SIGKILL or a crash can leave a draft, in the moment that it has a name.
fn remove_old_drafts(folder: &Path) {
    let is_old =
        |it: std::fs::Metadata| it.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DRAFT_TIME));
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT) && entry.metadata().is_ok_and(is_old) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

fn overwrite(path: &Path, mut file: File, old: &str, new: &str, backups: &Path) -> Result<PathBuf> {
    let back_up = || -> Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(backups)?;
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
        let name =
            format!("{}-{time}-", path.file_name().unwrap_or_default().to_string_lossy().trim_start_matches('.'));
        let mut backup = tempfile::Builder::new().prefix(&name).tempfile_in(backups)?;
        backup.write_all(old.as_bytes())?;
        backup.as_file().sync_all()?;
        Ok(backup.keep()?.1)
    };
    // Half a config would be no config.
    let _signals = HeldSignals::hold()?;
    let backup = back_up().with_context(|| format!("cannot back {} up in {}", path.display(), backups.display()))?;
    let written =
        file.write_all(new.as_bytes()).and_then(|()| file.set_len(new.len() as u64)).and_then(|()| file.sync_all());
    written.map_err(|error| {
        anyhow!("cannot write {}: {error}\n  its old text is in {}", path.display(), backup.display())
    })?;
    Ok(backup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_client_writes_meanwhile_is_kept() {
        for by_rename in [true, false] {
            let client = |path: &Path, text| {
                let written = if by_rename { path.with_extension("new") } else { path.to_owned() };
                std::fs::write(&written, text).and_then(|()| std::fs::rename(written, path))
            };
            let folder = tempfile::tempdir().unwrap();
            let (path, mut writes) = (folder.path().join("config"), vec!["third", "second"]);
            std::fs::write(&path, "first").unwrap();
            let edit = |old: &str| {
                if let Some(text) = writes.pop() {
                    client(&path, text)?;
                }
                Ok(format!("{old}, wrapped"))
            };
            update(&path, folder.path(), edit).unwrap();
            assert_eq!(read(&path).unwrap(), "third, wrapped");
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}
