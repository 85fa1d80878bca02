//! The call log. A thread of the relay's hands its lines to one of the helper's, so that no call waits for a disk or a lock.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bulkhead_policy::ServerName;
use bulkhead_profiles::Dirs;
use bulkhead_relay::{CallOutcome, CallRecord};
use bulkhead_shim::helper::Channel;
use bulkhead_supervisor::{audit, stderr};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// More than this are left out, and counted.
const MAX_WAITING: usize = 2048;
/// With their content, that many would take too much memory.
const MAX_WAITING_WITH_CONTENT: usize = 256;
/// While it pauses, a call does not have to wake the thread.
const PAUSE: Duration = Duration::from_millis(10);
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
const MAX_NAME: usize = 200;
/// So that a model cannot push other records out of the audit log. The call log has them all.
const MAX_AUDITED_REFUSALS: usize = 100;

pub fn path(dirs: &Dirs) -> PathBuf {
    dirs.state.join("calls.jsonl")
}

struct Entry {
    ended: SystemTime,
    run: String,
    record: CallRecord,
    /// How many were left out just before it.
    left_out: u64,
}

pub struct CallLog {
    entries: SyncSender<Entry>,
    /// The thread closes it when it is done.
    has_ended: Receiver<()>,
    left_out: u64,
}

impl CallLog {
    /// [`start_writer`] has the other end of `writer`.
    pub fn start(writer: Arc<Channel>, server: &ServerName, has_content: bool) -> Result<Self> {
        let room = if has_content { MAX_WAITING_WITH_CONTENT } else { MAX_WAITING };
        let ((entries, waiting), (is_sending, has_ended)) = (mpsc::sync_channel(room), mpsc::channel());
        let server = server.clone();
        std::thread::Builder::new().spawn(move || {
            send_all(&waiting, &writer, &server);
            drop(is_sending);
        })?;
        Ok(Self { entries, has_ended, left_out: 0 })
    }

    pub fn add(&mut self, record: CallRecord, run: &str) {
        let entry = Entry { ended: SystemTime::now(), run: run.into(), record, left_out: self.left_out };
        self.left_out = if self.entries.try_send(entry).is_ok() { 0 } else { self.left_out + 1 };
    }

    pub fn finish(self) {
        drop(self.entries);
        let _ = self.has_ended.recv_timeout(TIME_TO_FINISH);
    }
}

fn send_all(waiting: &Receiver<Entry>, writer: &Channel, server: &ServerName) {
    let mut has_failed = false;
    while let Ok(first) = waiting.recv() {
        std::thread::sleep(PAUSE);
        let entries = std::iter::once(first).chain(waiting.try_iter()).take(MAX_WAITING_WITH_CONTENT);
        let lines: Vec<Line> = entries.map(|entry| Line::of(entry, server)).collect();
        if let Err(error) = writer.ask::<()>(&lines, "since the relay's helper has ended")
            && !std::mem::replace(&mut has_failed, true)
        {
            stderr::say(&format!("{server}: cannot write the call log {error:#}"));
        }
    }
}

/// For the helper.
pub fn start_writer(relay: Arc<Channel>, server: &ServerName, dirs: &Dirs) -> Result<()> {
    let (server, dirs) = (server.clone(), dirs.clone());
    std::thread::Builder::new().spawn(move || write_all(&relay, &dirs, &server))?;
    Ok(())
}

fn write_all(relay: &Channel, dirs: &Dirs, server: &ServerName) -> Result<()> {
    let (path, mut refusals) = (path(dirs), 0);
    relay.obey_all(|lines: Vec<Line>, _| {
        let mut text = String::new();
        for line in lines.iter().filter(|line| line.server == *server) {
            text += &audit::line(line)?;
            if line.outcome == CallOutcome::Refused && refusals < MAX_AUDITED_REFUSALS {
                refusals += 1;
                let _ = audit::record_refused_tool(dirs, server, &short_name(&line.tool));
            }
        }
        audit::append(&path, text.as_bytes()).with_context(|| path.display().to_string())
    })
}

/// A tool's name as it is logged and counted. The model chooses it.
pub fn short_name(tool: &str) -> String {
    tool.chars().take(MAX_NAME).collect()
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    time: String,
    server: ServerName,
    run: String,
    tool: String,
    outcome: CallOutcome,
    seconds: f64,
    request_bytes: usize,
    answer_bytes: usize,
    reached: Vec<String>,
    refused: Vec<String>,
    /// As text, since the helper is not to take apart what a server has sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out_before: Option<u64>,
}

impl Line {
    fn of(Entry { ended, run, record, left_out }: Entry, server: &ServerName) -> Self {
        let hosts = |wanted: bool| {
            record
                .contacts
                .iter()
                .filter(|(_, is_refused)| *is_refused == wanted)
                .map(|(host, _)| host.clone())
                .collect()
        };
        let (mut arguments, mut result) = (None, None);
        if let Some((request, answer)) = &record.content {
            let [request, answer] =
                [request, answer].map(|line| serde_json::from_slice::<Value>(line).unwrap_or_default());
            arguments = to_raw_value(&request["params"]["arguments"]).ok();
            result = to_raw_value(answer.get("result").unwrap_or(&answer["error"])).ok();
        }
        Self {
            version: 1,
            time: humantime::format_rfc3339_millis(ended - record.duration).to_string(),
            server: server.clone(),
            run,
            tool: short_name(&record.tool),
            outcome: record.outcome,
            seconds: record.duration.as_micros() as f64 / 1e6,
            request_bytes: record.request_bytes,
            answer_bytes: record.answer_bytes,
            reached: hosts(false),
            refused: hosts(true),
            arguments,
            result,
            left_out_before: (left_out > 0).then_some(left_out),
        }
    }
}
