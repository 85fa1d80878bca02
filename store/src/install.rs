//! An install, all or nothing: it is made in a draft, which one rename turns into a tree.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

use crate::package_dir::{
    CACHE, CANDIDATE_PIN, CHECKSUM, CONTENT, DRAFT, LOCK, OWN_COPY, PIN, PREVIOUS_PIN, RUNTIME, TREE, UV_DOWNLOADS,
};
use crate::pin::LaterFormat;
use crate::recipes::{self, Job};
use crate::{InstallTarget, PackageDir, Pin, PinFile, Runner, Tools, checksum, hostile};

pub enum Versions {
    /// Those of the pin, if there is one.
    Pinned,
    /// The newest that the order allows.
    Newest,
    /// Those of a pin from elsewhere.
    Given(Box<Pin>),
    /// As `Newest`, but the pin stays where it is.
    Candidate,
}

pub struct Change {
    pub old: Option<Pin>,
    pub new: Pin,
    /// Whether a tree had to be made.
    pub installed: bool,
}

enum Condition {
    Sound,
    /// Missing or damaged.
    Unusable,
    /// An earlier release has made it, with no checksum.
    Unknown,
}

impl PackageDir {
    pub fn install(
        &self,
        want: &InstallTarget,
        versions: Versions,
        tools: &Tools,
        runner: &mut dyn Runner,
    ) -> Result<Change> {
        want.order.check()?;
        let cannot_write = || format!("cannot write to {}", self.folder.display());
        let _lock = self.lock(|| runner.wait()).with_context(cannot_write)?;
        let (old, is_pin_damaged) = match self.pin() {
            Err(error) if error.is::<LaterFormat>() => return Err(error),
            Err(_) => (self.copy_of_pin(), true),
            Ok(pin) => (pin, false),
        };
        let is_candidate = matches!(versions, Versions::Candidate);
        let prefers_older = matches!(versions, Versions::Pinned) && want.registry.prefers_older_releases;
        let wanted = match versions {
            Versions::Pinned => old.clone(),
            Versions::Newest | Versions::Candidate => None,
            Versions::Given(pin) => Some(recipes::verified(*pin)?),
        };
        let (new, installed) = match wanted.as_ref().map(|pin| (pin.clone(), self.condition(pin, want))) {
            Some((pin, Condition::Sound)) => (pin, false),
            Some((pin, Condition::Unknown)) => self.make(want, wanted, false, tools, runner).unwrap_or_else(|error| {
                let cause = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
                runner.notice(format!(
                    "{} is kept as it is, and has not been checked for damage: {cause}",
                    pin.versions()
                ));
                (pin, false)
            }),
            _ => self.make(want, wanted, prefers_older, tools, runner)?,
        };
        if is_candidate {
            self.write_pin(CANDIDATE_PIN, &new).with_context(cannot_write)?;
            return Ok(Change { old, new, installed });
        }
        if let Some(replaced) = old.as_ref().filter(|old| old.lock != new.lock) {
            self.write_pin(PREVIOUS_PIN, replaced).with_context(cannot_write)?;
        }
        if is_pin_damaged || old.as_ref() != Some(&new) {
            self.write_pin(PIN, &new).with_context(cannot_write)?;
        }
        if is_pin_damaged {
            runner.notice(format!("its pin was damaged, and is now for {}", new.versions()));
        }
        self.note_use();
        Ok(Change { old, new, installed })
    }

    /// Its tree goes too, unless a pin has it. A damaged pin would otherwise be restored from that.
    pub fn discard_candidate(&self) -> Result<()> {
        let _lock = self.lock(|| std::thread::sleep(std::time::Duration::from_millis(100)))?;
        let Some(candidate) = self.further_pin(CANDIDATE_PIN) else { return Ok(()) };
        if self.pin()?.iter().chain(&self.previous_pin()).all(|pin| pin.digest() != candidate.digest()) {
            for tree in self.entries(&format!("{TREE}{}", candidate.digest())) {
                self.retire(&tree)?;
            }
            self.remove_all(DRAFT);
        }
        Ok(std::fs::remove_file(self.folder.join(CANDIDATE_PIN))?)
    }

    fn condition(&self, pin: &Pin, want: &InstallTarget) -> Condition {
        let Some(installed) = self.made_from(pin.clone(), want) else { return Condition::Unusable };
        match std::fs::read_to_string(installed.folder.with_file_name(CHECKSUM)) {
            // Its server may change it.
            _ if want.owner.is_some() => Condition::Sound,
            Ok(checksum) if checksum == checksum::of_tree(&installed.folder) => Condition::Sound,
            Ok(_) => Condition::Unusable,
            Err(_) => Condition::Unknown,
        }
    }

