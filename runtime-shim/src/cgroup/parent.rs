//! Where new cgroups can be made: always beneath the caller's own limits.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{CONTROLLERS, Membership, systemd, write};

/// Where the hook mounts a container's subtree: the directory itself on v2, one for each controller on v1.
pub const DELEGATED: &str = "/run/bulkhead/cgroup";

#[derive(Debug)]
pub enum Parent {
    Unified(PathBuf),
    PerController(Vec<(&'static str, PathBuf)>),
}

impl Parent {
    /// May move the calling process, into a scope called `name` or a leaf of its own cgroup.
    pub fn find(name: &str) -> Result<Self> {
        let delegated = Path::new(DELEGATED);
        if delegated.exists() {
            return Ok(match delegated.join("cgroup.controllers").exists() {
                true => Self::Unified(delegated.to_owned()),
                false => Self::per_controller(|name| Some(delegated.join(name)).filter(|path| path.exists())),
            });
        }
        let own = Membership::of("self")?;
        let directory_of = |name: &str| own.iter().find(|it| it.has(name)).map(|it| it.directory.clone());
        if directory_of("memory").is_some() {
            return Ok(Self::per_controller(directory_of));
        }
        let unified = own.into_iter().find(Membership::is_unified).context("no cgroup file system is mounted")?;
        // Where systemd will not give a scope, the caller may still have been given this cgroup.
        let directory = systemd::enter_delegated_scope(name).unwrap_or(unified.directory);
        vacate(&directory)?;
        Ok(Self::Unified(directory))
    }

    fn per_controller(directory_of: impl Fn(&str) -> Option<PathBuf>) -> Self {
        Self::PerController(CONTROLLERS.into_iter().filter_map(|name| Some((name, directory_of(name)?))).collect())
    }

    /// The directories that a child called `name` would have.
    pub fn children(&self, name: &str) -> Vec<PathBuf> {
        match self {
            Self::Unified(directory) => vec![directory.join(name)],
            Self::PerController(all) => all.iter().map(|(_, directory)| directory.join(name)).collect(),
        }
    }
}

/// On v2 only the root may have both processes and children with limits. A process that has its cgroup to itself can
/// step down into a leaf. It does not move anybody else.
fn vacate(directory: &Path) -> Result<()> {
    let is_root = !directory.join("cgroup.type").exists();
    if !is_root {
        let members = fs::read_to_string(directory.join("cgroup.procs"))?;
        ensure!(members.lines().count() == 1, "{} is shared with other processes", directory.display());
        let leaf = directory.join("supervisor");
        fs::create_dir_all(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
        write(&leaf, "cgroup.procs", 0)?;
    }
    enable_controllers(directory)
}

/// Hands the controllers that limits need, as far as a v2 cgroup has them, on to its children.
pub fn enable_controllers(directory: &Path) -> Result<()> {
    let offered = fs::read_to_string(directory.join("cgroup.controllers"))?;
    let wanted = offered.split_whitespace().filter(|name| CONTROLLERS.contains(name));
    write(directory, "cgroup.subtree_control", wanted.map(|name| format!("+{name} ")).collect::<String>())
}
