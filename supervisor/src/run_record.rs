//! A file for each running server, which lets a later command clean up after a launcher that was killed.
//!
//! The launcher holds a lock on it. Liveness rests on that lock alone, which holds across pid namespaces and pid reuse.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::ServerName;
use serde::{Deserialize, Serialize};

use crate::state::create_private;

#[derive(Serialize, Deserialize)]
struct Content {
    server: ServerName,
    cgroups: Vec<PathBuf>,
}

pub struct RunRecord {
    path: PathBuf,
    cgroups: Vec<PathBuf>,
    _lock: File,
}

pub fn cgroup_name(run: &str) -> String {
    format!("bulkhead-{run}")
}

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.state.join("running")
}

impl RunRecord {
    /// Must come before the cgroups are made.
    pub fn create(dirs: &Dirs, run: &str, server: &ServerName, cgroups: Vec<PathBuf>) -> Result<Self> {
        create_private(&folder(dirs))?;
        let path = folder(dirs).join(run);
        let content = Content { server: server.clone(), cgroups };
        let write = || -> Result<File> {
            loop {
                let mut file = File::create_new(&path)?;
                file.lock()?;
                // A sweep may have come between those two steps.
                if file.metadata()?.nlink() > 0 {
                    file.write_all(&serde_json::to_vec(&content)?)?;
                    return Ok(file);
                }
            }
        };
        let lock = write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, cgroups: content.cgroups, _lock: lock })
    }
}

impl Drop for RunRecord {
    fn drop(&mut self) {
        remove(&self.path, &self.cgroups);
    }
}

/// Removes what dead launchers left. Whatever fails is tried again by the next command.
pub fn sweep(dirs: &Dirs) {
    for path in folder(dirs).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(mut file) = File::open(&path) else { continue };
        let mut bytes = Vec::new();
        if file.try_lock().is_ok() && file.read_to_end(&mut bytes).is_ok() {
            remove(&path, &serde_json::from_slice::<Content>(&bytes).map(|it| it.cgroups).unwrap_or_default());
        }
    }
}

/// The record stays for as long as one of its cgroups does.
fn remove(record: &Path, cgroups: &[PathBuf]) {
    let name = cgroup_name(&record.file_name().unwrap_or_default().to_string_lossy());
    let is_stuck =
        |cgroup: &&PathBuf| std::fs::remove_dir(cgroup).is_err_and(|error| error.kind() != ErrorKind::NotFound);
    if cgroups.iter().filter(|cgroup| cgroup.ends_with(&name)).filter(is_stuck).count() == 0 {
        let _ = std::fs::remove_file(record);
    }
}
