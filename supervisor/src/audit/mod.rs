//! The audit log: one JSON object a line. Apart from paths, it holds no argument and no variable's value.

mod file;
mod node;
mod runs;
mod writer;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bulkhead_egress::HostTraffic;
use bulkhead_egress::injection::Terms;
use bulkhead_profiles::policy::{Limits, ServerName};
use bulkhead_profiles::{Dirs, Identity, MissingPermission, Network, Redirect};
use bulkhead_shim::cgroup::Usage;
use bulkhead_store::Resolved;
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::file::{Reader, append};
pub use self::runs::{denial, denials, lacks};
pub(crate) use self::writer::Writer;
use crate::orders::{Helper, Order};
use crate::stderr::{Notices, is_plain};

pub const EVENTS: [&str; 13] = [
    "start",
    "exit",
    "stop",
    "denied",
    "denials_muted",
    "out_of_memory",
    "limit_met",
    "install",
    "install_step",
    "unsandboxed",
    "mask_replaced",
    "protected_name_appeared",
    "lacked",
];
/// Events of later releases. [`EVENTS`] keeps its length, which is a part of its type.
pub const FURTHER_EVENTS: &[&str] = &[
    "mask_restored",
    "grant_replaced",
    "private_write",
    "unseen_path",
    "out_of_disk",
    "request",
    "tool_refused",
    "not_started",
];

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event<'a> {
    Start {
        identity: &'a Identity,
        read: Vec<&'a PathBuf>,
        write: Vec<&'a PathBuf>,
        env: &'a [String],
        borrowed: Option<&'a Terms>,
        network: &'a Network,
        limits: Option<RecordedLimits>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        shell: bool,
    },
    InstallStep {
        doing: &'a str,
        network: &'a Network,
    },
    Install {
        packages: &'a [Resolved],
    },
    Unsandboxed {
        identity: &'a Identity,
    },
    OutOfMemory,
    MaskReplaced {
        path: &'a str,
    },
    MaskRestored {
        path: &'a str,
    },
    GrantReplaced {
        path: &'a str,
    },
    PrivateWrite(RedirectFields<'a>),
    UnseenPath(RedirectFields<'a>),
    OutOfDisk {
        bytes: u64,
    },
    ProtectedNameAppeared {
        path: &'a str,
    },
    Denied {
        host: Option<String>,
        port: Option<u16>,
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        request: Option<String>,
    },
    DenialsMuted,
    Request {
        grant: &'a str,
    },
    ToolRefused {
        tool: &'a str,
    },
    LimitMet {
        limit: &'static str,
    },
    Lacked {
        lacks: &'a [MissingPermission],
    },
    /// The message is not kept, since it may quote an argument.
    NotStarted {
        step: Step,
    },
    Stop,
    /// If the launcher was killed, a later command writes this, with what is left to know.
    Exit {
        status: u8,
        seconds: Option<f64>,
        usage: Option<&'a Usage>,
        traffic: Option<&'a BTreeMap<String, HostTraffic>>,
    },
}

/// How far a start has come that has failed.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Plan,
    Install,
    Launch,
}

/// A server chooses these names, which need not be UTF-8.
#[derive(Serialize)]
pub(crate) struct RedirectFields<'a> {
    path: Cow<'a, str>,
    real_path: Option<Cow<'a, str>>,
    grant: &'a str,
}

impl<'a> From<&'a Redirect> for RedirectFields<'a> {
    fn from(Redirect { path, real_path, grant, .. }: &'a Redirect) -> Self {
        Self { path: path.to_string_lossy(), real_path: real_path.as_ref().map(|it| it.to_string_lossy()), grant }
    }
}

/// Tells the user and the log about a running server, from any thread.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub helper: Helper,
    pub notices: Notices,
}

impl Reporter {
    pub fn say(&self, message: &str) {
        self.notices.say(message);
    }

    /// It does not wait for the log. A full disk is no reason to end a server that has started.
    pub fn record(&self, event: Event) {
        self.order(Order::Record, event);
    }

    /// It waits for the log, and for the helper to clean up.
    pub fn finish(&self, last_event: Event) {
        self.order(Order::Finish, last_event);
    }

    fn order(&self, order: fn(Map<String, Value>) -> Order, event: Event) {
        if let Ok(Value::Object(fields)) = serde_json::to_value(event)
            && let Err(error) = self.helper.ask::<()>(&order(fields))
        {
            self.say(&format!("{error:#}"));
        }
    }
}

#[derive(Serialize)]
pub(crate) struct RecordedLimits {
    memory_bytes: u64,
    cpus: Option<f64>,
    pids: u64,
}

impl From<Limits> for RecordedLimits {
    fn from(limits: Limits) -> Self {
        Self { memory_bytes: limits.memory.0, cpus: limits.cpus.map(|cpus| cpus.count()), pids: limits.pids.0 }
    }
}

#[derive(Serialize)]
struct Record<'a, E> {
    version: u32,
    time: String,
    server: &'a ServerName,
    /// The same on all records of one launch.
    run: &'a str,
    #[serde(flatten)]
    event: E,
}

#[derive(Clone)]
pub(crate) struct Log {
    path: PathBuf,
    server: ServerName,
    pub run: String,
}

pub fn new_run_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn path(dirs: &Dirs) -> PathBuf {
    dirs.state.join("audit.jsonl")
}

pub fn reader(dirs: &Dirs) -> Result<Reader> {
    Reader::new(path(dirs))
}

/// For a request that nobody could be asked about. It belongs to no one launch.
pub fn record_request(dirs: &Dirs, server: &ServerName, grant: &str) -> Result<()> {
    Log::new(dirs, server, None)?.record(Event::Request { grant })
}

/// The user hears of the failure itself in any case, so a log that cannot be written adds nothing to that.
pub fn record_failed_start(dirs: &Dirs, server: &ServerName, step: Step) {
    let _ = Log::new(dirs, server, None).and_then(|log| log.record(Event::NotStarted { step }));
}

pub fn record_refused_tool(dirs: &Dirs, server: &ServerName, tool: &str) -> Result<()> {
    Log::new(dirs, server, None)?.record(Event::ToolRefused { tool })
}

/// A record as a line that is harmless on a terminal too. JSON itself escapes only the control characters of ASCII.
pub fn line(record: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(record)?;
    if json.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Ok(json + "\n");
    }
    let mut line = String::new();
    for character in json.chars() {
        if is_plain(character) {
            line.push(character);
        } else {
            line += &format!("\\u{:04x}", u32::from(character));
        }
    }
    Ok(line + "\n")
}

impl Log {
    pub fn new(dirs: &Dirs, server: &ServerName, run: Option<String>) -> Result<Self> {
        let run = run.unwrap_or_else(new_run_id);
        // Files and cgroups are named after it.
        ensure!(run.len() == 16 && run.bytes().all(|byte| byte.is_ascii_hexdigit()), "a run's id is 16 hex digits");
        Ok(Self { path: path(dirs), server: server.clone(), run })
    }

    pub fn record(&self, event: Event) -> Result<()> {
        self.write(&self.line(event)?)
    }

    fn line(&self, event: impl Serialize) -> Result<String> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        line(&Record { version: 1, time, server: &self.server, run: &self.run, event })
    }

    fn write(&self, lines: &str) -> Result<()> {
        // First, so that an agent which spoils the file does not stop this.
        for line in lines.split_inclusive('\n') {
            node::forward(line, &self.path.with_file_name("audit.unsent"));
        }
        file::append(&self.path, lines.as_bytes())
            .with_context(|| format!("cannot write the audit log {}", self.path.display()))
    }
}
