//! Unpacks layers, which are hostile. Every path is resolved by [`Root`], so neither a name nor a link leads out.
//!
//! All that is made belongs to the caller. Set-id bits, extended attributes and device files are left out.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use bulkhead_shim::Root;
use bulkhead_shim::extension::NodeKind;
use rustix::fs::ResolveFlags;
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

/// For all layers together, unpacked.
const MAX_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: u64 = 2_000_000;
const MAX_DEPTH: usize = 128;
/// For one entry, with its long name and attributes, which the tar crate holds in memory.
const MAX_HEADERS: u64 = 1 << 20;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

pub struct Tree {
    root: Root,
    bytes: u64,
    entries: u64,
    /// What the current layer has brought, with the folders above. A whiteout is only for the layers below.
    own: HashSet<PathBuf>,
}

/// A name in a folder that is held open.
struct Place {
    _folder: OwnedFd,
    path: PathBuf,
}

/// Fails once it has given as many bytes as the cell allows.
struct LimitedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(
            left.ok_or_else(|| {
                io::Error::other(format!("an entry has more than {} MiB of headers", MAX_HEADERS >> 20))
            })?,
        );
        Ok(length)
    }
}

impl Tree {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            root: Root::new(File::open(folder)?.into(), ResolveFlags::empty()),
            bytes: 0,
            entries: 0,
            own: HashSet::new(),
        })
    }

    pub fn apply(&mut self, layer: File, media_type: &str) -> Result<()> {
        ensure!(
            matches!(media_type.rsplit(['.', '+']).next(), Some("gzip" | "zstd" | "tar")),
            "it has a layer of the unknown type {media_type}\n  use an image that holds a file system"
        );
        // As Docker does, since some builders give the wrong compression in the type.
        let mut layer = BufReader::new(layer);
        let plain: Box<dyn Read> = match layer.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(layer)?)
            }
            _ => Box::new(layer),
        };
        self.own.clear();
        let damaged = "one of its layers is damaged\n  build the image anew";
        // Headers and padding count for nothing below, so the stream has a bound of its own.
        let allowance = Cell::new(MAX_HEADERS);
        for entry in Archive::new(LimitedReader(plain.take(2 * MAX_BYTES), &allowance)).entries().context(damaged)? {
            let mut entry = entry.context(damaged)?;
            allowance.set(u64::MAX);
            (self.bytes, self.entries) = (self.bytes.saturating_add(entry.size()), self.entries + 1);
            ensure!(
                self.bytes <= MAX_BYTES && self.entries <= MAX_ENTRIES,
                "unpacked, it has more than {} GiB or {MAX_ENTRIES} files\n  use a smaller image",
                MAX_BYTES >> 30
            );
            let path = inside(&entry.path().context(damaged)?)?;
            self.add(&path, &mut entry).map_err(|error| {
                // That is not the image's fault, and has a code of its own.
                if is_disk_full(&error) {
                    return error;
                }

                anyhow!("cannot unpack {}: {}\n  build the image anew", path.display(), error.root_cause())
            })?;
            io::copy(&mut entry, &mut io::sink()).context(damaged)?;
            allowance.set(MAX_HEADERS);
        }
        Ok(())
    }

    fn place(&self, folder: &Path, name: &OsStr) -> Result<Place> {
        let folder = self.root.open(folder)?;
        Ok(Place { path: Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), _folder: folder })
    }

    fn add(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        self.root.create_through_links(folder, &NodeKind::Directory)?;
        self.own.extend(folder.ancestors().map(Path::to_owned));
        if name.as_bytes() == OPAQUE {
            return self.empty(folder);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT).map(OsStr::from_bytes) {
            ensure!(Path::new(hidden).file_name() == Some(hidden), "it hides no file");
            return self.hide(folder, hidden);
        }
        self.own.insert(path.to_owned());
        let place = self.place(folder, name)?;
        if !(kind.is_dir() && place.path.symlink_metadata().is_ok_and(|found| found.is_dir())) {
            remove(&place.path)?;
            if kind.is_dir() {
                fs::create_dir(&place.path)?;
            }
        }
        let mode = entry.header().mode()? & 0o777;
        let target = || entry.link_name()?.context("the link has no target");
        match kind {
            // Its owner must be able to fill it, and to remove it.
            EntryType::Directory => fs::set_permissions(&place.path, Permissions::from_mode(mode | 0o700))?,
            EntryType::Symlink => {
                // What a dangling link names is made when a later entry lies below it.
                ensure!(target()?.components().count() <= MAX_DEPTH, "its target lies too deep");
                symlink(target()?, &place.path)?;
            }
            EntryType::Link => {
                let target = inside(&target()?)?;
                let (folder, name) = target.parent().zip(target.file_name()).context("it links to the root")?;
                // This call does not follow a link at the end of either path.
                fs::hard_link(&self.place(folder, name)?.path, &place.path)?;
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = File::create_new(&place.path)?;
                ensure!(io::copy(entry, &mut file)? == entry.size(), "the layer ends within it");
                file.set_permissions(Permissions::from_mode(mode | 0o600))?;
                // Python trusts its bytecode by the source's time.
                let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime().unwrap_or(0)));
                if let Some(time) = time {
                    file.set_modified(time)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn hide(&self, folder: &Path, name: &OsStr) -> Result<()> {
        let place = self.place(folder, name)?;
        if !self.own.contains(&folder.join(name)) {
            remove(&place.path)?;
        } else if place.path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.empty(&folder.join(name))?;
        }
        Ok(())
    }

    fn empty(&self, folder: &Path) -> Result<()> {
        let listing = fs::read_dir(&self.place(folder, "".as_ref())?.path)?;
        let names = listing.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        for name in &names {
            self.hide(folder, name)?;
        }
        Ok(())
    }
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = cause.downcast_ref().map(io::Error::kind).or(cause.downcast_ref().map(|errno: &Errno| errno.kind()));
        matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    })
}

/// The name as an absolute path in the image.
fn inside(name: &Path) -> Result<PathBuf> {
    ensure!(
        name.components().all(|part| part != Component::ParentDir) && name.components().count() <= MAX_DEPTH,
        "one of its layers has the entry {}, which climbs out or lies too deep\n  do not trust this image",
        name.display().to_string().chars().take(200).collect::<String>()
    );
    Ok(Path::new("/").join(name).components().collect())
}

/// Follows no link.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        other => other,
    }
}
