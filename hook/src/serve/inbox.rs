//! One container's socket. Each has its own, and its own thread, so that none can speak for another or hold one up.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_settings::node::{EVENTS_SOCKET, MAX_EVENT_BYTES};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType};
use serde_json::Value;

use super::counters::Agent;
use super::lock;
use super::log::Log;
use crate::published::{Container, INBOX};

const MAX_WAITING_CONNECTIONS: i32 = 256;
/// A sender writes as soon as it has connected.
const TIME_FOR_A_MESSAGE: Duration = Duration::from_secs(2);
/// After each connection and each message, so that a flood costs the node little.
const PAUSE: Duration = Duration::from_millis(1);

/// Its thread ends when this is dropped, once it has read what has been sent.
pub struct Inbox {
    path: PathBuf,
    inode: u64,
    listener: Arc<OwnedFd>,
    id: String,
    agent: Arc<Mutex<Agent>>,
}

impl Inbox {
    pub fn open(folder: &Path, container: Container, agent: Arc<Mutex<Agent>>) -> Result<Self> {
        let path = folder.join(INBOX).join(EVENTS_SOCKET);
        let listener =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // An earlier `serve` has left it.
        let _ = fs::remove_file(&path);
        rustix::net::bind(&listener, &SocketAddrUnix::new(&path)?)?;
        rustix::net::listen(&listener, MAX_WAITING_CONNECTIONS)?;

        let (inode, log) = (path.metadata()?.ino(), Log::new(&container));
        lock(&agent).containers.insert(container.id.clone(), container.cgroups);
        let inbox = Self { path, inode, listener: Arc::new(listener), id: container.id, agent };
        let (listener, agent) = (inbox.listener.clone(), inbox.agent.clone());
        std::thread::Builder::new().spawn(move || receive_all(&listener, log, &agent))?;
        Ok(inbox)
    }

    pub fn is_in_place(&self) -> bool {
        self.path.metadata().is_ok_and(|socket| socket.ino() == self.inode)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
        let mut agent = lock(&self.agent);
        agent.containers.remove(&self.id);
        agent.last_end = Instant::now();
    }
}

fn receive_all(listener: &OwnedFd, mut log: Log, agent: &Mutex<Agent>) {
    loop {
        match rustix::net::accept_with(listener, SocketFlags::CLOEXEC) {
            Ok(connection) => drop(receive(&connection, &mut log, agent)),
            // It has been shut down.
            Err(Errno::INVAL) => return,
            Err(_) => std::thread::sleep(TIME_FOR_A_MESSAGE),
        }
        std::thread::sleep(PAUSE);
    }
}

fn receive(connection: &OwnedFd, log: &mut Log, agent: &Mutex<Agent>) -> rustix::io::Result<()> {
    set_socket_timeout(connection, Timeout::Recv, Some(TIME_FOR_A_MESSAGE))?;
    let mut buffer = [0; MAX_EVENT_BYTES];
    loop {
        let (length, whole_length) = rustix::net::recv(connection, &mut buffer, RecvFlags::TRUNC)?;
        if whole_length == 0 {
            return Ok(());
        }
        let record: Value = serde_json::from_slice(&buffer[..length]).unwrap_or_default();
        let is_record = length == whole_length && record["event"].is_string();
        if is_record {
            lock(agent).count(&record);
        }
        if !(is_record && log.print(record)) {
            lock(agent).dropped_events += 1;
        }
        std::thread::sleep(PAUSE);
    }
}
