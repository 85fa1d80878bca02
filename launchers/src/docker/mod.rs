//! Reads a `docker run` command line. What a sandbox cannot or must not do is refused by name.

mod mount;
mod ulimit;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, bail, ensure};
use bulkhead_settings::quantities::{Cpus, Memory, Port, Tasks};
use bulkhead_settings::variable_name::VariableName;
use bulkhead_store::image::{ARCHITECTURE, Reference};
use serde::Deserialize;

pub use self::mount::{Mount, MountSource, refuse_daemon_socket};
pub use self::ulimit::Ulimit;

/// A profile's description of a container engine's command line.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Engine {
    ignored: Vec<String>,
    pub registries: BTreeMap<String, Vec<String>>,
}

/// Those with a meaning of their own here. Each takes a value.
const MAPPED: &str = "-e --env --env-file -v --volume --mount --tmpfs -w --workdir --entrypoint -u --user -m --memory \
                      --cpus --pids-limit -p --publish --network --net --platform --security-opt --pid --ipc --uts \
                      --userns --cgroupns --add-host --pull --ulimit --restart";
/// Docker's name for the caller's loopback.
pub const HOST_ALIAS: &str = "host.docker.internal";
const ESCAPE_HATCH: &str = "remove it; or, to run the server unconfined, set `sandbox = false` in its policy table";

#[derive(Default)]
#[non_exhaustive]
pub struct DockerRun {
    pub args: Vec<String>,
    /// With no value, it is the caller's.
    pub variables: Vec<(VariableName, Option<String>)>,
    pub variable_files: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    pub workdir: Option<String>,
    pub entrypoint: Option<String>,
    pub user: Option<String>,
    pub memory: Option<Memory>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Tasks>,
    pub ports: Vec<Port>,
    pub has_no_network: bool,
    /// With `--network host`. Its loopback is the caller's all the same, on the ports that a rule allows.
    pub wants_callers_network: bool,
    pub ulimits: Vec<Ulimit>,
    pub wants_restarts: bool,
    pub always_pulls: bool,
    pub never_pulls: bool,
}

/// What follows `run`, if the command has that.
fn run_arguments(args: &[String]) -> Option<&[String]> {
    match args {
        [run, rest @ ..] if run == "run" => Some(rest),
        [container, run, rest @ ..] if container == "container" && run == "run" => Some(rest),
        _ => None,
    }
}

pub fn parse(engine: &Engine, args: &[String]) -> Result<(Reference, DockerRun)> {
    let (image, run) = read_flags(engine, args, |_| false)?;
    // It is not repeated, since a flag's value, which may be a secret, can end up in its place.
    let unfit = "what `docker run` has for the image is not an image's name\n  check the flags before it";
    Ok((Reference::parse(image).context(unfit)?, run))
}

/// For a command in a client's config, where a value may yet be filled in.
pub fn parse_unfilled(engine: &Engine, args: &[String]) -> Result<DockerRun> {
    Ok(read_flags(engine, args, |value| value.contains(['$', '{']))?.1)
}

fn read_flags<'a>(engine: &Engine, args: &'a [String], is_unknown: fn(&str) -> bool) -> Result<(&'a str, DockerRun)> {
    let needs_engine = "only `docker run` works without the engine, which no sandbox may reach\n  \
                        to run the server unconfined, set `sandbox = false` in its policy table";
    let mut words = run_arguments(args).context(needs_engine)?.iter();
    let takes_value = |flag: &str| {
        MAPPED.split_whitespace().any(|it| it == flag)
            || engine.ignored.iter().any(|it| it.strip_suffix('=') == Some(flag))
    };
    let mut run = DockerRun::default();
    let image = loop {
        let word = words.next().context("`docker run` names no image\n  add one")?;
        if word == "--" || !word.starts_with('-') {
            break if word == "--" { words.next().unwrap_or(word) } else { word };
        }
        for (flag, attached) in flags_in(word, takes_value) {
            if takes_value(&flag) {
                let value = attached.or_else(|| words.next().map(String::as_str));
                let value = value.with_context(|| format!("`docker run {flag}` lacks its value\n  add one"))?;
                if !is_unknown(value) {
                    run.take(&flag, value)?;
                }
            } else if !engine.ignored.contains(&flag) && attached != Some("false") {
                bail!("`docker run {flag}` has no equal in a sandbox\n  {ESCAPE_HATCH}");
            }
        }
    };
    run.args = words.cloned().collect();
    Ok((image, run))
}

