//! Bind mounts from descriptor to descriptor, so that no path is looked up twice.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::mount::{MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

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

    /// Adds `attributes` to every mount in the tree. It also becomes private, so that no mount which lacks them can
    /// propagate into it later.
    pub fn restricted(self, attributes: MountAttrFlags) -> io::Result<Self> {
        if attributes.is_empty() { Ok(self) } else { self.with(attributes, MountPropagationFlags::PRIVATE) }
    }

    pub(crate) fn with(self, attributes: MountAttrFlags, propagation: MountPropagationFlags) -> io::Result<Self> {
        sys::restrict_mount(self.0.as_fd(), attributes, propagation, true)?;
        Ok(self)
    }

    pub(crate) fn map_ids(&self, user_namespace: impl AsFd, recursive: bool) -> io::Result<()> {
        sys::map_ids_of_mount(self.0.as_fd(), user_namespace.as_fd(), recursive)
    }

    pub fn attach_to(self, target: impl AsFd) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&self.0, "", target, "", flags)?)
    }
}

impl AsFd for DetachedTree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes what `fsmount` returned.
impl From<OwnedFd> for DetachedTree {
    fn from(mount: OwnedFd) -> Self {
        Self(mount)
    }
}
