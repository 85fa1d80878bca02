//! Who the process is, and what it gives up.

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Capabilities, LinuxCapabilities, Process};
use rustix::fs::{fchown, fstatfs};
use rustix::io::Errno;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, clear_ambient_capability_set, configure_capability_in_ambient_set,
    remove_capability_from_bounding_set, set_capabilities, set_keep_capabilities, set_no_new_privs, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

pub struct Privileges {
    pub uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    bounding: CapabilitySet,
    held: CapabilitySets,
    ambient: CapabilitySet,
    pub no_new_privs: bool,
    in_user_namespace: bool,
}

impl Privileges {
    pub fn of(process: &Process, in_user_namespace: bool) -> Result<Self> {
        let set = |which: fn(&LinuxCapabilities) -> &Option<Capabilities>| -> Result<CapabilitySet> {
            let listed = process.capabilities().iter().flat_map(|sets| which(sets).iter().flatten());
            let by_name = |name: String| {
                CapabilitySet::from_name(name.trim_start_matches("CAP_")).with_context(|| format!("{name} is unknown"))
            };
            listed.map(|capability| by_name(capability.to_string())).collect()
        };
        let user = process.user();
        let groups = user.additional_gids().as_deref().unwrap_or_default();
        // The kernel reads -1 as "leave it", which would leave the process as root.
        ensure!(![user.uid(), user.gid()].iter().chain(groups).any(|id| *id == u32::MAX), "-1 is not an id");
        let held = CapabilitySets {
            effective: set(LinuxCapabilities::effective)?,
            permitted: set(LinuxCapabilities::permitted)?,
            inheritable: set(LinuxCapabilities::inheritable)?,
        };
        Ok(Self {
            uid: Uid::from_raw(user.uid()),
            gid: Gid::from_raw(user.gid()),
            groups: groups.iter().copied().map(Gid::from_raw).collect(),
            bounding: set(LinuxCapabilities::bounding)?,
            // The kernel allows no more, and runc's own example config asks for more.
            ambient: set(LinuxCapabilities::ambient)? & held.permitted & held.inheritable,
            held,
            no_new_privs: process.no_new_privileges() == Some(true),
            in_user_namespace,
        })
    }

    /// An id that a user namespace does not have cannot own a file there. The namespace need not have a root.
    pub fn become_namespace_root(&self) -> Result<()> {
        if !self.in_user_namespace {
            return Ok(());
        }
        let (gid, uid) = (Gid::ROOT, Uid::ROOT);
        match set_thread_res_gid(gid, gid, gid).and_then(|()| set_thread_res_uid(uid, uid, uid)) {
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(error) => Err(error).context("cannot become root of the user namespace"),
        }
    }

    /// So that the process can open `/dev/stdout`. Anything but a pipe belongs to the host, and keeps its owner.
    pub fn take_pipes(&self) {
        const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
        if self.uid == geteuid() {
            return;
        }
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            if fstatfs(stream).is_ok_and(|it| it.f_type == PIPEFS_MAGIC) {
                // Its owner may be unknown in this user namespace. The open descriptor works all the same.
                let _ = fchown(stream, Some(self.uid), None);
            }
        }
    }

    /// What is not in the bounding set, not even uid 0 regains at exec.
    pub fn assume(&self) -> Result<()> {
        // Counting up until the kernel objects also covers capabilities that are newer than this code.
        for capability in each(!self.bounding.bits()) {
            match remove_capability_from_bounding_set(capability) {
                Err(Errno::INVAL) => break,
                other => other.context("cannot reduce the capability bounding set")?,
            }
        }
        set_keep_capabilities(true)?;
        match set_thread_groups(&self.groups) {
            // A namespace that maps only the caller may not change its groups.
            Err(Errno::PERM) if self.in_user_namespace && self.groups.iter().all(|group| *group == self.gid) => {}
            other => other.context("cannot set the process's additional groups")?,
        }
        set_thread_res_gid(self.gid, self.gid, self.gid).context("cannot set the process's gid")?;
        set_thread_res_uid(self.uid, self.uid, self.uid).context("cannot set the process's uid")?;
        set_capabilities(None, self.held).context("cannot set capabilities, of which the runtime may lack one")?;
        clear_ambient_capability_set()?;
        for capability in each(self.ambient.bits()) {
            configure_capability_in_ambient_set(capability, true).context("cannot set the ambient capabilities")?;
        }
        if self.no_new_privs {
            set_no_new_privs(true).context("cannot set no_new_privs")?;
        }
        Ok(())
    }
}

fn each(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|number| 1 << number).filter(move |bit| bits & bit != 0).map(CapabilitySet::from_bits_retain)
}
