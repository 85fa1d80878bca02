//! Copies a tracked file, if git's index has the same bytes.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use bulkhead_shim::mount_helper::StandIn;

use crate::git::{self, Repository, Tracked};

pub const MAX_COPY: u64 = 4 << 20;
/// How many are looked at in one masked folder.
pub const MAX_FILES: usize = 1000;

/// What is at the tracked file's path, if it is what the index has.
pub fn copy_of(repository: &Repository, tracked: &Tracked) -> Option<StandIn> {
    let path = repository.work_tree.join(&tracked.path);
    if let Ok(target) = path.read_link() {
        return tracked.has_content(target.as_os_str().as_bytes()).then_some(StandIn::Link(target.into()));
    }
    let content = git::read_file(&path, MAX_COPY).ok().filter(|content| tracked.has_content(content))?;
    let is_executable = path.metadata().is_ok_and(|it| it.mode() & 0o100 != 0);
    Some(StandIn::File { content, mode: if is_executable { 0o755 } else { 0o644 } })
}
