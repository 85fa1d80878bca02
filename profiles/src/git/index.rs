//! Git's index: which files are tracked, and with what content. Its stat data and flags are never used, since a server
//! can forge them.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use gix_hash::{Kind, ObjectId};
use gix_index::entry::{Mode, Stage};
use gix_index::extension::link::Bitmaps;
use gix_index::{State, decode};

use super::{Repository, config, read_file};

const MAX_BYTES: u64 = 256 << 20;

pub struct Index {
    state: State,
    /// Seconds and nanoseconds.
    pub written: (i64, i64),
}

#[derive(Clone, PartialEq)]
pub struct Tracked {
    /// Within the work tree.
    pub path: PathBuf,
    /// `None` while it has a conflict.
    blob: Option<ObjectId>,
}

impl Index {
    pub fn read(repository: &Repository) -> Result<Self> {
        let written = repository.git_dir.join("index").metadata().map_or((0, 0), |it| (it.ctime(), it.ctime_nsec()));
        Ok(Self { state: Self::state(repository)?, written })
    }

    fn state(repository: &Repository) -> Result<State> {
        let settings = repository.config();
        let is_sha256 = config::last(&settings, "extensions.objectformat") == Some("sha256");
        let hash = if is_sha256 { Kind::Sha256 } else { Kind::Sha1 };
        let own = match read_file(&repository.git_dir.join("index"), MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::new(hash)),
            other => decode(&other?, hash)?,
        };
        let Some(link) = own.link() else { return Ok(own) };
        let shared = repository.git_dir.join(format!("sharedindex.{}", link.shared_index_checksum));
        join_split(decode(&read_file(&shared, MAX_BYTES)?, hash)?, &own, link.bitmaps.as_ref())
    }

    /// The file at `path`, or the files below it. A submodule is neither.
    pub fn at_or_below(&self, path: &Path) -> Vec<Tracked> {
        let mut tracked: Vec<Tracked> = Vec::new();
        for entry in self.state.prefixed_entries(path.as_os_str().as_bytes().into()).unwrap_or_default() {
            let own = Path::new(OsStr::from_bytes(entry.path(&self.state)));
            let is_file = [Mode::FILE, Mode::FILE_EXECUTABLE, Mode::SYMLINK].contains(&entry.mode);
            if is_file && own.starts_with(path) && is_plain(own) && tracked.last().is_none_or(|last| last.path != own) {
                let blob = (entry.stage() == Stage::Unconflicted).then_some(entry.id);
                tracked.push(Tracked { path: own.to_owned(), blob });
            }
        }
        tracked
    }
}

fn decode(bytes: &[u8], hash: Kind) -> Result<State> {
    // A launcher must start no thread yet.
    let alloc_limit_bytes = Some(2 * usize::try_from(MAX_BYTES)?);
    let options = decode::Options { thread_limit: Some(1), alloc_limit_bytes, ..Default::default() };
    check_paths_fit(bytes, hash)?;
    Ok(State::from_bytes(bytes, SystemTime::now().into(), hash, options).map_err(|error| anyhow!("{error}"))?.0)
}

/// A split index holds only what differs from a shared one: first the entries that replace some there, then new ones. The
/// crate joins the two only from files that it maps, which a server could shorten meanwhile.
fn join_split(mut shared: State, changes: &State, bitmaps: Option<&Bitmaps>) -> Result<State> {
    let mut changed = changes.entries().iter();
    if let Some(Bitmaps { delete, replace }) = bitmaps {
        let mut is_deleted = vec![false; shared.entries().len()];
        let replaced = replace.for_each_set_bit(|at| {
            let (old, new) = (shared.entries_mut().get_mut(at)?, changed.next()?);
            (old.id, old.mode, old.flags) = (new.id, new.mode, new.flags);
            Some(())
        });
        let deleted = delete.for_each_set_bit(|at| {
            *is_deleted.get_mut(at)? = true;
            Some(())
        });
        replaced.and(deleted).context("it does not fit its shared index")?;
        shared.remove_entries(|at, _, _| is_deleted[at]);
    }
    for new in changed {
        shared.dangerously_push_entry(new.stat, new.id, new.flags, new.mode, new.path(changes));
    }
    shared.sort_entries();
    Ok(shared)
}

fn is_plain(path: &Path) -> bool {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

impl Tracked {
    /// Whether a file with these bytes is what the index has. Git may have changed its line ends at the checkout.
    pub fn has_content(&self, bytes: &[u8]) -> bool {
        let Some(blob) = self.blob else { return false };
        let is_it = |bytes: &[u8]| {
            gix_object::compute_hash(blob.kind(), gix_object::Kind::Blob, bytes).is_ok_and(|it| it == blob)
        };
        is_it(bytes) || str::from_utf8(bytes).is_ok_and(|text| is_it(text.replace("\r\n", "\n").as_bytes()))
    }
}

/// In version 4 each path can repeat the one before it, so a small index can stand for more bytes than there is memory.
/// The crate sets no bound on that.
fn check_paths_fit(index: &[u8], hash: Kind) -> Result<()> {
    let Some([a, b, c, d, entries @ ..]) = index.strip_prefix(b"DIRC\0\0\0\x04") else { return Ok(()) };
    let (mut rest, mut length, mut total) = (entries, 0_u64, 0_u64);
    for _ in 0..u32::from_be_bytes([*a, *b, *c, *d]) {
        let (dropped, added) = next_path(&mut rest, hash).context("it is cut short")?;
        length = length.saturating_sub(dropped) + added;
        total += length;
        ensure!(total <= MAX_BYTES, "its paths come to more than {} MiB", MAX_BYTES >> 20);
    }
    Ok(())
}

/// How many bytes an entry of version 4 drops from the last path, and how many it adds.
fn next_path(rest: &mut &[u8], hash: Kind) -> Option<(u64, u64)> {
    const STAT_DATA: usize = 40;
    const HAS_MORE_FLAGS: u8 = 0x40;
    let flags_at = STAT_DATA + hash.len_in_bytes();
    *rest = rest.get(flags_at + if rest.get(flags_at)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 }..)?;
    let mut byte = *rest.split_off_first()?;
    let mut dropped = u64::from(byte & 0x7f);
    while byte & 0x80 != 0 {
        byte = *rest.split_off_first()?;
        dropped = dropped.checked_add(1)?.checked_mul(0x80)? | u64::from(byte & 0x7f);
    }
    let added = rest.iter().position(|byte| *byte == 0)?;
    *rest = &rest[added + 1..];
    Some((dropped, added as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each path is the last one and `added` more bytes.
    fn version_4(entries: u32, added: usize) -> Vec<u8> {
        let entry = [vec![0; 63], vec![b'a'; added], vec![0]].concat();
        [b"DIRC\0\0\0\x04".as_slice(), &entries.to_be_bytes(), &entry.repeat(entries as usize)].concat()
    }

    #[test]
    fn a_small_index_with_huge_paths_is_refused() {
        assert!(check_paths_fit(&version_4(100, 100), Kind::Sha1).is_ok());
        let error = check_paths_fit(&version_4(3000, 100), Kind::Sha1).unwrap_err();
        assert!(error.to_string().contains("more than 256 MiB"), "{error}");
    }
}
