//! A container's own cgroup, on v1 and v2.

mod limits;
mod membership;
mod parent;
mod systemd;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use oci_spec::runtime::LinuxResources;
use rustix::event::{EventfdFlags, eventfd};

use self::limits::Limits;
pub use self::membership::Membership;
pub use self::parent::{DELEGATED, Parent, enable_controllers};

/// The controllers that limits are made of.
pub const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

/// Removed when dropped, which works once its processes are gone.
#[derive(Default)]
pub struct Cgroup {
    directories: Vec<PathBuf>,
    memory: Option<PathBuf>,
    /// On v2, the directory to clone into.
    unified: Option<File>,
    /// On v1, the `tasks` file of each hierarchy.
    entrances: Vec<File>,
}

/// Why the kernel killed a process for its memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OutOfMemory {
    OwnLimit,
    /// The limit of an enclosing cgroup, or the machine's memory.
    Outside,
}

impl Cgroup {
    pub fn create(parent: &Parent, name: &str, resources: &LinuxResources) -> Result<Self> {
        let limits = Limits::new(resources)?;
        let mut cgroup = Self::default();
        match parent {
            Parent::Unified(parent) => {
                let directory = cgroup.add(parent.join(name))?;
                limits.apply_v2(&directory)?;
                cgroup.unified = Some(File::open(&directory)?);
                cgroup.memory = Some(directory);
            }
            Parent::PerController(parents) => {
                for controller in CONTROLLERS {
                    let parent = parents.iter().find(|(offered, _)| *offered == controller);
                    match parent.map(|(_, parent)| cgroup.add(parent.join(name))) {
                        Some(Ok(directory)) => cgroup.set_up_v1(controller, directory, &limits)?,
                        _ if !limits.needs(controller) => {}
                        Some(Err(error)) => return Err(error),
                        None => bail!("the {controller} controller is not mounted"),
                    }
                }
            }
        }
        Ok(cgroup)
    }

    fn add(&mut self, directory: PathBuf) -> Result<PathBuf> {
        // Several v1 controllers may share one hierarchy.
        if !self.directories.contains(&directory) {
            fs::create_dir(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
            self.directories.push(directory.clone());
        }
        Ok(directory)
    }

    fn set_up_v1(&mut self, controller: &str, directory: PathBuf, limits: &Limits) -> Result<()> {
        limits.apply_v1(controller, &directory)?;
        self.entrances.push(File::options().write(true).open(directory.join("tasks"))?);
        if controller == "memory" {
            self.memory = Some(directory);
        }
        Ok(())
    }

    pub(crate) fn unified_directory(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(File::as_fd)
    }

    /// Moves the calling thread in. Unlike a move by pid, this spares the kernel a global lock that costs milliseconds.
    pub(crate) fn enter(&self) -> Result<()> {
        self.entrances.iter().try_for_each(|mut tasks| tasks.write_all(b"0")).context("cannot enter the cgroup")
    }

    /// On v1, an eventfd that fires shortly before the kernel kills for memory, in this cgroup or in one around it.
    /// v2 needs none: there the kernel ends the whole cgroup by itself.
    pub fn memory_alarm(&self) -> Result<Option<OwnedFd>> {
        let (Some(directory), None) = (&self.memory, &self.unified) else { return Ok(None) };
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let control = File::open(directory.join("memory.oom_control"))?;
        write(directory, "cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
        Ok(Some(alarm))
    }

    pub fn out_of_memory(&self) -> Option<OutOfMemory> {
        let directory = self.memory.as_ref()?;
        let counted = |file: &str, key: &str| {
            let text = fs::read_to_string(directory.join(file)).unwrap_or_default();
            text.lines().filter_map(|line| line.strip_prefix(key)).any(|count| count != "0")
        };
        let unified = self.unified.is_some();
        if !counted(if unified { "memory.events" } else { "memory.oom_control" }, "oom_kill ") {
            return None;
        }
        let own = match unified {
            true => counted("memory.events", "oom "),
            false => counted("memory.failcnt", "") || counted("memory.memsw.failcnt", ""),
        };
        Some(if own { OutOfMemory::OwnLimit } else { OutOfMemory::Outside })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for directory in &self.directories {
            // One that stays is found again through whatever record the caller keeps.
            let _ = fs::remove_dir(directory);
        }
    }
}

/// Writes one cgroup file, which must exist.
pub fn write(directory: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = directory.join(file);
    File::options()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()))
        .with_context(|| format!("cannot write {value} to {}", path.display()))
}
