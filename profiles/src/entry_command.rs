//! Reads the command of an entry in a client's config, where a value may yet be filled in.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
pub use bulkhead_launchers::docker::{DockerRun, HOST_ALIAS as ENGINE_HOST_ALIAS};
use bulkhead_launchers::wrappers::{Surroundings, Unwrapped};
use bulkhead_launchers::{docker, equivalents};

use crate::builtin::unversioned_name;
use crate::profile::Profiles;

static PROFILES: LazyLock<Profiles> = LazyLock::new(|| Profiles::built_in().expect("a test loads these"));

/// Fails if these arguments of `docker` or `podman` ask for what no sandbox can do.
pub fn check_engine_command(args: &[String]) -> Result<()> {
    read_engine_command(args).map(drop)
}

/// It leaves out each flag whose value the client has yet to fill in.
pub fn read_engine_command(args: &[String]) -> Result<DockerRun> {
    let profile = PROFILES.named("docker")?;
    docker::parse_unfilled(profile.engine.as_ref().context("the docker profile has no `engine`")?, args)
}

/// How many of the last words of `command` are for the server. `None` if it launches no package.
pub fn count_server_arguments(command: &[String]) -> Option<usize> {
    let (program, args) = command.split_first()?;
    let program = Path::new(program);
    let form = PROFILES.claiming(program).and_then(|profile| {
        let (launcher, grammar) = (profile.launcher.as_ref()?, profile.arguments.as_ref());
        bulkhead_launchers::parse(launcher, grammar, unversioned_name(program), args)
    });
    Some(form?.args.len().min(args.len()))
}

/// The command behind `env`, a simple line for a shell and the like.
pub fn unwrap_command(command: &[String], home: &Path) -> Unwrapped {
    let variable = |name: &str| if name == "HOME" { home.to_str().map(str::to_owned) } else { None };
    let surroundings = Surroundings { variable: &variable, chooses_code: &|_| false };
    let mut found = Unwrapped::of(command);
    while let Some(inner) = found.without_wrapper(&surroundings) {
        found = inner;
    }
    if let Some((_, command)) = equivalents::translate(&found.command) {
        found.command = command;
    }
    found
}
