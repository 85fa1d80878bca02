//! The value of `-v`, `--mount` or `--tmpfs`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::ESCAPE_HATCH;

const DAEMON_SOCKETS: [&str; 4] = ["docker.sock", "podman.sock", "containerd.sock", "crio.sock"];

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub source: MountSource,
    pub at: PathBuf,
    pub writable: bool,
}

#[derive(Debug, PartialEq)]
pub enum MountSource {
    Path(PathBuf),
    Named(String),
    /// A volume with no name lasts no longer than the container.
    Unnamed,
    Tmpfs,
}

pub fn refuse_daemon_socket(path: &Path) -> Result<()> {
    ensure!(
        !DAEMON_SOCKETS.iter().any(|socket| path.ends_with(socket)),
        "{} is a daemon's socket, which is root on the host for whoever has it\n  {ESCAPE_HATCH}",
        path.display()
    );
    Ok(())
}

impl Mount {
    pub(super) fn new(source: MountSource, at: Option<&str>, writable: bool) -> Result<Self> {
        let at = at.map(Path::new).filter(|at| at.is_absolute());
        match &source {
            MountSource::Path(path) => refuse_daemon_socket(path)?,
            _ if !writable => bail!(
                "a read-only volume or tmpfs would always be empty, since it is not the engine's\n  mount a folder"
            ),
            MountSource::Named(name) => ensure!(
                name.starts_with(char::is_alphanumeric)
                    && name.chars().all(|it| it.is_alphanumeric() || "_.-".contains(it)),
                "`{name}` is neither a volume's name nor a path\n  start a path with / or ./"
            ),
            MountSource::Unnamed | MountSource::Tmpfs => {}
        }
        Ok(Self {
            source,
            at: at.context("a mount of `docker run` has no absolute path inside\n  give one")?.into(),
            writable,
        })
    }

    pub(super) fn of_volume(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, ':');
        let (Some(source), Some(at)) = (parts.next(), parts.next()) else {
            return Self::new(MountSource::Unnamed, Some(text), true);
        };
        let options: Vec<&str> = parts.flat_map(|options| options.split(',')).collect();
        // These are about SELinux and macOS.
        let is_known =
            |option: &&&str| ["ro", "rw", "z", "Z", "cached", "delegated", "consistent", "rprivate"].contains(option);
        if let Some(option) = options.iter().find(|option| !is_known(option)) {
            bail!("the option `{option}` of `docker run -v` has no equal in a sandbox\n  remove it");
        }
        let source = if source.starts_with(['/', '.', '~']) {
            MountSource::Path(source.into())
        } else {
            MountSource::Named(source.into())
        };
        Self::new(source, Some(at), !options.contains(&"ro"))
    }

    pub(super) fn of_fields(text: &str) -> Result<Self> {
        let (mut kind, mut source, mut at, mut writable) = ("volume", None, None, true);
        for field in text.split(',') {
            match field.split_once('=').unwrap_or((field, "true")) {
                ("type", value) => kind = value,
                ("src" | "source", value) => source = Some(value),
                ("dst" | "destination" | "target", value) => at = Some(value),
                ("ro" | "readonly", value) => writable = ["false", "0"].contains(&value),
                ("consistency" | "tmpfs-size" | "tmpfs-mode", _) => {}
                (key, _) => bail!("the field `{key}` of `docker run --mount` has no equal in a sandbox\n  remove it"),
            }
        }
        let source = match (kind, source) {
            ("bind", Some(path)) => MountSource::Path(path.into()),
            ("volume", Some(name)) => MountSource::Named(name.into()),
            ("volume", None) => MountSource::Unnamed,
            ("tmpfs", None) => MountSource::Tmpfs,
            _ => bail!("`docker run --mount` takes the types bind, with a `src`, volume and tmpfs\n  check it"),
        };
        Self::new(source, at, writable)
    }
}
