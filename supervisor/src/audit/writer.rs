//! Writes a running server's events, so that whoever has one does not wait for the log's lock or for the disk.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};

use super::Log;

/// More than a gate and a home report in one run.
const MAX_WAITING: usize = 4096;

pub(crate) struct Writer {
    log: Log,
    /// From the first event on.
    thread: Option<(SyncSender<String>, JoinHandle<()>)>,
    failures: (SyncSender<anyhow::Error>, Receiver<anyhow::Error>),
}

impl Writer {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone(), thread: None, failures: mpsc::sync_channel(1) }
    }

    /// An error may be that of an earlier event.
    pub fn add(&mut self, event: Map<String, Value>) -> Result<()> {
        let line = self.line(event)?;
        if self.thread.is_none() {
            self.thread = self.start_thread();
        }
        match &self.thread {
            Some((lines, _)) => {
                lines.try_send(line).map_err(|_| anyhow!("the audit log is too slow, and lacks an event"))?
            }
            // A neighbour may have used up the container's tasks.
            None => self.log.write(&line)?,
        }
        self.take_failure()
    }

    /// Returns once this event and all before it are written.
    pub fn finish(&mut self, last_event: Map<String, Value>) -> Result<()> {
        let (line, earlier) = (self.line(last_event)?, self.flush());
        self.log.write(&line).and(earlier)
    }

    fn line(&self, mut event: Map<String, Value>) -> Result<String> {
        // So that an event cannot pose as another server's.
        event.retain(|key, _| !["version", "time", "server", "run"].contains(&key.as_str()));
        self.log.line(event)
    }

    fn start_thread(&self) -> Option<(SyncSender<String>, JoinHandle<()>)> {
        let (lines, waiting) = mpsc::sync_channel::<String>(MAX_WAITING);
        let (log, failures) = (self.log.clone(), self.failures.0.clone());
        let write_all = move || {
            while let Ok(first) = waiting.recv() {
                let batch: String = std::iter::once(first).chain(waiting.try_iter().take(MAX_WAITING)).collect();
                if let Err(error) = log.write(&batch) {
                    let _ = failures.try_send(error);
                }
            }
        };
        Some((lines, std::thread::Builder::new().name("audit".into()).spawn(write_all).ok()?))
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some((lines, thread)) = self.thread.take() {
            drop(lines);
            let _ = thread.join();
        }
        self.take_failure()
    }

    fn take_failure(&self) -> Result<()> {
        self.failures.1.try_recv().map_or(Ok(()), Err)
    }
}
