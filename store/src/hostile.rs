//! Reading and removing trees that a package's own code has written. No link in one is followed.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_settings::input;
use rustix::fs::{Mode, OFlags};

pub const MAX_FILE: u64 = 32 << 20;
const MAX_DEPTH: usize = 200;

/// `name` must be one step below `folder`.
pub fn read(folder: &Path, name: &str) -> Result<String> {
    let text = open(&folder.join(name)).and_then(|file| input::text(file, MAX_FILE));
    text.with_context(|| format!("cannot read the installer's {name}"))
}

/// It follows no link at the end of the path, and does not wait for a FIFO.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Also where a package has taken away the permission to list or empty a folder.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            open_up(path, 0)?;
            fs::remove_dir_all(path)
        }
        other => other,
    }
}

fn open_up(path: &Path, depth: usize) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    if depth >= MAX_DEPTH {
        return Ok(());
    }
    let Ok(folder) = rustix::fs::open(path, flags, Mode::empty()) else { return Ok(()) };
    // By its descriptor, so that it cannot become a link between the look and the change.
    let held = format!("/proc/self/fd/{}", folder.as_raw_fd());
    fs::set_permissions(&held, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(&held)? {
        open_up(&entry?.path(), depth + 1)?;
    }
    Ok(())
}
