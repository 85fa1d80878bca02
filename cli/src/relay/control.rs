//! The socket at which a relay answers `stats`, `status`, `stop`, `allow` and `revoke`. It is in Bulkhead's own folder,
//! which no server can be given.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bulkhead_policy::{Grantee, Permission, ServerName};
use bulkhead_profiles::Dirs;
use bulkhead_stats::Calls;
use bulkhead_supervisor::running::by_short_path;
use bulkhead_supervisor::{audit, create_private};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE: u64 = 1 << 20;
/// A relay that is stopped never answers, and a command may never say what it wants.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
const TIME_TO_ASK: Duration = Duration::from_millis(500);
/// For what may take a new plan, or a server's end.
const TIME_TO_ACT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Gets a [`Status`].
    Status,
    /// Gets a [`Reloaded`]. `revoked` is as for the helper. A relay of another name does nothing.
    Reload { name: ServerName, revoked: Option<Vec<Permission>> },
    /// Gets the address of the page of this name that its server waits for, or else why there is none.
    TakePage(String),
    /// The connection closes once the relay and its server have ended.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub grantee: Grantee,
    /// That of its server, unless that sleeps.
    pub run_id: Option<String>,
    /// What the policy said when the relay started.
    pub began_sandboxed: bool,
    /// By tool.
    #[serde(default)]
    pub calls: BTreeMap<String, Calls>,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub restarts: bool,
    pub taken_from_session: Vec<Permission>,
}

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.state.join("relays")
}

fn read<T: DeserializeOwned>(peer: &UnixStream, patience: Duration) -> Result<T> {
    peer.set_read_timeout(Some(patience))?;
    let mut line = Vec::new();
    BufReader::new(peer.take(MAX_MESSAGE)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

pub fn write(mut peer: &UnixStream, message: &impl Serialize) -> Result<()> {
    peer.set_write_timeout(Some(TIME_TO_ASK))?;
    Ok(peer.write_all(&[&serde_json::to_vec(message)?[..], b"\n"].concat())?)
}

pub struct ControlSocket {
    listener: UnixListener,
    pub grantee: Grantee,
    pub began_sandboxed: bool,
}

pub fn new_path(dirs: &Dirs) -> PathBuf {
    folder(dirs).join(audit::new_run_id())
}

impl ControlSocket {
    /// The relay's helper removes `path`.
    pub fn open(path: &Path, grantee: Grantee, began_sandboxed: bool, dirs: &Dirs) -> Result<Self> {
        create_private(&folder(dirs))?;
        // One that does not listen yet would be taken for a dead relay's.
        let draft = path.with_extension("new");
        let listen = || -> std::io::Result<UnixListener> {
            let listener = by_short_path(&draft, |path| UnixListener::bind(path))?;
            listener.set_nonblocking(true)?;
            std::fs::rename(&draft, path).map(|()| listener)
        };
        let listener = listen().with_context(|| format!("cannot listen at {}", path.display()))?;
        Ok(Self { listener, grantee, began_sandboxed })
    }

    pub fn accept(&self) -> Option<(UnixStream, Command)> {
        let (peer, _) = self.listener.accept().ok()?;
        let command = read(&peer, TIME_TO_ASK).ok()?;
        Some((peer, command))
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// A relay, as another command sees it.
pub struct Relay {
    path: PathBuf,
    pub status: Status,
}

/// It removes the socket of a relay that was killed.
fn dial(path: &Path) -> std::io::Result<UnixStream> {
    // So that a full backlog is an error, and not a wait.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket: OwnedFd = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    if let Err(error) = by_short_path(path, |path| Ok(connect(&socket, &SocketAddrUnix::new(path)?)?)) {
        if error.kind() == ErrorKind::ConnectionRefused {
            let _ = std::fs::remove_file(path);
        }
        return Err(error);
    }
    let peer = UnixStream::from(socket);
    peer.set_nonblocking(false).map(|()| peer)
}

fn sockets(dirs: &Dirs) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = folder(dirs).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_none())
}

/// Some clients kill their servers, and then nothing else removes these.
pub fn sweep(dirs: &Dirs) {
    for path in sockets(dirs) {
        let _ = dial(&path);
    }
}

/// Those that answer, by their servers' names, and the sockets of those that do not.
pub fn relays(dirs: &Dirs) -> (Vec<Relay>, Vec<PathBuf>) {
    let mut asked = Vec::new();
    for path in sockets(dirs) {
        if let Ok(peer) = dial(&path)
            && write(&peer, &Command::Status).is_ok()
        {
            asked.push((path, peer));
        }
    }
    let start = std::time::Instant::now();
    let (mut relays, mut silent) = (Vec::new(), Vec::new());
    for (path, peer) in asked {
        let patience = TIME_TO_ANSWER.saturating_sub(start.elapsed()).max(Duration::from_millis(20));
        match read(&peer, patience) {
            Ok(status) => relays.push(Relay { path, status }),
            Err(_) => silent.push(path),
        }
    }
    relays.sort_by_key(|relay| (relay.status.grantee.name.clone(), relay.path.clone()));
    (relays, silent)
}

/// For a relay that is busy or stopped. It finds the command when it goes on.
pub fn leave(socket: &Path, command: &Command) {
    if let Ok(peer) = dial(socket) {
        let _ = write(&peer, command);
    }
}

impl Relay {
    /// That of its server's run, or while that sleeps, its own.
    pub fn id(&self) -> String {
        self.status.run_id.clone().unwrap_or_else(|| self.path.file_name().unwrap_or_default().to_string_lossy().into())
    }

    pub fn reload(&self, revoked: Option<Vec<Permission>>) -> Result<Reloaded> {
        let peer = dial(&self.path)?;
        write(&peer, &Command::Reload { name: self.status.grantee.name.clone(), revoked })?;
        read(&peer, TIME_TO_ACT)
    }

    pub fn take_page(&self, origin: &str) -> Result<String> {
        let peer = dial(&self.path)?;
        write(&peer, &Command::TakePage(origin.into()))?;
        read::<Result<String, String>>(&peer, TIME_TO_ACT)?.map_err(anyhow::Error::msg)
    }

    /// From then on it starts no server. Returns what [`await_end`] takes.
    pub fn stop(&self) -> Result<UnixStream> {
        let peer = dial(&self.path)?;
        write(&peer, &Command::Stop)?;
        read::<()>(&peer, TIME_TO_ACT).map(|()| peer)
    }
}

pub fn await_end(mut peer: UnixStream) -> Result<()> {
    peer.read_to_end(&mut Vec::new()).map(drop).context("its relay does not end")
}
