//! A file for each container, by which later commands find it. It is three lines of JSON, each written once:
//!
//! 1. What is about to be made, so that it can be cleaned up after a launcher that is killed.
//! 2. The process and the cgroup, once they exist.
//! 3. The config, without arguments and variables, which may be secret.
//!
//! The launcher holds a lock on the file for as long as it runs.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::Spec;
use serde::{Deserialize, Serialize};

use crate::Bundle;
use crate::cgroup::Cgroup;
use crate::process::{Fingerprint, ProcessState};

/// Below a user's state folder: where `bulkhead run` keeps its servers' records.
pub const SERVERS: &str = "running";
/// No id has it, so it sets a record's companions apart.
const COMPANION: char = '@';
const MAX_ID: usize = 200;
/// The variables that say nothing secret, and that a process which is added later needs.
const KEPT_VARIABLES: [&str; 3] = ["PATH=", "HOME=", "USER="];

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub created: SystemTime,
    pub planned: Cgroup,
    /// The name of a server, which ends with its launcher.
    pub server: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Made {
    pub process: Fingerprint,
    pub launcher: Fingerprint,
    pub cgroup: Cgroup,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

pub struct Record {
    pub summary: Summary,
    pub made: Option<Made>,
    path: PathBuf,
    file: File,
    /// Whether this process is the launcher.
    is_ours: bool,
}

impl Summary {
    pub fn new(id: &str, bundle: &Bundle, planned: Cgroup, server: Option<String>) -> Result<Self> {
        let (id, created) = (id.to_owned(), SystemTime::now());
        Ok(Self { id, bundle: bundle.directory.clone(), rootfs: bundle.rootfs()?, created, planned, server })
    }
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte));
    ensure!(
        is_plain && !["", ".", ".."].contains(&id) && id.len() <= MAX_ID,
        "invalid container ID format\n  use at most {MAX_ID} letters, digits and _ + - ."
    );
    Ok(())
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn has_launcher(file: &File) -> bool {
    // Shared, so that no reader takes another for a launcher.
    let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    is_held || file.unlock().is_err()
}

fn paths(root: &Path) -> Result<Vec<PathBuf>> {
    let entries = match root.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {}", root.display()))?,
    };
    let names = entries.filter_map(|entry| entry.ok().filter(|it| it.file_type().is_ok_and(|kind| kind.is_file())));
    let names = names.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| check_id(name).is_ok());
    Ok(names.map(|name| root.join(name)).collect())
}

