//! Enough of an MCP client to list a server's tools and call one.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

const PROTOCOL: &str = "2025-06-18";
const MAX_BYTES: u64 = 64 << 20;
const MAX_WAITING: usize = 64;
const MAX_PAGES: usize = 100;
const NO_SUCH_METHOD: i32 = -32601;

pub struct Session {
    requests: SyncSender<String>,
    messages: Receiver<Result<Value>>,
    patience: Duration,
    last_id: u64,
}

impl Session {
    pub fn new(mut server: ChildStdin, replies: ChildStdout, patience: Duration) -> Self {
        let (sender, messages) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut replies = BufReader::new(replies.take(MAX_BYTES));
            // Clients pass over what is not JSON, and many servers log to stdout.
            let mut messages = replies
                .by_ref()
                .split(b'\n')
                .map_while(Result::ok)
                .filter_map(|line| serde_json::from_slice(&line).ok());
            if messages.try_for_each(|message| sender.send(Ok(message))).is_ok() && replies.get_ref().limit() == 0 {
                let _ = sender.send(Err(anyhow!(
                    "the server has sent more than {} MiB\n  call a tool that says less",
                    MAX_BYTES >> 20
                )));
            }
        });
        // A server that does not read must not hold this process past its patience.
        let (requests, waiting) = mpsc::sync_channel::<String>(MAX_WAITING);
        std::thread::spawn(move || waiting.iter().try_for_each(|line| server.write_all(line.as_bytes())));
        Self { requests, messages, patience, last_id: 0 }
    }

    /// Returns the server's answer.
    pub fn initialize(&mut self) -> Result<Value> {
        let client = json!({ "name": "bulkhead", "version": env!("CARGO_PKG_VERSION") });
        let answer =
            self.ask("initialize", json!({ "protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": client }))?;
        self.send(json!({ "method": "notifications/initialized" }));
        Ok(answer)
    }

    /// Its `tools` or its `prompts`. `handshake` is its answer to `initialize`.
    pub fn list(&mut self, kind: &str, handshake: &Value) -> Result<Vec<Value>> {
        let (mut items, mut params) = (Vec::new(), json!({}));
        if handshake["capabilities"].get(kind).is_none() {
            return Ok(items);
        }
        for _ in 0..MAX_PAGES {
            let page = self.ask(&format!("{kind}/list"), params)?;
            items.extend(page[kind].as_array().cloned().unwrap_or_default());
            let Some(cursor) = page["nextCursor"].as_str() else { break };
            params = json!({ "cursor": cursor });
        }
        Ok(items)
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        let start = Instant::now();
        while let Some(left) = self.patience.checked_sub(start.elapsed()) {
            let message = match self.messages.recv_timeout(left) {
                Ok(message) => message?,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => bail!("the server ended before it answered {method}"),
            };
            match (message.get("id"), message["method"].as_str()) {
                (Some(id), Some("ping")) => self.send(json!({ "id": id, "result": {} })),
                (Some(id), Some(_)) => {
                    self.send(json!({ "id": id, "error": { "code": NO_SUCH_METHOD, "message": "not offered" } }))
                }
                (Some(id), None) if *id == self.last_id => match message.get("error") {
                    Some(error) => {
                        bail!("the server refused {method}: {}", error["message"].as_str().unwrap_or_default())
                    }
                    None => return Ok(message["result"].clone()),
                },
                _ => {}
            }
        }
        bail!(
            "the server did not answer {method} in {} seconds\n  if it needs longer, pass --timeout",
            self.patience.as_secs()
        )
    }

    /// If the server has gone, the wait for its answer says so.
    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.requests.try_send(format!("{message}\n"));
    }
}
