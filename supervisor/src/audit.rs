//! The audit log: one JSON object a line. It holds no argument and no variable's value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use bulkhead_egress::HostTraffic;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_profiles::{Dirs, Identity, Network};
use serde::Serialize;

use crate::stderr::Notices;

/// At this size the log replaces `audit.1.jsonl`, and a new one begins.
const ROTATE_AT: u64 = 8 << 20;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Start {
        identity: &'a Identity,
        read: Vec<&'a PathBuf>,
        write: Vec<&'a PathBuf>,
        env: &'a [String],
        network: &'a Network,
        limits: Option<LimitFigures>,
    },
    Unsandboxed {
        identity: &'a Identity,
    },
    OutOfMemory,
    MaskReplaced {
        path: &'a str,
    },
    ProtectedNameAppeared {
        path: &'a str,
    },
    Denied {
        host: Option<String>,
        port: Option<u16>,
        reason: &'static str,
    },
    DenialsMuted,
    Exit {
        status: u8,
        traffic: BTreeMap<String, HostTraffic>,
    },
}

#[derive(Serialize)]
pub struct LimitFigures {
    memory_bytes: u64,
    cpus: Option<f64>,
    pids: u64,
}

impl From<Limits> for LimitFigures {
    fn from(limits: Limits) -> Self {
        Self { memory_bytes: limits.memory.0, cpus: limits.cpus.map(|cpus| cpus.count()), pids: limits.pids.0 }
    }
}

#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    time: String,
    server: &'a ServerName,
    /// The same on all records of one launch.
    run: &'a str,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Clone)]
pub struct Log {
    path: PathBuf,
    server: ServerName,
    pub run: String,
}

impl Log {
    pub fn new(dirs: &Dirs, server: &ServerName) -> Self {
        Self {
            path: dirs.state.join("audit.jsonl"),
            server: server.clone(),
            run: format!("{:016x}", fastrand::u64(..)),
        }
    }

    /// A full disk is no reason to end a server that has started.
    pub fn record_or_say(&self, event: Event, notices: &Notices) {
        if let Err(error) = self.record(event) {
            notices.say(&format!("{error:#}"));
        }
    }

    pub fn record(&self, event: Event) -> Result<()> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut line = serde_json::to_vec(&Record { version: 1, time, server: &self.server, run: &self.run, event })?;
        line.push(b'\n');
        append(&self.path, &line).with_context(|| format!("cannot write the audit log {}", self.path.display()))
    }
}

/// One appending write, so that lines of concurrent launches stay whole.
fn append(path: &Path, line: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(line)?;
    let written = file.metadata()?;
    // Of those who find it full, one rotates it: the first to hold the lock while it still has the log's name.
    if written.len() >= ROTATE_AT
        && file.try_lock().is_ok()
        && path.metadata().is_ok_and(|now| now.ino() == written.ino())
    {
        std::fs::rename(path, path.with_extension("1.jsonl"))?;
    }
    Ok(())
}
