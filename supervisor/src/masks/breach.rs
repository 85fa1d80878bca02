//! Decides whether a server has got at a protected file while that had no cover, and so has to end.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bulkhead_shim::mount_helper::{Cover, Hold};

use super::Masks;
use super::history::Need;
use super::mounts::Covers;

/// The server stays stopped through all of them.
const MAX_FAILED_ROUNDS: usize = 200;
/// A program such as git reads its config and closes it. It gets this many moments of this length to do so.
const GRACE: (usize, Duration) = (20, Duration::from_millis(5));

/// Why the server has to end.
pub struct Breach {
    pub path: PathBuf,
    pub cause: &'static str,
}

/// What one check leaves for the next.
#[derive(Default)]
pub struct Checks {
    /// How often in a row a cover has been missing right after it was made, with no change to explain that.
    failed_rounds: usize,
    /// Files that the server still had open when another change came, and the moments of [`GRACE`] that it has had.
    unchecked: Covers,
    grace_used: usize,
}

impl Checks {
    pub fn are_done(&self) -> bool {
        self.unchecked.is_empty()
    }
}

impl Masks<'_> {
    /// Whether the server may have written a protected file, or made one that no server may make.
    pub(super) fn tampering(&mut self) -> Option<Breach> {
        let path = self.history.tampered.take()?;
        let cause = if self.surveyor.is_forbidden(&path) {
            "has appeared, which no server may make"
        } else {
            "was replaced, and written to, by the server or by you, before it was protected again"
        };
        Some(Breach { path, cause })
    }

    /// For when the kernel has dropped changes. `missing` has the covers that the stopped server lacks.
    pub(super) fn tampering_among_missed_changes(&self, missing: &Covers) -> Option<Breach> {
        let is_at_risk = |path: &&PathBuf| self.history.guarded.contains(*path) && self.surveyor.could_write(path);
        let path = missing.keys().find(is_at_risk)?;
        Some(Breach { path: path.clone(), cause: "was replaced or made, among more changes than could be followed" })
    }

    /// Whether the server has got at one of these files while it had no cover.
    pub(super) fn check(&mut self, lost: &Covers) -> Result<Option<Breach>> {
        let still_missing = self.mounts()?.missing(lost);
        self.read_changes()?;
        match still_missing.keys().next() {
            // The kernel takes a mount away before it tells of the rename, so the file may just have been replaced again.
            Some(path) if self.history.need != Need::StopAndLook => {
                self.checks.failed_rounds += 1;
                if self.checks.failed_rounds > MAX_FAILED_ROUNDS {
                    return Ok(Some(Breach {
                        path: path.clone(),
                        cause: "was replaced, and cannot be protected again",
                    }));
                }
                std::thread::sleep(GRACE.1);
                self.history.need = Need::StopAndLook;
            }
            _ => self.checks.failed_rounds = 0,
        }
        self.check_holds(lost.clone())
    }

    /// Whether the server has one of these files open from before its cover. It must be stopped.
    pub(super) fn check_holds(&mut self, mut lost: Covers) -> Result<Option<Breach>> {
        lost.append(&mut self.checks.unchecked);
        for moment in 0.. {
            if let Some(tampering) = self.tampering() {
                return Ok(Some(tampering));
            }
            // The next round covers what has been replaced once more, and checks it then.
            if self.history.need == Need::StopAndLook && moment > 0 {
                self.checks.unchecked = lost;
                break;
            }
            let holds = self.mounts()?.holds(lost.keys())?;
            let is_harmful = |(path, hold): &&(&PathBuf, Hold)| {
                *hold == Hold::Writing || lost[*path] == Cover::Mask && !is_git_config(path)
            };
            if let Some((path, _)) = holds.iter().find(|hold| is_harmful(hold) || self.checks.grace_used == GRACE.0) {
                let cause = "was replaced, and the server had it open before it was protected again";
                return Ok(Some(Breach { path: (*path).clone(), cause }));
            }
            if holds.is_empty() {
                self.checks.grace_used = 0;
                break;
            }
            self.checks.grace_used += 1;
            self.mounts()?.helper.resume()?;
            self.is_stopped = false;
            std::thread::sleep(GRACE.1);
            self.stop()?;
        }
        Ok(None)
    }
}

/// It is masked if it holds a credential, and git reads it at every command.
fn is_git_config(path: &Path) -> bool {
    path.ends_with("config") && path.with_file_name("HEAD").exists()
}
