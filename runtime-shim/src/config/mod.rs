//! Checks a bundle and reduces it to what the child needs, so that a bad one fails before anything starts.

mod process;
mod sysctl;

use anyhow::{Context, Result, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::{LinuxPersonalityDomain, Spec};

pub use self::process::Process;
use crate::cgroup::Cgroup;
use crate::extension::{ANNOTATION, Extension, Interception};
use crate::hooks::Hooks;
use crate::id_maps::IdMaps;
use crate::namespaces::Namespaces;
use crate::rootfs::Layout;
use crate::{Bundle, unsupported};

pub struct Config {
    pub namespaces: Namespaces,
    /// For a new user namespace.
    pub id_maps: Option<IdMaps>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    /// As `timens_offsets` takes them.
    pub time_offsets: String,
    /// Paths below `/proc`, and their values.
    pub sysctls: Vec<(String, String)>,
    pub interception: Option<Interception>,
    pub layout: Layout,
    pub hooks: Hooks,
    pub process: Process,
}

impl Config {
    pub fn new(bundle: &Bundle, id: &str, cgroup: Option<&Cgroup>) -> Result<Self> {
        let spec = &bundle.spec;
        let process = spec.process().as_ref().context("the config has no `process`")?;
        let linux = spec.linux().as_ref().context("the config has no `linux`")?;
        unsupported::refuse_in(spec, linux)?;
        let namespaces = Namespaces::of(linux)?;
        let id_maps = IdMaps::of(linux, &namespaces, process.user())?;
        let extension = Extension::of(spec)?;
        // An engine passes annotations on from its own users, and this one can name the runtime's files and variables.
        ensure!(
            extension == Extension::default() || id_maps.as_ref().is_some_and(IdMaps::are_the_callers_own),
            "the annotation {ANNOTATION} needs a user namespace that maps only the caller's own ids\n  remove it"
        );
        let named = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let (hostname, domainname) = (named(spec.hostname()), named(spec.domainname()));
        ensure!(
            hostname.is_none() && domainname.is_none() || namespaces.has(CloneFlags::CLONE_NEWUTS),
            "`hostname` and `domainname` need a uts namespace\n  add one to `linux.namespaces`"
        );
        Ok(Self {
            process: Process::new(process, spec, &extension, namespaces.has(CloneFlags::CLONE_NEWUSER))?,
            layout: Layout::new(bundle, linux, &namespaces, cgroup, extension.skeleton, extension.pinned_links)?,
            time_offsets: namespaces.time_offsets(linux)?,
            sysctls: sysctl::checked(linux, &namespaces)?,
            hooks: Hooks::new(spec, id, &bundle.directory)?,
            interception: extension.interception,
            namespaces,
            id_maps,
            hostname,
            domainname,
        })
    }

    /// The network namespace is the slowest to make, so that overlaps the mounts, unless one of them shows it.
    pub fn makes_network_later(&self) -> bool {
        self.namespaces.new.contains(CloneFlags::CLONE_NEWNET) && !self.layout.mounts_sysfs()
    }
}

fn has_32_bit_personality(spec: &Spec) -> bool {
    let personality = spec.linux().as_ref().and_then(|linux| linux.personality().as_ref());
    personality.is_some_and(|personality| personality.domain() == LinuxPersonalityDomain::PerLinux32)
}
