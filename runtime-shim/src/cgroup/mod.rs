//! A container's own cgroup, on v1 and v2.

mod control;
mod devices;
mod membership;
mod place;
mod settings;
mod systemd;
mod usage;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use self::control::OutOfMemory;
pub(crate) use self::devices::with_standard_devices;
pub use self::membership::Membership;
pub use self::place::{DELEGATED, enable_controllers};
use self::settings::Setting;
pub use self::usage::{Pressure, Usage};

/// A server's name as it stands in its id and its cgroup. An id also names a socket, whose path has to be short.
pub fn name_in_id(name: &str) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() || "-.".contains(it) { it } else { '_' };
    name.chars().take(40).map(plain).collect()
}

/// The controllers that a server's limits and metrics come from. v2 has `io` for `blkio`, and no `cpuacct`.
pub const CONTROLLERS: [&str; 6] = ["memory", "cpu", "pids", "cpuacct", "blkio", "io"];

/// What a server's cgroup is called, before its id.
pub const SERVER_PREFIX: &str = "bulkhead-";

/// Names one directory in each hierarchy. They stay until [`Cgroup::remove`].
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Cgroup {
    hierarchies: Vec<Membership>,
    /// On a hybrid host the unified hierarchy has no controllers.
    is_v2: bool,
}

/// The open files by which a new process gets into a cgroup.
#[derive(Default)]
pub(crate) struct CgroupFds {
    unified: Option<File>,
    tasks: Vec<File>,
}

impl Cgroup {
    pub fn of(hierarchies: Vec<Membership>) -> Self {
        Self { is_v2: hierarchies.iter().all(Membership::is_unified), hierarchies }
    }

    pub fn hierarchies(&self) -> &[Membership] {
        &self.hierarchies
    }

    pub fn is_v2(&self) -> bool {
        self.is_v2
    }

    pub fn directory(&self, controller: &str) -> Option<&Path> {
        self.hierarchies.iter().find(|it| self.is_v2 || it.has(controller)).map(|it| it.directory.as_path())
    }

    /// Makes the directories and applies `resources`. It does without a hierarchy that it may not write and does not need.
    pub fn create(mut self, resources: &LinuxResources) -> Result<Self> {
        let (mut refusal, planned) = (None, std::mem::take(&mut self.hierarchies));
        let mut make_all = || {
            for hierarchy in &planned {
                let context = || format!("cannot create {}", hierarchy.directory.display());
                match make(hierarchy, &hierarchy.directory) {
                    Ok(()) => self.hierarchies.push(hierarchy.clone()),
                    Err(error)
                        if [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem].contains(&error.kind()) =>
                    {
                        refusal.get_or_insert_with(|| anyhow!(error).context(context()));
                    }
                    Err(error) => return Err(error).with_context(context),
                }
            }
            let settings = settings::of(resources, self.is_v2)?;
            let needed = settings.iter().map(|it| it.controller).chain(resources.devices().as_ref().map(|_| "devices"));
            if needed.into_iter().any(|controller| self.directory(controller).is_none())
                && let Some(refusal) = refusal.take()
            {
                return Err(refusal);
            }
            self.write_all(&settings, Setting::ignore_if_harmless_in_new_cgroup)?;
            if let Some(rules) = resources.devices() {
                devices::apply(&self, rules)?;
            }
            Ok(())
        };
        let made = make_all();
        if made.is_err() {
            self.remove_if_empty();
        }
        made.map(|()| self)
    }

    /// Changes what `resources` state, apart from devices, and leaves the rest.
    pub fn update(&self, resources: &LinuxResources) -> Result<()> {
        let memory = resources.memory().filter(|memory| memory.check_before_update() == Some(true));
        if let Some((limit, used)) = memory.and_then(|memory| memory.limit()).zip(self.usage().memory_bytes) {
            ensure!(limit <= 0 || limit.cast_unsigned() > used, "the memory limit is below the {used} bytes in use");
        }
        let mut resources = resources.clone();
        // v2 has one file for both, and a period alone would lift the quota.
        if let Some(cpu) = resources.cpu_mut().as_mut().filter(|cpu| self.is_v2 && cpu.period() > Some(0)) {
            let current = self.cpu_quota_and_period().map(|(quota, _)| quota.cast_signed());
            cpu.set_quota(cpu.quota().filter(|quota| *quota != 0).or(current));
        }
        self.write_all(&settings::of(&resources, self.is_v2)?, Setting::ignore_if_harmless)
    }

