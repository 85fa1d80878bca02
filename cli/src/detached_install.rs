//! Installs a relayed server's package in a process that goes on if the client gives up, so that its next start finds it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use bulkhead_supervisor::OWN_FAILURE;
use bulkhead_supervisor::link::RELAYED_FLAG;

/// The hidden flag of `bulkhead run` that makes it that process.
pub const FLAG: &str = "only-install";

/// For a relay's supervisor. Returns the install's exit status, once that has said what there is to say.
pub fn run() -> Result<u8> {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let own_flag = arguments.iter_mut().find(|word| word.to_str() == Some(&format!("--{RELAYED_FLAG}")));
    *own_flag.context("only a relay can start this")? = format!("--{FLAG}").into();
    let mut command = Command::new("/proc/self/exe");
    // It holds none of the client's pipes, whose end the client may wait for.
    command.arg0("bulkhead").args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut install = command.spawn().context("cannot start the install")?;
    if let Some(mut said) = install.stderr.take() {
        let _ = std::io::copy(&mut said, &mut std::io::stderr());
    }
    Ok(install.wait()?.code().and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE))
}
