//! Writes the call log from a thread of its own, so that no call waits for a disk or a lock.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

use bulkhead_policy::ServerName;
use bulkhead_profiles::Dirs;
use bulkhead_relay::{CallOutcome, CallRecord};
use bulkhead_supervisor::{audit, stderr};
use serde::Serialize;
use serde_json::Value;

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
    dirs: Dirs,
    server: ServerName,
    /// From the first call on. The thread closes the receiver when it is done.
    writer: Option<(SyncSender<Entry>, Receiver<()>)>,
    left_out: u64,
}

impl CallLog {
    pub fn new(server: &ServerName, dirs: &Dirs) -> Self {
        Self { dirs: dirs.clone(), server: server.clone(), writer: None, left_out: 0 }
    }

    pub fn add(&mut self, record: CallRecord, run: &str) {
        let (entries, _) = self.writer.get_or_insert_with(|| {
            let room = if record.content.is_some() { MAX_WAITING_WITH_CONTENT } else { MAX_WAITING };
            let ((entries, waiting), (is_writing, has_ended)) = (mpsc::sync_channel(room), mpsc::channel());
            let (dirs, server) = (self.dirs.clone(), self.server.clone());
            let _ = std::thread::Builder::new().spawn(move || {
                write_all(&waiting, &dirs, &server);
                drop(is_writing);
            });
            (entries, has_ended)
        });
        let entry = Entry { ended: SystemTime::now(), run: run.into(), record, left_out: self.left_out };
        self.left_out = if entries.try_send(entry).is_ok() { 0 } else { self.left_out + 1 };
    }

    pub fn finish(self) {
        if let Some((entries, has_ended)) = self.writer {
            drop(entries);
            let _ = has_ended.recv_timeout(TIME_TO_FINISH);
        }
    }
}

fn write_all(waiting: &Receiver<Entry>, dirs: &Dirs, server: &ServerName) {
    let (path, mut has_failed, mut refusals) = (path(dirs), false, 0);
    while let Ok(first) = waiting.recv() {
        std::thread::sleep(PAUSE);
        let entries = std::iter::once(first).chain(waiting.try_iter()).take(MAX_WAITING_WITH_CONTENT);
        let mut lines = String::new();
        for entry in entries {
            lines += &audit::line(&Line::of(&entry, server)).unwrap_or_default();
            if entry.record.outcome == CallOutcome::Refused && refusals < MAX_AUDITED_REFUSALS {
                refusals += 1;
                let _ = audit::record_refused_tool(dirs, server, &short_name(&entry.record.tool));
            }
        }
        if let Err(error) = audit::append(&path, lines.as_bytes())
            && !std::mem::replace(&mut has_failed, true)
        {
            stderr::say(&format!("{server}: cannot write the call log {}: {error}", path.display()));
        }
    }
}

/// A tool's name as it is logged and counted. The model chooses it.
pub fn short_name(tool: &str) -> String {
    tool.chars().take(MAX_NAME).collect()
}

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    time: String,
    server: &'a ServerName,
    run: &'a str,
    tool: String,
    outcome: CallOutcome,
    seconds: f64,
    request_bytes: usize,
    answer_bytes: usize,
    reached: Vec<&'a str>,
    refused: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out_before: Option<u64>,
}

impl<'a> Line<'a> {
    fn of(Entry { ended, run, record, left_out }: &'a Entry, server: &'a ServerName) -> Self {
        let hosts = |wanted: bool| {
            record
                .contacts
                .iter()
                .filter(|(_, is_refused)| *is_refused == wanted)
                .map(|(host, _)| host.as_str())
                .collect()
        };
        let (mut arguments, mut result) = (None, None);
        if let Some((request, answer)) = &record.content {
            let [request, answer] =
                [request, answer].map(|line| serde_json::from_slice::<Value>(line).unwrap_or_default());
            arguments = Some(request["params"]["arguments"].clone());
            result = Some(answer.get("result").unwrap_or(&answer["error"]).clone());
        }
        Self {
            version: 1,
            time: humantime::format_rfc3339_millis(*ended - record.duration).to_string(),
            server,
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
            left_out_before: (*left_out > 0).then_some(*left_out),
        }
    }
}
