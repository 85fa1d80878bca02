//! What `serve` may know of each container. It is apart from the records, which hold secrets and name programs to run:
//!
//! ```text
//! /run/bulkhead-node/ID/
//!     container.json    its names and its cgroups
//!     inbox/            belongs to `serve`, which puts a socket there. The container has it read-only
//! ```

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_shim::cgroup::Membership;
use serde::{Deserialize, Serialize};

use crate::pod::Member;

pub const FOLDER: &str = "/run/bulkhead-node";
/// The uid and gid of `serve`. Distributions give this one to nobody else.
pub const READER: u32 = 65533;
pub const INBOX: &str = "inbox";
const FILE: &str = "container.json";

#[derive(Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    pub member: Option<Member>,
    pub cgroups: Vec<Membership>,
}

pub fn create_folder() -> Result<()> {
    fs::create_dir_all(FOLDER)
        .and_then(|()| chown(FOLDER, Some(0), Some(READER)))
        .and_then(|()| fs::set_permissions(FOLDER, Permissions::from_mode(0o750)))
        .with_context(|| format!("cannot create {FOLDER}"))
}

impl Container {
    /// It appears whole. Returns its inbox.
    pub fn publish(&self, name: &OsStr) -> Result<File> {
        create_folder()?;
        withdraw(name)?;
        let draft = tempfile::Builder::new().prefix(".").tempdir_in(FOLDER)?;
        let (file, inbox) = (draft.path().join(FILE), draft.path().join(INBOX));
        fs::write(&file, serde_json::to_vec(self)?)?;
        fs::create_dir(&inbox)?;
        for (path, mode) in [(draft.path(), 0o755), (&file, 0o644), (&inbox, 0o755)] {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        chown(&inbox, Some(READER), Some(READER))?;
        let inbox = File::open(inbox)?;
        fs::rename(draft.path(), Path::new(FOLDER).join(name))?;
        Ok(inbox)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(FILE))?)?)
    }
}

pub fn withdraw(name: &OsStr) -> Result<()> {
    let folder = Path::new(FOLDER).join(name);
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// Without those that are being made.
pub fn folders() -> Result<Vec<PathBuf>> {
    let entries = Path::new(FOLDER).read_dir().with_context(|| format!("cannot list {FOLDER}"))?;
    let whole = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(whole.map(|entry| entry.path()).collect())
}
