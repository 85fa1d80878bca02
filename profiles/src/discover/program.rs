//! Finds a program: through PATH, shims and `#!` lines.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bulkhead_policy::Settings;
use bulkhead_shim::program::{CannotRun, Format, is_executable, on_path};

use super::caller::Caller;
use super::version_managers;
use crate::paths::{Found, Kind, existing, resolve};

/// As many `#!` lines as the kernel follows.
const MAX_SCRIPT_DEPTH: usize = 5;

pub fn locate_program(typed: &str, settings: &Settings, caller: &Caller) -> Result<(PathBuf, PathBuf)> {
    match settings.variables().value("PATH") {
        Some(own) => locate(Path::new(typed), own, caller),
        None => locate(Path::new(typed), &std::env::join_paths(&caller.search_path)?, caller),
    }
}

/// The program's path, and that of the shim that stands for it, or the same again.
pub fn locate(name: &Path, search_path: &std::ffi::OsStr, caller: &Caller) -> Result<(PathBuf, PathBuf)> {
    if name.to_string_lossy().contains('/') {
        let path = caller.cwd.join(name);
        return match version_managers::see_through(&path, caller)? {
            Some(program) => Ok((program.components().collect(), path)),
            None => locate(Path::new(path.file_name().unwrap_or_default()), search_path, caller),
        };
    }
    for candidate in on_path(name, search_path).map(|candidate| caller.cwd.join(candidate)) {
        if let Some(program) = version_managers::see_through(&candidate, caller)? {
            return Ok((program, candidate));
        }
    }
    Err(CannotRun::not_on_path(name).into())
}

/// A program, followed through its `#!` lines to a binary.
pub struct Chain {
    pub scripts: Vec<Found>,
    pub helpers: Vec<Found>,
    pub binary: Found,
    pub located: PathBuf,
}

impl Chain {
    pub fn follow(program: &Path, caller: &Caller, locate: impl Fn(&Path) -> Result<PathBuf>) -> Result<Self> {
        let (mut scripts, mut helpers, mut located) = (Vec::new(), Vec::new(), program.to_owned());
        while scripts.len() <= MAX_SCRIPT_DEPTH {
            let found = runnable(&located)?;
            let needed = |path: &Path| {
                existing(&caller.cwd.join(path)).map_err(|_| CannotRun::missing_interpreter(&located, path))
            };
            // A binary may be executable without being readable.
            match Format::of(&found.path).unwrap_or(Format::Elf { loader: None }) {
                Format::Elf { loader } => {
                    if let Some(loader) = loader {
                        helpers.push(needed(&loader)?);
                    }
                    return Ok(Self { scripts, helpers, binary: found, located });
                }
                Format::Script { interpreter, argument } => {
                    let direct = needed(&interpreter)?;
                    let by_env = argument
                        .split(' ')
                        .find(|word| !word.is_empty() && !word.starts_with('-') && !word.contains('='));
                    located = match by_env.map(Path::new) {
                        Some(name) if interpreter.ends_with("env") => {
                            helpers.push(direct);
                            match locate(name) {
                                Err(error) if error.is::<CannotRun>() => {
                                    bail!(CannotRun::missing_interpreter(&located, name))
                                }
                                other => other?,
                            }
                        }
                        _ => caller.cwd.join(interpreter),
                    };
                    scripts.push(found);
                }
                Format::Unknown => return Err(CannotRun::after_exec(&located, &ErrorKind::InvalidData.into()).into()),
            }
        }
        bail!(CannotRun::NotExecutable(format!("the #! lines from {} form a loop\n  repair them", program.display())))
    }
}

fn runnable(path: &Path) -> Result<Found> {
    let found = resolve(path)?;
    let problem = match found.kind {
        Kind::File if is_executable(&found.path) => return Ok(found),
        Kind::Absent => ErrorKind::NotFound,
        Kind::Directory => ErrorKind::IsADirectory,
        Kind::File | Kind::Closed => ErrorKind::PermissionDenied,
    };
    Err(CannotRun::after_exec(path, &problem.into()).into())
}