    /// The kernel checks some values against others, in an order that depends on the old ones. So those that it
    /// refuses get a second turn.
    fn write_all(
        &self,
        settings: &[Setting],
        ignore_if_harmless: fn(&Setting, anyhow::Error) -> Result<()>,
    ) -> Result<()> {
        let directory = |setting: &Setting| self.needed(setting.controller);
        let mut refused = Vec::new();
        for setting in settings {
            if setting.write(directory(setting)?).is_err() {
                refused.push(setting);
            }
        }
        for setting in refused {
            if let Err(error) = setting.write(directory(setting)?) {
                ignore_if_harmless(setting, error)?;
            }
        }
        Ok(())
    }

    fn needed(&self, controller: &str) -> Result<&Path> {
        self.directory(controller).with_context(|| format!("there is no cgroup with the {controller} controller"))
    }

    pub(crate) fn open_fds(&self) -> Result<CgroupFds> {
        let mut cgroup_fds = CgroupFds::default();
        for hierarchy in &self.hierarchies {
            let context = || format!("cannot open {}", hierarchy.directory.display());
            if hierarchy.is_unified() {
                cgroup_fds.unified = Some(File::open(&hierarchy.directory).with_context(context)?);
            } else {
                cgroup_fds
                    .tasks
                    .push(File::options().write(true).open(hierarchy.directory.join("tasks")).with_context(context)?);
            }
        }
        Ok(cgroup_fds)
    }

    /// The same cgroup, with `place` in the stead of each directory for which it gives another.
    pub fn moved(&self, place: impl Fn(&Membership) -> Option<std::path::PathBuf>) -> Self {
        let moved = |it: &Membership| Membership { directory: place(it).unwrap_or(it.directory.clone()), ..it.clone() };
        Self { hierarchies: self.hierarchies.iter().map(moved).collect(), is_v2: self.is_v2 }
    }
}

impl CgroupFds {
    pub fn unified(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(File::as_fd)
    }

    /// Moves the calling thread in. Unlike a move by pid, this spares the kernel a global lock that costs milliseconds.
    pub fn enter(&self) -> Result<()> {
        for mut tasks in &self.tasks {
            tasks.write_all(b"0").context("cannot enter the cgroup")?;
        }
        Ok(())
    }
}

/// One that is there already will do if it is empty.
fn make(hierarchy: &Membership, directory: &Path) -> io::Result<()> {
    let parent = directory.parent().ok_or(ErrorKind::NotFound)?;
    let mut made = fs::create_dir(directory);
    if made.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) && parent != hierarchy.mount_point {
        made = make(hierarchy, parent).and_then(|()| fs::create_dir(directory));
    }
    match made {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        Err(_) if directory == hierarchy.directory && !control::processes_below(directory).is_empty() => {
            return Err(io::Error::other("it exists, and has processes"));
        }
        _ => {}
    }
    if hierarchy.has("cpuset") { inherit_cpuset(directory) } else { Ok(()) }
}

/// A new v1 cpuset is empty, and takes no process.
pub fn inherit_cpuset(directory: &Path) -> io::Result<()> {
    let is_empty = |text: &String| text.trim().is_empty();
    for file in ["cpuset.cpus", "cpuset.mems"] {
        let parent = directory.parent().ok_or(ErrorKind::NotFound)?;
        if is_empty(&fs::read_to_string(directory.join(file))?) {
            let mut value = fs::read_to_string(parent.join(file))?;
            if is_empty(&value) {
                inherit_cpuset(parent)?;
                value = fs::read_to_string(parent.join(file))?;
            }
            fs::write(directory.join(file), value)?;
        }
    }
    Ok(())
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
