//! What an OCI config can ask for and this runtime leaves out. It is refused by name, never ignored: here, or by
//! `json.rs` if it is not even read.

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::{Linux, Process, Spec};

pub fn refuse_in(spec: &Spec, linux: &Linux) -> Result<()> {
    let version = spec.version();
    ensure!(
        version.is_empty() || version.starts_with("1."),
        "the config is for OCI {version}\n  this runtime reads 1.x"
    );
    refuse([
        ("linux.netDevices", linux.net_devices().as_ref().is_some_and(|devices| !devices.is_empty())),
        ("linux.mountLabel", is_set(linux.mount_label())),
        ("linux.intelRdt", linux.intel_rdt().is_some()),
    ])
}

pub fn refuse_in_process(process: &Process) -> Result<()> {
    refuse([("process.selinuxLabel", is_set(process.selinux_label()))])
}

fn is_set(text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| !text.is_empty())
}

pub fn refuse<const N: usize>(fields: [(&str, bool); N]) -> Result<()> {
    match fields.iter().find(|(_, is_used)| *is_used) {
        Some((field, _)) => bail!("this runtime does not support `{field}`\n  remove it from the config, or use runc"),
        None => Ok(()),
    }
}
