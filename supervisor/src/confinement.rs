//! What a supervisor can still do once its server runs. Its helper does the rest.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_profiles::Sandbox;
use bulkhead_shim::cgroup::Cgroup;
use bulkhead_shim::confinement::{Ability, Places, confine_thread};

/// Whole folders, since a VPN or a change of network replaces `resolv.conf`, or points its link elsewhere.
const FOR_LOOKUPS: [&str; 4] = ["/etc", "/run/NetworkManager", "/run/resolvconf", "/run/systemd/resolve"];
const MAY_BE_LINKS: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];
/// Before glibc 2.34, a program that is not static loads its resolver at the first lookup.
const LIBRARIES: [&str; 3] = ["/lib", "/lib64", "/usr/lib"];

pub struct Needs<'a> {
    pub sandbox: &'a Sandbox,
    pub cgroup: Option<&'a Cgroup>,
    /// Init's pid, if the server has masks.
    pub masked_process: Option<i32>,
    pub has_terminal: bool,
}

/// For the main thread, which starts all later ones. The result has to stay open: procfs forgets a rule for a folder that
/// nobody holds.
pub fn confine(Needs { sandbox, cgroup, masked_process, has_terminal }: Needs) -> Result<Option<File>> {
    let mut read: Vec<PathBuf> = FOR_LOOKUPS.map(Into::into).into();
    let targets = MAY_BE_LINKS.iter().filter_map(|path| Path::new(path).canonicalize().ok());
    for target in targets.filter(|target| !target.starts_with("/etc")) {
        read.push(target.parent().filter(|folder| folder.parent().is_some()).unwrap_or(&target).to_owned());
    }
    if cfg!(not(target_feature = "crt-static")) {
        read.extend(LIBRARIES.map(Into::into));
    }
    read.extend(cgroup.iter().flat_map(|it| it.hierarchies()).map(|hierarchy| hierarchy.directory.clone()));
    let mut held = None;
    if let Some(pid) = masked_process {
        let own_folder = PathBuf::from(format!("/proc/{pid}"));
        held = File::open(&own_folder).ok();
        read.push(own_folder);
        read.extend(sandbox.guards.read_by_surveys().cloned());
    }

    let mut abilities = vec![Ability::Helper, Ability::Internet, Ability::ReadFiles, Ability::WatchFiles];
    if has_terminal {
        abilities.push(Ability::Terminal);
    }
    confine_thread(&abilities, Some(&Places { read, write: Vec::new(), may_list_any_folder: true }))?;
    Ok(held)
}
