//! Follows a path as a server would. `openat2` can do that, but a filter cannot see its flags, and so could not keep the
//! observer from opening your files with it.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open, openat, readlinkat};

/// As for the kernel.
const MAX_LINKS: usize = 40;
/// Each takes a descriptor.
const MAX_DEPTH: usize = 128;

pub struct Root(OwnedFd);

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        Self::at(format!("/proc/{pid}/root").as_ref())
    }

    fn at(path: &Path) -> Option<Self> {
        open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok().map(Self)
    }

    /// The descriptor gives no access to the file's content.
    pub fn find(&self, path: &Path) -> Option<OwnedFd> {
        let mut pending: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        let (mut way, mut links) = (Vec::<OwnedFd>::new(), 0);
        while let Some(name) = pending.pop() {
            if name == "/" {
                way.clear();
            } else if name == ".." {
                way.pop();
            } else if name != "." {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let next = openat(way.last().unwrap_or(&self.0), &name, flags, Mode::empty()).ok()?;
                match readlinkat(&next, "", Vec::new()) {
                    Ok(target) => {
                        links += 1;
                        pending
                            .extend(Path::new(OsStr::from_bytes(target.as_bytes())).iter().rev().map(OsStr::to_owned));
                    }
                    Err(_) => way.push(next),
                }
            }
            if links > MAX_LINKS || way.len() > MAX_DEPTH {
                return None;
            }
        }
        way.pop().or_else(|| self.0.try_clone().ok())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn no_link_leads_out_of_the_root_or_round_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("root");
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        std::fs::write(folder.path().join("outside"), "").unwrap();
        for (target, link) in [("/a/b", "absolute"), ("../../../a", "a/up"), ("../outside", "out"), ("round", "round")]
        {
            symlink(target, top.join(link)).unwrap();
        }
        let root = Root::at(&top).unwrap();
        let found = |path: &str| root.find(path.as_ref()).map(|it| rustix::fs::fstat(it).unwrap().st_ino);
        let inode = |path: &str| Some(top.join(path).metadata().unwrap().ino());
        assert_eq!([found("/absolute"), found("/a/up/b/.."), found("/..")], [inode("a/b"), inode("a"), inode(".")]);
        assert_eq!([found("/out"), found("/round"), found("/a/absent")], [None; 3]);
    }
}
