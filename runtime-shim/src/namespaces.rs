//! The namespaces that a process is to get, and those that it is to join.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::{Linux, LinuxNamespaceType};
use rustix::fs::{Mode, OFlags, fstat, fstatfs, stat};

const NEW_TIME: CloneFlags = CloneFlags::from_bits_retain(libc::CLONE_NEWTIME);

/// Each kind, with its name in a config and in `/proc/PID/ns`.
pub const KINDS: [(LinuxNamespaceType, CloneFlags, &str, &str); 8] = [
    (LinuxNamespaceType::Cgroup, CloneFlags::CLONE_NEWCGROUP, "cgroup", "cgroup"),
    (LinuxNamespaceType::Ipc, CloneFlags::CLONE_NEWIPC, "ipc", "ipc"),
    (LinuxNamespaceType::Mount, CloneFlags::CLONE_NEWNS, "mount", "mnt"),
    (LinuxNamespaceType::Network, CloneFlags::CLONE_NEWNET, "network", "net"),
    (LinuxNamespaceType::Pid, CloneFlags::CLONE_NEWPID, "pid", "pid"),
    (LinuxNamespaceType::Time, NEW_TIME, "time", "time"),
    (LinuxNamespaceType::User, CloneFlags::CLONE_NEWUSER, "user", "user"),
    (LinuxNamespaceType::Uts, CloneFlags::CLONE_NEWUTS, "uts", "uts"),
];

pub struct Namespaces {
    pub new: CloneFlags,
    /// Without those that the launcher is in already.
    pub joined: Vec<(CloneFlags, OwnedFd)>,
}

impl Namespaces {
    pub fn of(linux: &Linux) -> Result<Self> {
        let mut namespaces = Self { new: CloneFlags::empty(), joined: Vec::new() };
        for (kind, flag, name, file) in KINDS {
            let mut listed = linux.namespaces().iter().flatten().filter(|namespace| namespace.typ() == kind);
            let Some(namespace) = listed.next() else { continue };
            ensure!(listed.next().is_none(), "`linux.namespaces` has `{name}` twice\n  remove one");
            match namespace.path().as_deref().filter(|path| !path.as_os_str().is_empty()) {
                Some(path) => namespaces.join(flag, file, path)?,
                None => namespaces.new |= flag,
            }
        }
        ensure!(
            namespaces.has(CloneFlags::CLONE_NEWNS),
            "this runtime needs a mount namespace that is not its own\n  add one to `linux.namespaces`"
        );
        Ok(namespaces)
    }

    /// The caller has to check afterwards that `pid` still is the process that it meant.
    pub fn of_process(pid: i32) -> Result<Self> {
        let mut namespaces = Self { new: CloneFlags::empty(), joined: Vec::new() };
        for (_, flag, _, file) in KINDS.into_iter().filter(|kind| Path::new("/proc/self/ns").join(kind.3).exists()) {
            namespaces.join(flag, file, format!("/proc/{pid}/ns/{file}").as_ref())?;
        }
        Ok(namespaces)
    }

    fn join(&mut self, flag: CloneFlags, file: &str, path: &Path) -> Result<()> {
        const NSFS_MAGIC: rustix::fs::FsWord = 0x6e73_6673;
        let open = |flags| {
            rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
                .with_context(|| format!("cannot open the namespace {}", path.display()))
        };
        // Looked at first, since opening a device or a FIFO has effects.
        if fstatfs(open(OFlags::PATH)?)?.f_type != NSFS_MAGIC {
            bail!("{} is not a namespace\n  name one in /proc/PID/ns, or a mount of one", path.display());
        }
        let namespace = open(OFlags::RDONLY)?;
        if fstat(&namespace)?.st_ino != stat(format!("/proc/self/ns/{file}"))?.st_ino {
            self.joined.push((flag, namespace));
        }
        Ok(())
    }

    /// Whether the process ends up in a namespace of this kind that is not the launcher's.
    pub fn has(&self, kind: CloneFlags) -> bool {
        self.new.contains(kind) || self.joined.iter().any(|(joined, _)| *joined == kind)
    }

    /// A cgroup namespace is rooted where its maker is, and a time namespace takes offsets only while it is empty, so
    /// the child makes those itself.
    pub fn made_by_clone(&self) -> CloneFlags {
        self.new.difference(CloneFlags::CLONE_NEWCGROUP | NEW_TIME)
    }

    pub fn new_time(&self) -> Option<CloneFlags> {
        self.new.contains(NEW_TIME).then_some(NEW_TIME)
    }

    pub fn time_offsets(&self, linux: &Linux) -> Result<String> {
        let mut lines = String::new();
        for (clock, offset) in linux.time_offsets().iter().flatten() {
            ensure!(self.new_time().is_some(), "`timeOffsets` needs a new time namespace\n  add one");
            ensure!(["monotonic", "boottime"].contains(&clock.as_str()), "the clock `{clock}` takes no offset");
            lines += &format!("{clock} {} {}\n", offset.secs().unwrap_or(0), offset.nanosecs().unwrap_or(0));
        }
        Ok(lines)
    }
}