impl Record {
    /// Must come before the cgroup is made.
    pub fn create(root: &Path, summary: Summary) -> Result<Self> {
        check_id(&summary.id)?;
        let path = root.join(&summary.id);
        let write = || -> Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(root)?;
            loop {
                let mut file = match File::options().read(true).append(true).create_new(true).mode(0o600).open(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                        bail!("container with given ID already exists\n  delete it, or choose another")
                    }
                    other => other?,
                };
                file.lock()?;
                // A sweep may have come between those two steps.
                if file.metadata()?.nlink() > 0 {
                    if let Err(error) = file.write_all(&line(&summary)?) {
                        let _ = std::fs::remove_file(&path);
                        return Err(error.into());
                    }
                    return Ok(file);
                }
            }
        };
        let file = write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { summary, made: None, path, file, is_ours: true })
    }

    pub fn complete(&mut self, pid: i32, cgroup: Cgroup, mut spec: Spec) -> Result<()> {
        let process = Fingerprint::of(pid)?;
        let made = Made { launcher: process.of_another(std::process::id().cast_signed())?, process, cgroup };
        if let Some(process) = spec.process_mut() {
            process.set_args(None);
            let is_kept = |entry: &String| KEPT_VARIABLES.iter().any(|name| entry.starts_with(name));
            if let Some(env) = process.env_mut() {
                env.retain(is_kept);
            }
        }
        let written = self.file.write_all(&[line(&made)?, line(spec.set_mounts(None))?].concat());
        self.made = Some(made);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn load(root: &Path, id: &str) -> Result<Option<Self>> {
        check_id(id)?;
        Self::read(root.join(id))
    }

    /// `None` also for one that has only just been begun.
    fn read(path: PathBuf) -> Result<Option<Self>> {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut lines = BufReader::new(&file).split(b'\n').map_while(Result::ok);
        let Some(summary) = lines.next().and_then(|line| serde_json::from_slice(&line).ok()) else { return Ok(None) };
        let made = lines.next().and_then(|line| serde_json::from_slice(&line).ok());
        Ok(Some(Self { summary, made, path, file, is_ours: false }))
    }

    /// In order of their ids.
    pub fn all(root: &Path) -> Result<impl Iterator<Item = Result<Self>> + use<>> {
        let mut paths = paths(root)?;
        paths.sort();
        Ok(paths.into_iter().filter_map(|path| Self::read(path).transpose()))
    }

    /// Removes the records that were never finished, and gives each server whose launcher has died to `on_abandoned`.
    pub fn sweep(root: &Path, on_abandoned: impl Fn(&Self)) {
        for path in paths(root).unwrap_or_default() {
            // The lock is kept, so that a launcher which has only just made the file waits for the outcome.
            let Some(_lock) = File::open(&path).ok().filter(|file| file.try_lock().is_ok()) else { continue };
            match Self::read(path.clone()) {
                Ok(None) => {
                    let _ = std::fs::remove_file(path);
                }
                Ok(Some(record)) if record.summary.server.is_some() => on_abandoned(&record),
                _ => {}
            }
        }
    }

    /// The record stays for as long as a part of its cgroup does. Returns whether both have gone.
    pub fn remove_if_unused(&self) -> bool {
        let cgroup = self.made.as_ref().map_or(&self.summary.planned, |made| &made.cgroup);
        cgroup.remove_if_empty() && self.remove().is_ok()
    }

    pub(crate) fn remove(&self) -> Result<()> {
        for path in [self.start_signal(), self.socket(), self.path.clone()] {
            match std::fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).with_context(|| format!("cannot remove {}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the file is still this container's, and has not been removed.
    pub fn is_current(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }

    pub fn spec(&self) -> Result<Spec> {
        let text = std::fs::read(&self.path)?;
        let line = text.split(|byte| *byte == b'\n').nth(2).unwrap_or_default();
        crate::json::parse_spec(line).with_context(|| format!("{} is incomplete", self.path.display()))
    }

    pub fn owner(&self) -> Result<u32> {
        Ok(self.file.metadata()?.uid())
    }

    /// The FIFO that a created container waits on.
    pub(crate) fn start_signal(&self) -> PathBuf {
        self.companion("start")
    }

    /// Where a server's launcher answers questions.
    pub fn socket(&self) -> PathBuf {
        self.companion("socket")
    }

    fn companion(&self, name: &str) -> PathBuf {
        self.path.with_file_name(format!("{}{COMPANION}{name}", self.summary.id))
    }

    pub fn has_launcher(&self) -> bool {
        self.is_ours || has_launcher(&self.file)
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.made.as_ref().map(|made| &made.cgroup).filter(|cgroup| !cgroup.hierarchies().is_empty())
    }

    pub fn status(&self) -> Result<(Status, ProcessState)> {
        let Some(made) = &self.made else {
            return Ok((if self.has_launcher() { Status::Creating } else { Status::Stopped }, ProcessState::Gone));
        };
        let process_state = made.process.look_up()?;
        let is_gone = match process_state {
            ProcessState::Alive(_) => false,
            ProcessState::Gone => true,
            ProcessState::OutOfSight if self.summary.server.is_some() => !self.has_launcher(),
            ProcessState::OutOfSight => made.cgroup.hierarchies().iter().any(|it| !it.directory.exists()),
        };
        let status = if is_gone {
            Status::Stopped
        } else if made.cgroup.is_frozen() {
            Status::Paused
        } else if self.start_signal().exists() {
            Status::Created
        } else {
            Status::Running
        };
        Ok((status, process_state))
    }
}
