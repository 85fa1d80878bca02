//! A process of a container: its first, or one that `exec` adds.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{self as oci, Spec};

use crate::extension::{Extension, FileRule};
use crate::limits::Limits;
use crate::privileges::Privileges;
use crate::scheduling::Scheduling;
use crate::seccomp::Filter;
use crate::terminal::Size;
use crate::unsupported;

pub struct Process {
    pub command: Command,
    pub privileges: Privileges,
    pub limits: Limits,
    pub scheduling: Scheduling,
    /// For a process that `exec` adds: its processors before it enters the container's cgroup, and after that.
    pub processors: Option<oci::ExecCPUAffinity>,
    /// Without one, the launcher's stays.
    pub umask: Option<u32>,
    pub is_32_bit: bool,
    pub apparmor_profile: Option<String>,
    pub terminal: Option<Size>,
    pub landlock: Option<Vec<FileRule>>,
    pub seccomp: Option<Filter>,
    /// Whether it runs under an init of ours.
    pub init: bool,
}

/// Has no `Debug`: both lists may hold secrets.
pub struct Command {
    pub args: Vec<CString>,
    pub env: Vec<CString>,
    pub cwd: PathBuf,
}

impl Process {
    pub fn new(process: &oci::Process, spec: &Spec, extension: &Extension, in_user_namespace: bool) -> Result<Self> {
        unsupported::refuse_in_process(process)?;
        let seccomp = spec.linux().as_ref().and_then(|linux| linux.seccomp().as_ref());
        let size = process.console_size().unwrap_or_default();
        let cells = |count: u64| u16::try_from(count).unwrap_or(u16::MAX);
        Ok(Self {
            command: command(process, extension)?,
            privileges: Privileges::of(process, in_user_namespace)?,
            limits: Limits::of(process)?,
            scheduling: Scheduling::of(process, spec)?,
            processors: [process].into_iter().chain(spec.process()).find_map(|it| it.exec_cpu_affinity().clone()),
            umask: process.user().umask().or((!extension.init).then_some(0o022)),
            is_32_bit: super::has_32_bit_personality(spec),
            apparmor_profile: process.apparmor_profile().clone().filter(|name| !name.is_empty()),
            terminal: (process.terminal() == Some(true))
                .then(|| Size { rows: cells(size.height()), columns: cells(size.width()) }),
            landlock: extension.landlock.clone(),
            seccomp: seccomp.map(Filter::compile).transpose()?,
            init: extension.init,
        })
    }
}

fn command(process: &oci::Process, extension: &Extension) -> Result<Command> {
    let args = process.args().as_deref().unwrap_or_default();
    ensure!(!args.is_empty(), "`process.args` is empty\n  name the program to run");
    ensure!(process.cwd().is_absolute(), "`process.cwd` must be an absolute path");
    let (mut env, mut places) = (Vec::new(), HashMap::<&str, usize>::new());
    for entry in process.env().iter().flatten() {
        let (name, _) = entry
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .context("an entry of `process.env` is not NAME=value")?;
        // The last one counts, but a program would find the first.
        match places.get(name) {
            Some(&earlier) => env[earlier] = entry.clone().into_bytes(),
            None => {
                places.insert(name, env.len());
                env.push(entry.clone().into_bytes());
            }
        }
    }
    for name in &extension.pass_env {
        env.extend(extension.value_of(name)?.map(|value| [name.as_bytes(), b"=", &value].concat()));
    }
    let c_string = |bytes: Vec<u8>| CString::new(bytes).ok().context("an argument or variable holds a NUL byte");
    Ok(Command {
        args: args.iter().map(|arg| c_string(arg.clone().into_bytes())).collect::<Result<_>>()?,
        env: env.into_iter().map(c_string).collect::<Result<_>>()?,
        cwd: process.cwd().clone(),
    })
}
