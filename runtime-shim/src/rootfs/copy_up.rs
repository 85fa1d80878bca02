//! The option `tmpcopyup`: fills a new tmpfs with what the folder that it covers holds. No link is followed.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid, chmodat, chownat, mkdirat, mknodat, openat, readlinkat, statat,
    symlinkat,
};

use crate::root::file_type;

/// Each level holds descriptors and stack.
const MAX_DEPTH: usize = 200;

pub fn open_folder(parent: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

pub fn copy(from: &OwnedFd, to: &OwnedFd) -> Result<()> {
    copy_folder(from, to, 0)
}

fn copy_folder(from: &OwnedFd, to: &OwnedFd, depth: usize) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "it has more than {MAX_DEPTH} levels of folders");
    for entry in Dir::read_from(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            copy_entry(from, to, name, depth).with_context(|| format!("{name:?}"))?;
        }
    }
    Ok(())
}

fn copy_entry(from: &OwnedFd, to: &OwnedFd, name: &CStr, depth: usize) -> Result<()> {
    let original = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kind = FileType::from_raw_mode(original.st_mode);
    match kind {
        FileType::Directory => {
            mkdirat(to, name, Mode::RWXU)?;
            copy_folder(&open_folder(from, name)?, &open_folder(to, name)?, depth + 1)?;
        }
        FileType::RegularFile => {
            // In a volume, another container may have put something else there since.
            let reading = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let mut source = File::from(openat(from, name, reading, Mode::empty())?);
            ensure!(file_type(&source)? == kind, "it was replaced while it was copied");
            let writing = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            std::io::copy(&mut source, &mut File::from(openat(to, name, writing, Mode::RUSR)?))?;
        }
        FileType::Symlink => symlinkat(readlinkat(from, name, Vec::new())?, to, name)?,
        _ => mknodat(to, name, kind, Mode::empty(), original.st_rdev)?,
    }
    let (user, group) = (Uid::from_raw(original.st_uid), Gid::from_raw(original.st_gid));
    chownat(to, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
    // After the owner, since a change of that clears setuid.
    if kind != FileType::Symlink {
        chmodat(to, name, Mode::from_raw_mode(original.st_mode), AtFlags::empty())?;
    }
    Ok(())
}
