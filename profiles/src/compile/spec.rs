//! Says in OCI's terms what has been decided.

use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_policy::{Cpus, Limits};
use bulkhead_shim::extension::{FileAccess, FileRule};
use oci_spec::runtime::{
    Capabilities, Linux, LinuxCapabilities, LinuxCpuBuilder, LinuxIdMappingBuilder, LinuxMemoryBuilder,
    LinuxNamespaceBuilder, LinuxNamespaceType, LinuxPidsBuilder, LinuxResources, LinuxSeccomp, Mount, Process,
    RootBuilder, Spec, UserBuilder,
};

use crate::builtin::SYSTEM;
use crate::facts::Facts;
use crate::layout::{Area, Reason, View};

pub fn spec(
    facts: &Facts,
    view: &View,
    env: &[String],
    seccomp: LinuxSeccomp,
    limits: Limits,
    root: &Path,
) -> Result<Spec> {
    use LinuxNamespaceType::{Cgroup, Ipc, Mount, Network, Pid, User, Uts};
    let (uid, gid) = facts.image.as_ref().map_or((facts.caller.uid, facts.caller.gid), |image| image.user);
    let text = |path: &Path| {
        let text = path.to_str().map(str::to_owned);
        text.with_context(|| {
            format!("{} is not valid UTF-8, which an OCI config cannot hold\n  rename it", path.display())
        })
    };
    let masked_proc = SYSTEM.masked_proc.iter().map(|name| Ok(format!("/proc/{name}")));
    let masked: Vec<String> =
        masked_proc.chain(view.masked_files.iter().map(|path| text(path))).collect::<Result<_>>()?;
    let namespace = |kind| LinuxNamespaceBuilder::default().typ(kind).build();
    let namespaces =
        [User, Pid, Mount, Network, Ipc, Uts, Cgroup].map(namespace).into_iter().collect::<Result<_, _>>()?;
    let only = |inside: u32, outside: u32| {
        LinuxIdMappingBuilder::default().container_id(inside).host_id(outside).size(1_u32).build()
    };

    // The crate's defaults grant capabilities, among other things, so each of them is replaced.
    let mut linux = Linux::default();
    linux
        .set_namespaces(Some(namespaces))
        .set_uid_mappings(Some(vec![only(uid, facts.caller.uid)?]))
        .set_gid_mappings(Some(vec![only(gid, facts.caller.gid)?]))
        .set_masked_paths(Some(masked))
        .set_readonly_paths(None)
        .set_resources(Some(resources(limits)?))
        .set_seccomp(Some(seccomp));
    let (none, mut capabilities) = (|| Some(Capabilities::new()), LinuxCapabilities::default());
    capabilities
        .set_bounding(none())
        .set_effective(none())
        .set_inheritable(none())
        .set_permitted(none())
        .set_ambient(none());
    let mut process = Process::default();
    process
        .set_args(Some(facts.invocation.args.clone()))
        .set_env(Some(env.to_vec()))
        .set_cwd(text(facts.start_in())?.into())
        .set_user(UserBuilder::default().uid(uid).gid(gid).build()?)
        .set_capabilities(Some(capabilities))
        .set_rlimits(facts.image.as_ref().map(|image| image.rlimits.clone()).filter(|limits| !limits.is_empty()))
        .set_no_new_privileges(Some(true));
    let mut spec = Spec::default();
    spec.set_version("1.0.2".into())
        .set_root(Some(RootBuilder::default().path(text(root)?).readonly(true).build()?))
        .set_mounts(Some(view.areas.iter().map(|(path, area)| mount(path, *area, view, facts, limits)).collect()))
        .set_hostname(None)
        .set_process(Some(process))
        .set_linux(Some(linux));
    Ok(spec)
}

fn resources(limits: Limits) -> Result<LinuxResources> {
    let memory = limits.memory.0.cast_signed();
    let cpu = |quota: Cpus| LinuxCpuBuilder::default().quota(quota.0.cast_signed()).period(Cpus::PERIOD).build();
    let mut resources = LinuxResources::default();
    resources
        .set_memory(Some(LinuxMemoryBuilder::default().limit(memory).swap(memory).build()?))
        .set_cpu(limits.cpus.map(cpu).transpose()?)
        .set_pids(Some(LinuxPidsBuilder::default().limit(limits.pids.0.cast_signed()).build()?));
    Ok(resources)
}

fn mount(path: &Path, area: Area, view: &View, facts: &Facts, limits: Limits) -> Mount {
    const WRITABLE_BIND: &str = "rbind nosuid nodev";
    const READ_ONLY_BIND: &str = "rbind ro rro nosuid nodev";
    // A tmpfs counts against the memory limit. The size bounds it where there is no cgroup.
    let temporary = format!("nosuid nodev mode=1777 size={}", limits.memory.0);
    let source = Some(view.sources.get(path).map_or(path, |source| source));
    let (kind, source, options) = match area {
        Area::Bind { why, .. } if why.is_writable() => ("bind", source, WRITABLE_BIND),
        Area::Placed { writable: true } | Area::Kept => ("bind", source, WRITABLE_BIND),
        Area::Bind { is_directory: true, .. } | Area::Placed { .. } => ("bind", source, READ_ONLY_BIND),
        // crun refuses `rro` on a file.
        Area::Bind { .. } => ("bind", source, "rbind ro nosuid nodev"),
        Area::Home => ("bind", Some(facts.server_home.as_path()), WRITABLE_BIND),
        Area::Empty => ("tmpfs", None, "ro nosuid nodev mode=755"),
        Area::Temporary => ("tmpfs", None, temporary.as_str()),
        Area::Devices => ("tmpfs", None, "nosuid noexec mode=755 size=64k nr_inodes=256"),
        Area::Terminals => ("devpts", None, "nosuid noexec newinstance ptmxmode=0666 mode=0620 max=64"),
        // Read-only, because uid 0 needs no capability to write much of /proc/sys.
        Area::Processes => ("proc", None, "ro nosuid nodev noexec"),
    };
    let mut mount = Mount::default();
    mount
        .set_destination(path.into())
        .set_typ(Some(kind.into()))
        .set_source(Some(source.unwrap_or(kind.as_ref()).into()));
    mount.set_options(Some(options.split(' ').map(str::to_owned).collect()));
    mount
}

/// Landlock's rules only add up, so it repeats the mounts' outline, and leaves the guards inside them to the mounts.
pub fn landlock_rules(view: &View) -> Vec<FileRule> {
    let rule = |path: &Path, access| FileRule { path: path.to_owned(), access };
    let mut rules = vec![rule("/".as_ref(), FileAccess::List), rule("/etc".as_ref(), FileAccess::Read)];
    for (path, area) in &view.areas {
        let access = match area {
            Area::Bind { why: Reason::WriteGrant | Reason::Pin, .. }
            | Area::Placed { writable: true }
            | Area::Home
            | Area::Kept
            | Area::Temporary
            | Area::Devices => FileAccess::Write,
            Area::Bind { .. } | Area::Placed { .. } | Area::Processes => FileAccess::Read,
            Area::Empty | Area::Terminals => continue,
        };
        let covers =
            |outer: &FileRule| path.starts_with(&outer.path) && [access, FileAccess::Write].contains(&outer.access);
        if !rules.iter().any(covers) {
            rules.push(rule(path, access));
        }
    }
    rules
}
