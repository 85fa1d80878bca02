//! The servers that run now, as other commands see them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bulkhead_egress::HostTraffic;
use bulkhead_profiles::Dirs;
use bulkhead_shim::cgroup::{Cgroup, Usage};
use bulkhead_shim::process::{Handle, ProcessState};
use bulkhead_shim::record::Record;
use bulkhead_stats::Server;
use nix::sys::signal::Signal;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::audit::{Event, Log};
pub use crate::deprecated::figures;
use crate::exit::KILLED;

/// How long a server has between SIGTERM and SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
/// For all launchers together. One that is stopped never answers.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
const TIME_TO_END: Duration = Duration::from_secs(GRACE.as_secs() + 8);

/// A socket's path has to be short, and the state folder's may not be.
pub fn by_short_path<T>(path: &Path, work: impl FnOnce(&Path) -> std::io::Result<T>) -> std::io::Result<T> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    work(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(path.file_name().unwrap_or_default()))
}

/// Where a launcher tells whoever connects what its gate has counted.
pub(crate) struct StatsSocket(pub UnixListener);

impl StatsSocket {
    pub fn open(record: &Record) -> std::io::Result<Self> {
        let listener =
            by_short_path(&record.socket(), |path| UnixListener::bind_addr(&SocketAddr::from_pathname(path)?))?;
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// It never waits: the metrics fit a socket's buffer.
    pub fn answer(&self, traffic: &BTreeMap<String, HostTraffic>) {
        if let Ok((mut peer, _)) = self.0.accept() {
            let _ = peer.set_nonblocking(true).and_then(|()| peer.write_all(&serde_json::to_vec(traffic)?));
        }
    }
}

fn ask<T: serde::de::DeserializeOwned>(record: &Record, deadline: Instant) -> Result<T> {
    // So that a full backlog is an error, and not a wait.
    let socket: OwnedFd =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    by_short_path(&record.socket(), |path| Ok(connect(&socket, &SocketAddrUnix::new(path)?)?))?;
    let (mut launcher, mut answer) = (UnixStream::from(socket), Vec::new());
    launcher.set_nonblocking(false)?;
    launcher
        .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(20))))?;
    launcher.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

/// Returns whether its launcher has applied the approvals as they are now, which it does before it answers.
pub fn apply_approvals(record: &Record) -> bool {
    ask::<serde::de::IgnoredAny>(record, Instant::now() + TIME_TO_END).is_ok()
}

pub fn run_of(record: &Record) -> &str {
    record.summary.id.rsplit('-').next().unwrap_or_default()
}

fn log_of(record: &Record, dirs: &Dirs) -> Result<Log> {
    let name = record.summary.server.as_deref().unwrap_or_default().parse().map_err(anyhow::Error::msg)?;
    Log::new(dirs, &name, Some(run_of(record).to_owned()))
}

/// Removes what killed launchers left, and writes the totals that they could not.
pub fn sweep(dirs: &Dirs) {
    Record::sweep(&dirs.running(), |record| {
        let usage = record.cgroup().map(Cgroup::usage);
        if record.remove_if_unused() && record.made.is_some() {
            let exit = Event::Exit { status: KILLED, seconds: None, usage: usage.as_ref(), traffic: None };
            let _ = log_of(record, dirs).and_then(|log| log.record(exit));
        }
    });
}

/// One at a time, since each holds a descriptor.
pub fn servers(dirs: &Dirs) -> Result<impl Iterator<Item = Record> + use<>> {
    sweep(dirs);
    Ok(Record::all(&dirs.running())?
        .flatten()
        .filter(|it| it.summary.server.is_some() && it.made.is_some() && it.has_launcher()))
}

/// By its name, its run, or the start of its run.
pub fn named(name: &str, dirs: &Dirs) -> Result<Vec<Record>> {
    let is_it = |record: &Record| {
        record.summary.server.as_deref() == Some(name) || name.len() >= 6 && run_of(record).starts_with(name)
    };
    Ok(servers(dirs)?.filter(is_it).collect())
}

pub fn metrics(dirs: &Dirs) -> Result<Vec<Server>> {
    let deadline = Instant::now() + TIME_TO_ANSWER;
    let describe = |record: Record| Server {
        name: record.summary.server.clone().unwrap_or_default(),
        run: run_of(&record).to_owned(),
        container: None,
        asleep: false,
        uptime_seconds: record.summary.created.elapsed().ok().map(|time| time.as_secs_f64()),
        usage: record.cgroup().map_or_else(Usage::default, Cgroup::usage),
        hosts: ask(&record, deadline).ok(),
        tools: None,
    };
    Ok(servers(dirs)?.map(describe).collect())
}

/// Ends them as a client would, and returns once they have gone.
pub fn stop(records: &[Record], dirs: &Dirs) -> Result<()> {
    let mut launchers: Vec<Handle> = Vec::new();
    for (record, made) in records.iter().filter_map(|record| Some((record, record.made.as_ref()?))) {
        let state = made.launcher.look_up()?;
        ensure!(
            !matches!(state, ProcessState::OutOfSight),
            "it was started in another pid namespace\n  run this command there"
        );
        if let ProcessState::Alive(launcher) = state {
            launcher.signal(Signal::SIGTERM as i32).context("cannot signal its launcher")?;
            // A full disk is no reason to leave it running.
            let _ = log_of(record, dirs).and_then(|log| log.record(Event::Stop));
            launchers.push(launcher);
        }
    }
    let deadline = Instant::now() + TIME_TO_END;
    for launcher in launchers {
        if !launcher.ends_within(Some(deadline.saturating_duration_since(Instant::now())))? {
            // The server dies with it.
            launcher.signal(Signal::SIGKILL as i32)?;
            launcher.ends_within(Some(TIME_TO_END))?;
        }
    }
    sweep(dirs);
    // The server of a launcher that had to be killed takes a moment to die, and has its totals written only then.
    let deadline = Instant::now() + TIME_TO_END;
    while records.iter().any(|record| record.is_current()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
        sweep(dirs);
    }
    Ok(())
}