/// `-ie=A` is `-i` and `-e` with `A`.
fn flags_in(word: &str, takes_value: impl Fn(&str) -> bool) -> Vec<(String, Option<&str>)> {
    if word.starts_with("--") || word == "-" {
        return vec![word.split_once('=').map_or((word.into(), None), |(flag, value)| (flag.into(), Some(value)))];
    }
    let mut flags = Vec::new();
    for (at, letter) in word.char_indices().skip(1) {
        let (flag, rest) = (format!("-{letter}"), &word[at + letter.len_utf8()..]);
        if takes_value(&flag) || rest.starts_with('=') {
            flags.push((flag, rest.strip_prefix('=').or(Some(rest).filter(|rest| !rest.is_empty()))));
            break;
        }
        flags.push((flag, None));
    }
    flags
}

fn parsed<T: std::str::FromStr<Err = String>>(flag: &str, text: &str) -> Result<T> {
    text.parse().map_err(Error::msg).with_context(|| format!("`docker run {flag}`"))
}

impl DockerRun {
    fn take(&mut self, flag: &str, value: &str) -> Result<()> {
        match (flag, value) {
            ("-e" | "--env", _) => {
                let (name, value) = value.split_once('=').map_or((value, None), |(name, it)| (name, Some(it.into())));
                self.variables.push((parsed(flag, name)?, value));
            }
            ("--env-file", _) => self.variable_files.push(value.into()),
            ("-v" | "--volume", _) => self.mounts.push(Mount::of_volume(value)?),
            ("--mount", _) => self.mounts.push(Mount::of_fields(value)?),
            ("--tmpfs", _) => {
                let writable = !value.split([':', ',']).any(|option| option == "ro");
                self.mounts.push(Mount::new(MountSource::Tmpfs, value.split(':').next(), writable)?);
            }
            ("--add-host", _) => ensure!(
                value.split([':', '=']).eq([HOST_ALIAS, "host-gateway"]),
                "`docker run --add-host` has no equal in a sandbox\n  remove it, and put the name into the host's own /etc/hosts"
            ),
            ("--pull", _) => (self.always_pulls, self.never_pulls) = (value == "always", value == "never"),
            ("-w" | "--workdir", _) => self.workdir = Some(value.into()),
            ("--entrypoint", _) => self.entrypoint = Some(value.into()),
            ("-u" | "--user", _) => self.user = Some(value.into()),
            ("-m" | "--memory" | "--cpus" | "--pids-limit", "0" | "-1") => {}
            ("-m" | "--memory", _) => self.memory = Some(parsed(flag, value)?),
            ("--cpus", _) => self.cpus = Some(parsed(flag, value)?),
            ("--pids-limit", _) => self.pids = Some(parsed(flag, value)?),
            ("-p" | "--publish", _) => {
                let ports = value.trim_start_matches("127.0.0.1:").trim_end_matches("/tcp").split_once(':');
                let (_, port) = ports.filter(|(outer, inner)| outer == inner).with_context(|| {
                    format!("`docker run {flag} {value}` cannot be done\n  use one port on both sides, as in 127.0.0.1:8000:8000")
                })?;
                self.ports.push(parsed(flag, port)?);
            }
            ("--network" | "--net", "none") => self.has_no_network = true,
            ("--network" | "--net", "host") => self.wants_callers_network = true,
            ("--network" | "--net", "bridge" | "default") | ("--ipc" | "--cgroupns", "private") => {}
            // People pass these so that a mount's files are their own, as they always are here.
            ("--userns", _)
                if ["host", "keep-id", "auto", "private"].contains(&value.split(':').next().unwrap_or(value)) => {}
            ("--restart", _) => self.wants_restarts = value != "no",
            ("--ulimit", _) => self.ulimits.push(parsed(flag, value)?),
            ("--network" | "--net", _) => bail!(
                "`docker run {flag} {value}` would share a network that is not the server's own\n  \
                 remove it, and allow what the server needs, as in allow = [\"localhost:5432\"]"
            ),
            ("--pid" | "--ipc" | "--uts" | "--userns" | "--cgroupns", _) => {
                bail!(
                    "`docker run {flag} {value}` would share a namespace that is not the server's own\n  {ESCAPE_HATCH}"
                )
            }
            ("--platform", _) => ensure!(
                [ARCHITECTURE, std::env::consts::ARCH].iter().any(|own| value
                    .to_lowercase()
                    .split('/')
                    .take(2)
                    .eq(["linux", own])),
                "`docker run --platform {value}` needs an emulator\n  remove it, to get linux/{ARCHITECTURE}"
            ),
            ("--security-opt", _) => {
                ensure!(
                    value.starts_with("no-new-privileges"),
                    "`docker run {flag} {value}` has no equal in a sandbox\n  {ESCAPE_HATCH}"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
