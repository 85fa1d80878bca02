//! In a container under the hook, each record is also sent to the node. It never waits: what cannot be sent is kept in a
//! file, and goes with the next record.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bulkhead_settings::input;
use bulkhead_settings::node::{EVENTS_FOLDER, EVENTS_SOCKET, MAX_EVENT_BYTES};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, connect, send, socket_with};
use serde_json::{Value, json};

/// On a node where nothing listens, the file stays at this size.
const MAX_UNSENT_BYTES: u64 = 128 << 10;

pub fn forward(line: &str, unsent: &Path) {
    if !Path::new(EVENTS_FOLDER).exists() {
        return;
    }
    let line = within_limit(line);
    let Ok(socket) = open_socket() else {
        let _ = keep(&line, unsent);
        return;
    };
    let mut lines = take(unsent).unwrap_or_default();
    if lines.len() as u64 >= MAX_UNSENT_BYTES {
        lines += "{\"version\":1,\"event\":\"events_lost\"}\n";
    }
    lines += &line;
    for line in lines.split_inclusive('\n') {
        if send(&socket, line.as_bytes(), SendFlags::NOSIGNAL).is_err() {
            let _ = keep(line, unsent);
        }
    }
}

fn within_limit(line: &str) -> String {
    if line.len() <= MAX_EVENT_BYTES {
        return line.into();
    }
    let mut record: Value = serde_json::from_str(line).unwrap_or_default();
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|key, _| ["version", "time", "server", "run", "event", "status"].contains(&key.as_str()));
        fields.insert("shortened".into(), json!(true));
    }
    format!("{record}\n")
}

fn open_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    connect(&socket, &SocketAddrUnix::new(Path::new(EVENTS_FOLDER).join(EVENTS_SOCKET))?)?;
    Ok(socket)
}

fn keep(line: &str, unsent: &Path) -> io::Result<()> {
    let mut file = std::fs::File::options().append(true).create(true).mode(0o600).open(unsent)?;
    if file.metadata()?.len() < MAX_UNSENT_BYTES {
        file.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// Of several launches at once, only one gets the file.
fn take(unsent: &Path) -> io::Result<String> {
    let own = unsent.with_extension(super::new_run_id());
    std::fs::rename(unsent, &own)?;
    let text = input::file(&own, 2 * MAX_UNSENT_BYTES);
    std::fs::remove_file(own)?;
    text
}
