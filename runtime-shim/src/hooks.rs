//! The programs that a config has run at each stage of a container's life.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::spawn::PosixSpawnFileActions;
use oci_spec::runtime::{self as oci, Hook, Spec};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};

use crate::process::Handle;
use crate::{OCI_VERSION, program};

/// How much of a failed hook's output is shown.
const SHOWN_BYTES: u64 = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Prestart,
    CreateRuntime,
    CreateContainer,
    StartContainer,
    Poststart,
    Poststop,
}

impl Stage {
    pub const ALL: [Self; 6] = [
        Self::Prestart,
        Self::CreateRuntime,
        Self::CreateContainer,
        Self::StartContainer,
        Self::Poststart,
        Self::Poststop,
    ];

    pub fn name(self) -> &'static str {
        ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"][self as usize]
    }

    fn status(self) -> &'static str {
        match self {
            Self::Prestart | Self::CreateRuntime | Self::CreateContainer => "creating",
            Self::StartContainer => "created",
            Self::Poststart => "running",
            Self::Poststop => "stopped",
        }
    }
}

#[derive(Clone)]
pub struct Hooks {
    hooks: oci::Hooks,
    /// What is the same at every stage.
    state: Value,
}

impl Hooks {
    pub fn new(spec: &Spec, id: &str, bundle: &Path) -> Result<Self> {
        let mut state = json!({ "ociVersion": OCI_VERSION, "id": id, "bundle": bundle.to_string_lossy() });
        if let Some(annotations) = spec.annotations().as_ref().filter(|all| !all.is_empty()) {
            state["annotations"] = json!(annotations);
        }
        let hooks = Self { hooks: spec.hooks().clone().unwrap_or_default(), state };
        for hook in Stage::ALL.into_iter().flat_map(|stage| hooks.at(stage)) {
            ensure!(hook.path().is_absolute(), "the hook {} needs an absolute path", hook.path().display());
            ensure!(hook.timeout().is_none_or(|seconds| seconds > 0), "a hook's `timeout` must be above zero");
        }
        Ok(hooks)
    }

    fn at(&self, stage: Stage) -> &[Hook] {
        let list = match stage {
            Stage::Prestart => self.hooks.prestart(),
            Stage::CreateRuntime => self.hooks.create_runtime(),
            Stage::CreateContainer => self.hooks.create_container(),
            Stage::StartContainer => self.hooks.start_container(),
            Stage::Poststart => self.hooks.poststart(),
            Stage::Poststop => self.hooks.poststop(),
        };
        list.as_deref().unwrap_or_default()
    }

    /// Whether the child has to stop once its mounts are made, so that hooks can run.
    pub fn interrupt_set_up(&self) -> bool {
        Stage::ALL[..=Stage::StartContainer as usize].iter().any(|stage| !self.at(*stage).is_empty())
    }

    pub fn state(&self, stage: Stage, pid: i32) -> Value {
        let mut state = self.state.clone();
        state["status"] = stage.status().into();
        if stage != Stage::Poststop {
            state["pid"] = pid.into();
        }
        state
    }

    /// Stops at the first that fails.
    pub fn run(&self, stage: Stage, pid: i32) -> Result<()> {
        self.run_each(stage, pid).collect()
    }

    pub fn run_each(&self, stage: Stage, pid: i32) -> impl Iterator<Item = Result<()>> {
        // The launcher's variables stay out of the container.
        let inherits = ![Stage::CreateContainer, Stage::StartContainer].contains(&stage);
        self.at(stage).iter().map(move |hook| {
            run_one(hook, &self.state(stage, pid), inherits)
                .with_context(|| format!("the {} hook {}", stage.name(), hook.path().display()))
        })
    }
}

fn run_one(hook: &Hook, state: &Value, inherits: bool) -> Result<()> {
    let c_strings = |list: &[String]| list.iter().map(|it| CString::new(it.as_str())).collect::<Result<Vec<_>, _>>();
    let path = CString::new(hook.path().as_os_str().as_bytes())?;
    let args = hook.args().as_deref().filter(|args| !args.is_empty()).map_or(Ok(vec![path.clone()]), c_strings)?;
    let env = match hook.env() {
        None if inherits => {
            let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
                CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
            };
            std::env::vars_os().map(entry).collect::<Result<_, _>>()?
        }
        stated => c_strings(stated.as_deref().unwrap_or_default())?,
    };
    // Files, and not pipes, so that neither side waits for the other, or for a daemon that the hook leaves behind.
    let scratch = || memfd_create("hook", MemfdFlags::CLOEXEC).map(File::from);
    let (mut input, mut output) = (scratch()?, scratch()?);
    input.write_all(&serde_json::to_vec(state)?)?;
    input.rewind()?;
    let mut streams = PosixSpawnFileActions::init()?;
    for (number, file) in (0..).zip([&input, &output, &output]) {
        streams.add_dup2(file.as_raw_fd(), number)?;
    }
    let process = Handle::open(program::spawn(&path, &streams, &args, &env)?.as_raw())?;
    let timeout = hook.timeout().map(|seconds| Duration::from_secs(seconds.cast_unsigned()));
    if !process.ends_within(timeout)? {
        process.signal(libc::SIGKILL)?;
        process.reap()?;
        bail!("it ran past its timeout");
    }
    let status = process.reap()?;
    let mut said = Vec::new();
    output.rewind()?;
    output.take(SHOWN_BYTES).read_to_end(&mut said)?;
    ensure!(status == 0, "it ended with status {status}: {}", String::from_utf8_lossy(&said).trim_end());
    Ok(())
}
