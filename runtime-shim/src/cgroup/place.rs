//! Where a new cgroup goes. Nothing here makes the cgroup itself.

use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};

use super::{CONTROLLERS, Cgroup, Membership, systemd, write};

/// Where the hook mounts a container's subtree: the directory itself on v2, one for each controller on v1.
pub const DELEGATED: &str = "/run/bulkhead/cgroup";

impl Cgroup {
    /// Beneath the caller's own limits, and only in the hierarchies that a server needs.
    /// May move the calling process, into a scope called `name` or a leaf of its own cgroup.
    pub fn beneath_caller(name: &str) -> Result<Self> {
        if Path::new(DELEGATED).exists() {
            return Ok(delegated().child(name.as_ref()));
        }
        let mut own = Self::of(Membership::of("self")?);
        if own.directory("memory").is_some() && !own.is_v2 {
            own.hierarchies.retain(|it| CONTROLLERS.iter().any(|controller| it.has(controller)));
            return Ok(own.child(name.as_ref()));
        }
        let unified = own.hierarchies.into_iter().find(Membership::is_unified);
        let (is_root, place) = (rustix::process::geteuid().is_root(), unified.as_ref().map(|own| &*own.directory));
        let slice = place.and_then(|place| systemd::slice_of(place, is_root));
        let keeps_slice = is_root || !place.is_some_and(systemd::is_in_system_slice);
        // With no scope from systemd, the caller may still have been given this cgroup.
        let scope = if keeps_slice { systemd::enter_delegated_scope(name, slice).ok() } else { None };
        let parent = scope.or(unified).context("no cgroup file system is mounted")?;
        move_self_to_leaf(&parent.directory)?;
        enable_controllers(&parent.directory)?;
        Ok(Self::of(vec![parent]).child(name.as_ref()))
    }

    /// As runc reads a `cgroupsPath`.
    pub(crate) fn at_path(path: &Path) -> Result<Self> {
        let is_plain = path.components().all(|part| part != Component::ParentDir) && path.file_name().is_some();
        ensure!(is_plain, "`cgroupsPath` must name a cgroup below the root, without `..`");
        let own = Self::of(Membership::of("self")?);
        let is_ordinary_user = !rustix::process::geteuid().is_root();
        let cgroup = match path.strip_prefix("/") {
            Ok(below) => own.moved(|it| Some(it.mount_point.join(below))),
            Err(_) if Path::new(DELEGATED).exists() || own.is_v2 && is_ordinary_user => {
                return Self::beneath_caller(&path.to_string_lossy());
            }
            // The caller's own has a process, and so cannot have children with limits.
            Err(_) if own.is_v2 => {
                let above =
                    |it: &Membership| if it.is_at_top() { None } else { it.directory.parent().map(Path::to_owned) };
                own.moved(above).child(path)
            }
            Err(_) => own.child(path),
        };
        cgroup.offer_all_controllers();
        Ok(cgroup)
    }

    /// For `SLICE:PREFIX:NAME`. The limits go into a child of the scope, where systemd leaves them alone.
    pub(crate) fn in_scope(path: Option<&Path>, id: &str) -> Result<Self> {
        let text = path.map_or(format!(":bulkhead-shim:{id}").into(), Path::to_string_lossy);
        let [slice, prefix, name] = text.split(':').collect::<Vec<_>>()[..] else {
            anyhow::bail!("with --systemd-cgroup, `cgroupsPath` must read SLICE:PREFIX:NAME")
        };
        let scope =
            systemd::enter_delegated_scope(&format!("{prefix}-{name}"), Some(slice).filter(|it| !it.is_empty()))?;
        let below = scope.directory.strip_prefix(&scope.mount_point)?.join("container");
        let cgroup = Self::of(Membership::of("self")?).moved(|it| Some(it.mount_point.join(&below)));
        if cgroup.is_v2 {
            move_self_to_leaf(&scope.directory)?;
            offer_all(&scope.directory);
        }
        Ok(cgroup)
    }

    pub fn child(&self, name: &Path) -> Self {
        self.moved(|it| Some(it.directory.join(name)))
    }

    /// What fails here is noticed when a limit needs it.
    fn offer_all_controllers(&self) {
        if !self.is_v2 {
            return;
        }
        for own in &self.hierarchies {
            let above = own.directory.ancestors().skip(1).take_while(|it| it.starts_with(&own.mount_point));
            for directory in above.collect::<Vec<_>>().into_iter().rev() {
                let _ = fs::create_dir(directory);
                offer_all(directory);
            }
        }
    }
}

fn offer_all(directory: &Path) {
    let read = |file| fs::read_to_string(directory.join(file)).unwrap_or_default();
    let (available, enabled) = (read("cgroup.controllers"), read("cgroup.subtree_control"));
    for name in available.split_whitespace().filter(|name| !enabled.split_whitespace().any(|it| it == *name)) {
        let _ = write(directory, "cgroup.subtree_control", format!("+{name}"));
    }
}

fn delegated() -> Cgroup {
    let at = |controllers: Vec<String>, directory: &Path| Membership {
        controllers,
        directory: directory.to_owned(),
        mount_point: directory.to_owned(),
    };
    let top = Path::new(DELEGATED);
    if top.join("cgroup.controllers").exists() {
        return Cgroup::of(vec![at(Vec::new(), top)]);
    }
    let offered = CONTROLLERS.into_iter().filter(|name| top.join(name).exists());
    Cgroup { hierarchies: offered.map(|name| at(vec![name.into()], &top.join(name))).collect(), is_v2: false }
}

/// On v2 only the root may have both processes and children with limits. A process that has its cgroup to itself can
/// step down into a leaf. It does not move anybody else.
fn move_self_to_leaf(directory: &Path) -> Result<()> {
    let is_root = !directory.join("cgroup.type").exists();
    if is_root {
        return Ok(());
    }
    let members = fs::read_to_string(directory.join("cgroup.procs"))?;
    ensure!(members.lines().count() == 1, "{} is shared with other processes", directory.display());
    let leaf = directory.join("supervisor");
    fs::create_dir_all(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
    write(&leaf, "cgroup.procs", 0)
}

/// Hands the controllers that a server needs, as far as a v2 cgroup has them, on to its children.
pub fn enable_controllers(directory: &Path) -> Result<()> {
    let offered = fs::read_to_string(directory.join("cgroup.controllers"))?;
    let wanted = offered.split_whitespace().filter(|name| CONTROLLERS.contains(name));
    write(directory, "cgroup.subtree_control", wanted.map(|name| format!("+{name} ")).collect::<String>())
}
