//! Keeps room for a start on the disk that holds the homes. A start has to write a few small files, so a server that
//! filled the disk would otherwise stop all others.

use std::path::{Path, PathBuf};

use bulkhead_profiles::Dirs;
use rustix::fs::FallocateFlags;

/// The reserve has several files, since a disk can run out of those too.
const RESERVED_FILES: u64 = 16;
const RESERVED_BYTES: u64 = 1 << 20;
/// With less than this free, or than a twentieth of a small disk, the disk counts as nearly full.
const LOW_BYTES: u64 = 256 << 20;
const LOW_FILES: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Space {
    pub free_bytes: u64,
    pub free_files: u64,
    total_bytes: u64,
    total_files: u64,
}

impl Space {
    /// A file system that does not tell has no end.
    pub fn of(path: &Path) -> Self {
        let known = |free: u64, total: u64| if total == 0 { (u64::MAX, u64::MAX) } else { (free, total) };
        let statistics = rustix::fs::statvfs(path).ok();
        let bytes = statistics
            .as_ref()
            .map(|it| (it.f_bavail.saturating_mul(it.f_frsize), it.f_blocks.saturating_mul(it.f_frsize)));
        let files = statistics.map(|it| (it.f_favail, it.f_files));
        let [(free_bytes, total_bytes), (free_files, total_files)] =
            [bytes, files].map(Option::unwrap_or_default).map(|(free, total)| known(free, total));
        Self { free_bytes, free_files, total_bytes, total_files }
    }

    pub fn lacks_bytes(self) -> bool {
        self.free_bytes < LOW_BYTES.min(self.total_bytes / 20)
    }

    pub fn lacks_files(self) -> bool {
        self.free_files < LOW_FILES.min(self.total_files / 20)
    }
}

fn reserve(dirs: &Dirs) -> PathBuf {
    dirs.data.join("reserve")
}

/// Gives the reserve up if the disk is full, and makes it again once there is room. Neither is needed for a start that
/// has room anyway, so neither can fail one.
pub fn adjust_reserve(dirs: &Dirs) {
    let (space, folder) = (Space::of(&dirs.data), reserve(dirs));
    if space.free_bytes < RESERVED_BYTES / 4 || space.free_files < RESERVED_FILES {
        let _ = std::fs::remove_dir_all(folder);
    } else if space.free_bytes > 4 * RESERVED_BYTES
        && space.free_files > 4 * RESERVED_FILES
        && std::fs::create_dir(&folder).is_ok()
    {
        for number in 0..RESERVED_FILES {
            if let Ok(file) = std::fs::File::create(folder.join(number.to_string())) {
                let _ = rustix::fs::fallocate(file, FallocateFlags::empty(), 0, RESERVED_BYTES / RESERVED_FILES);
            }
        }
    }
}
