//! Bind mounts from descriptor to descriptor, so that no path is looked up twice.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::sys;

/// A copy of a file tree, with the mounts below it, that is not yet visible anywhere.
pub struct DetachedTree(OwnedFd);

impl DetachedTree {
    pub fn copy_of(source: impl AsFd) -> io::Result<Self> {
        Self::copy(source, OpenTreeFlags::AT_RECURSIVE)
    }

    /// Leaves out the mounts below `source`.
    pub fn copy_of_top(source: impl AsFd) -> io::Result<Self> {
        Self::copy(source, OpenTreeFlags::empty())
    }

    fn copy(source: impl AsFd, depth: OpenTreeFlags) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        Ok(Self(open_tree(source, "", flags | depth)?))
    }

    /// Adds `attributes` to every mount in the tree.
    pub fn restricted(self, attributes: MountAttrFlags) -> io::Result<Self> {
        if !attributes.is_empty() {
            sys::restrict_mount(self.0.as_fd(), attributes, true)?;
        }
        Ok(self)
    }

    pub fn attach_to(self, target: impl AsFd) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&self.0, "", target, "", flags)?)
    }
}

/// Takes what `fsmount` returned.
impl From<OwnedFd> for DetachedTree {
    fn from(mount: OwnedFd) -> Self {
        Self(mount)
    }
}