    /// Returns the pin, and whether a tree had to be made for it.
    fn make(
        &self,
        want: &InstallTarget,
        pin: Option<Pin>,
        prefers_older: bool,
        tools: &Tools,
        runner: &mut dyn Runner,
    ) -> Result<(Pin, bool)> {
        self.keep_downloads_of_killed_install();
        self.remove_all(DRAFT);
        let made = self.make_in_draft(want, pin, prefers_older, tools, runner);
        self.remove_all(DRAFT);
        // Only a kill leaves the downloads for the next try: after a failure they may be what fills the disk.
        self.remove_all(CACHE);
        made
    }

    fn keep_downloads_of_killed_install(&self) {
        // A draft of such a name was a tree, which a server may have been allowed to write.
        let retired = self.entries(&format!("{DRAFT}{TREE}"));
        for draft in self.entries(DRAFT).iter().filter(|draft| !retired.contains(draft)) {
            let _ = std::fs::rename(draft.join(CONTENT).join(UV_DOWNLOADS), self.folder.join(UV_DOWNLOADS));
        }
    }

    /// Removes the downloads, so that they are never written to the disk, and writes the draft there. Its checksum is
    /// worked out meanwhile.
    fn flush_and_sum(&self, draft: &Path) -> Result<String> {
        std::thread::scope(|scope| {
            let summing =
                std::thread::Builder::new().spawn_scoped(scope, || checksum::of_tree(&draft.join(CONTENT)))?;
            self.remove_all(CACHE);
            rustix::fs::syncfs(File::open(draft)?)?;
            summing.join().ok().context("its checksum cannot be worked out")
        })
    }

    fn make_in_draft(
        &self,
        want: &InstallTarget,
        pin: Option<Pin>,
        prefers_older: bool,
        tools: &Tools,
        runner: &mut dyn Runner,
    ) -> Result<(Pin, bool)> {
        let (mut job, is_resolving) = (Job::new(self, want, tools, runner)?, pin.is_none());
        let pin = if is_resolving && prefers_older {
            recipes::fetch_older(&mut job)?
        } else {
            recipes::fetch(&mut job, pin)?
        };
        if is_resolving && matches!(self.condition(&pin, want), Condition::Sound) {
            return Ok((pin, false));
        }
        recipes::build(&mut job, &pin)?;
        let tree = self.tree(&pin, want);
        let commit = || -> Result<()> {
            symlink(&job.runtime.program, job.draft.join(RUNTIME))?;
            if want.owner.is_some() {
                File::create(job.draft.join(OWN_COPY))?;
            }
            std::fs::write(job.draft.join(CHECKSUM), self.flush_and_sum(&job.draft)?)?;
            std::fs::write(job.draft.join(PIN), PinFile::of(vec![pin.clone()]).text()?)?;
            rustix::fs::syncfs(File::open(&job.draft)?)?;
            self.set_aside(&tree)?;
            Ok(std::fs::rename(&job.draft, &tree)?)
        };
        commit().with_context(|| format!("cannot write {}", tree.display()))?;
        Ok((pin, true))
    }

    /// For a tree that a new one replaces. If a server still runs from it, it is left to `prune`.
    fn set_aside(&self, tree: &Path) -> Result<()> {
        if tree.symlink_metadata().is_err() {
            return Ok(());
        }
        if !tree.is_dir() {
            return Ok(std::fs::remove_file(tree)?);
        }
        if !self.retire(tree)? {
            let aside = tempfile::Builder::new().prefix(&format!("{TREE}replaced-")).tempdir_in(&self.folder)?;
            std::fs::rename(tree, aside.keep())?;
        }
        Ok(())
    }

    fn write_pin(&self, name: &str, pin: &Pin) -> Result<()> {
        let mut draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(&self.folder)?;
        draft.write_all(PinFile::of(vec![pin.clone()]).text()?.as_bytes())?;
        draft.as_file().sync_all()?;
        // Damage can have made a folder of it.
        let path = self.folder.join(name);
        if path.is_dir() {
            hostile::remove_tree(&path)?;
        }
        draft.persist(path)?;
        Ok(())
    }

    pub(crate) fn lock(&self, mut wait: impl FnMut()) -> Result<File> {
        loop {
            match self.try_lock()? {
                Some(lock) => return Ok(lock),
                None => wait(),
            }
        }
    }

    pub(crate) fn try_lock(&self) -> Result<Option<File>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let path = self.folder.join(LOCK);
        let lock = File::options().append(true).create(true).open(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        // The folder may have been pruned before the lock was ours.
        let is_current = lock.metadata()?.nlink() > 0;
        Ok(is_current.then_some(lock))
    }

    /// What cannot be removed now is left to `prune`.
    fn remove_all(&self, prefix: &str) {
        for path in self.entries(prefix) {
            let _ = remove(&path);
        }
    }

    pub(crate) fn entries(&self, prefix: &str) -> Vec<std::path::PathBuf> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path())
            .collect()
    }
}

pub(crate) fn remove(path: &Path) -> std::io::Result<()> {
    if path.is_dir() { hostile::remove_tree(path) } else { std::fs::remove_file(path) }
}
