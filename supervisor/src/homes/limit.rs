//! The limit on the size of a home. No quota is to be had without root, so the home is measured whenever it changes.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, bail};
use bulkhead_policy::Ceilings;
use bulkhead_profiles::advice::{Advice, word};
use bulkhead_profiles::policy::Disk;
use bulkhead_profiles::{Dirs, Sandbox};

use crate::space::{self, Space};
use crate::state::create_private;

/// A server that has added less than this, or fewer files, is not what has filled the disk.
const SMALL_BYTES: u64 = 1 << 20;
const SMALL_FILES: u64 = 100;

/// How much the server's folders hold.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Excess {
    OverLimit,
    FillsDisk,
}

pub struct DiskLimit {
    /// `None` for a home that was larger than the default already.
    limit: Option<Disk>,
    at_start: (Size, Space),
    home: PathBuf,
    id: OsString,
    advice: Advice,
    ceilings: Ceilings,
}

/// An empty file that says that the server was ended for the size of this home.
fn marker(id: &OsStr, dirs: &Dirs) -> PathBuf {
    dirs.state.join("outgrown").join(id)
}

pub fn forget(id: &OsStr, dirs: &Dirs) {
    let _ = std::fs::remove_file(marker(id, dirs));
}

/// So that the next start does not take the home for one that was always this large.
pub fn note_outgrown(sandbox: &Sandbox, dirs: &Dirs) -> Result<()> {
    space::adjust_reserve(dirs);
    let marker = marker(sandbox.home.file_name().unwrap_or_default(), dirs);
    if let Some(folder) = marker.parent() {
        create_private(folder)?;
    }
    Ok(std::fs::write(marker, "")?)
}

impl DiskLimit {
    /// Fails if the home is too large for the server to start.
    pub fn new(sandbox: &Sandbox, size: Size, dirs: &Dirs) -> Result<Self> {
        let (id, space) = (sandbox.home.file_name().unwrap_or_default(), Space::of(&sandbox.home));
        let was_ended = marker(id, dirs).exists();
        let is_over = size.bytes > sandbox.limits.disk.0;
        let is_exempt = is_over && sandbox.limits.disk_is_default && !was_ended;
        let own = Self {
            limit: (!is_exempt).then_some(sandbox.limits.disk),
            at_start: (size, space),
            home: sandbox.home.clone(),
            id: id.to_owned(),
            advice: sandbox.advice.clone(),
            ceilings: sandbox.decision.ceilings.clone(),
        };
        if is_over && !is_exempt {
            bail!("not started, because {}", own.explain(Excess::OverLimit, size));
        }
        if was_ended
            && (space.lacks_bytes() || space.lacks_files())
            && (size.bytes > SMALL_BYTES || size.files > SMALL_FILES)
        {
            bail!("not started, because {}", own.explain(Excess::FillsDisk, size));
        }
        if was_ended {
            forget(id, dirs);
        }
        Ok(own)
    }

    pub fn space(&self) -> Space {
        Space::of(&self.home)
    }

    pub fn check(&self, size: Size) -> Option<Excess> {
        let ((before, space_before), space) = (self.at_start, self.space());
        // What cannot be listed is taken to hold all that the disk has lost.
        let by_the_disk = before.bytes.saturating_add(space_before.free_bytes.saturating_sub(space.free_bytes));
        let bytes = if size.is_partial { size.bytes.max(by_the_disk) } else { size.bytes };
        if self.limit.is_some_and(|limit| bytes > limit.0) {
            return Some(Excess::OverLimit);
        }
        let takes_the_bytes =
            space.lacks_bytes() && bytes.saturating_sub(before.bytes) > space.free_bytes.max(SMALL_BYTES);
        let takes_the_files =
            space.lacks_files() && size.files.saturating_sub(before.files) > space.free_files.max(SMALL_FILES);
        (takes_the_bytes || takes_the_files).then_some(Excess::FillsDisk)
    }

    pub fn explain(&self, excess: Excess, size: Size) -> String {
        let held = bulkhead_stats::bytes(size.bytes);
        let (cause, fix) = match self.limit {
            Some(limit) if excess == Excess::OverLimit => {
                let doubled = Disk(size.bytes.max(limit.0).saturating_mul(2).next_power_of_two());
                (
                    format!("its home has {held}, and its disk limit is {limit}"),
                    format!("to raise it, {}", self.advice.limit_below(&self.ceilings, "disk", &doubled.to_string())),
                )
            }
            _ => (format!("its home has {held}, and has nearly filled the disk"), "make room on the disk".into()),
        };
        format!(
            "{cause}; nothing was deleted from {}\n  {fix}\n  or, to delete that home, run: bulkhead homes --remove {}",
            self.home.display(),
            word(self.id.as_ref())
        )
    }
}
