//! Keeps each container's record and secrets between calls of this program, in a root-only folder on a tmpfs.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::{self, Lifetime};
use crate::published;
use crate::record::{Record, digest};
use crate::secrets::Secrets;

const FOLDER: &str = "/run/bulkhead-hook";
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// One container's folder.
pub struct Store {
    pub folder: PathBuf,
}

impl Store {
    /// Named by a digest, so that no id can lead elsewhere.
    pub fn of(runtime_root: &str, id: &str) -> Self {
        Self::at(Path::new(FOLDER).join(digest(&format!("{runtime_root}\0{id}"))))
    }

    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn name(&self) -> &OsStr {
        self.folder.file_name().unwrap_or_default()
    }

    /// Without those that are being made or removed.
    pub fn all() -> Result<Vec<Record>> {
        let entries = match Path::new(FOLDER).read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("cannot list {FOLDER}, which takes root"))?,
        };
        Ok(entries.filter_map(|entry| Self::at(entry.ok()?.path()).load().ok()).collect())
    }

    pub fn any_container_exists() -> bool {
        Path::new(FOLDER).read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    pub fn create(&self, record: &Record, secrets: &Secrets) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        created.with_context(|| format!("cannot create {FOLDER}, which takes an engine that runs as root"))?;
        let shared = Path::new(FOLDER).symlink_metadata()?;
        ensure!(shared.uid() == 0 && shared.mode() & 0o077 == 0, "{FOLDER} is not root's alone\n  remove it");
        ensure!(
            rustix::fs::statfs(FOLDER)?.f_type == TMPFS_MAGIC,
            "{FOLDER} is not on a tmpfs, so secrets would touch a disk\n  mount one there"
        );
        self.save(record)?;
        std::fs::write(self.folder.join("secrets"), secrets.to_bytes()?).context("cannot hand the secrets over")
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        files::replace(&self.folder.join("record"), &serde_json::to_vec(record)?, Lifetime::Transient)
    }

    pub fn load(&self) -> Result<Record> {
        let bytes = std::fs::read(self.folder.join("record"));
        Ok(serde_json::from_slice(&bytes.context("there is no record of this container, so it has to be restarted")?)?)
    }

    pub fn take_secrets(&self) -> Result<Secrets> {
        let path = self.folder.join("secrets");
        let bytes = std::fs::read(&path).context("the secrets have already been taken")?;
        std::fs::remove_file(&path)?;
        Secrets::from_bytes(&bytes)
    }

    pub fn remove(&self) -> Result<()> {
        ensure!(
            self.folder.parent() == Some(Path::new(FOLDER)) && !self.name().is_empty(),
            "{} is not in {FOLDER}",
            self.folder.display()
        );
        published::withdraw(self.name())?;
        match std::fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.with_context(|| format!("cannot remove {}", self.folder.display())),
        }
    }
}
