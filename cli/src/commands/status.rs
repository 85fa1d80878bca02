use std::path::PathBuf;

use anyhow::Result;
use bulkhead_clients::State;
use bulkhead_policy::ServerName;
use bulkhead_policy::advice::word;
use bulkhead_profiles::{Dirs, policy, settings};
use bulkhead_relay::Pins;
use bulkhead_supervisor::{running, stderr};
use serde::Serialize;
use serde_json::{Value, json};

use crate::approvals::requests::{self, Request};
use crate::configured::{self, Configured};
use crate::relay::{control, pins};
use crate::{output, preview};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Protection {
    Sandboxed,
    /// Its entry is not wrapped, or its table says `sandbox = false`.
    None,
    Remote,
    /// Its entry starts no command, or its policy cannot be read.
    Unknown,
}

#[derive(Serialize)]
struct Row {
    name: ServerName,
    /// Both are `None` for a server that runs or asks, and is in no config here, or is not wrapped there.
    client: Option<&'static str>,
    config: Option<PathBuf>,
    protection: Protection,
    relay: bool,
    /// How many of this name, under any client.
    running: usize,
    asleep: usize,
    requests: Vec<Value>,
    /// How many of its definitions wait for `bulkhead review`.
    changed_definitions: usize,
    /// An entry that is not wrapped is not, even if `agent` runs a server of its name.
    #[serde(skip)]
    is_started_by_bulkhead: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    if let Err(error) = policy::load_approvals(&dirs) {
        stderr::say(&format!("no server can start until this is mended: {error:#}"));
    }
    let (relays, open) = (control::relays(&dirs).0, requests::all(&dirs));
    let records: Vec<(ServerName, String)> = running::servers(&dirs)?
        .filter_map(|record| Some((record.summary.server.as_ref()?.parse().ok()?, running::run_of(&record).to_owned())))
        .collect();
    let entries = configured::all(&dirs)?;
    for entry in &entries {
        if let State::Extended(flags) = &entry.finding.state {
            let (name, config) = (entry.name(), word(&entry.config));
            stderr::say(&format!(
                "{name}: its entry lacks {}\n  to add that, run: bulkhead wrap {config}",
                flags.join(" ")
            ));
        }
    }
    let mut rows: Vec<Row> = entries.iter().map(|entry| configured_row(entry, &dirs)).collect();
    let relayed = relays.iter().map(|relay| &relay.status.grantee).chain(open.iter().map(|request| &request.grantee));
    let active = relayed.map(|it| (&it.name, Some(&it.policy))).chain(records.iter().map(|(name, _)| (name, None)));
    for (name, policy) in active {
        if !rows.iter().any(|row| row.name == *name && row.is_started_by_bulkhead) {
            let request =
                bulkhead_profiles::Request { policy: policy.filter(|it| it.exists()).cloned(), ..Default::default() };
            let is_sandboxed = policy.is_none() || settings(name, &request, &dirs).is_ok_and(|it| it.is_sandboxed());
            let protection = if is_sandboxed { Protection::Sandboxed } else { Protection::None };
            rows.push(Row::new(name.clone(), protection, policy.is_some()));
        }
    }
    let pin_files = pins::files(&dirs);
    for row in rows.iter_mut().filter(|row| row.is_started_by_bulkhead) {
        let own = || relays.iter().filter(|relay| relay.status.grantee.name == row.name);
        let without_relay =
            records.iter().filter(|(name, run)| *name == row.name && own().all(|relay| relay.id() != *run));
        // The policy may have changed since it started.
        let has_no_sandbox = |relay: &control::Relay| records.iter().all(|(_, run)| relay.id() != *run);
        if own().any(|relay| !relay.status.began_sandboxed && relay.status.run_id.is_some() && has_no_sandbox(relay)) {
            row.protection = Protection::None;
        }
        let own_pins =
            pin_files.iter().filter(|(name, _)| *name == row.name).filter_map(|(_, file)| Pins::read(file).ok());
        row.changed_definitions = own_pins.flat_map(|pins| pins.changes).filter(|change| !change.is_denied).count();
        row.asleep = own().filter(|relay| relay.status.run_id.is_none()).count();
        row.running = own().count() - row.asleep + without_relay.count();
        row.requests = open.iter().filter(|request| request.grantee.name == row.name).map(Request::as_json).collect();
    }
    if args.json {
        return output::print_json(&json!({ "version": 1, "servers": rows }));
    }
    output::print(&as_text(&rows, &open))
}

impl Row {
    fn new(name: ServerName, protection: Protection, relay: bool) -> Self {
        Self {
            name,
            client: None,
            config: None,
            protection,
            relay,
            running: 0,
            asleep: 0,
            requests: Vec::new(),
            changed_definitions: 0,
            is_started_by_bulkhead: true,
        }
    }

    fn cells(&self) -> [String; 5] {
        let protection = match self.protection {
            Protection::Sandboxed if self.relay => "sandboxed",
            Protection::Sandboxed => "sandboxed, no relay",
            Protection::None => "NOT SANDBOXED",
            Protection::Remote => "remote, not sandboxed",
            Protection::Unknown => "unknown",
        };
        let state = match (self.running, self.asleep) {
            (0, 0) => "-".into(),
            (1, 0) => "running".into(),
            (0, 1) => "asleep".into(),
            (running, asleep) => format!("{running} running, {asleep} asleep"),
        };
        let requests = if self.requests.is_empty() { "-".into() } else { self.requests.len().to_string() };
        [self.name.to_string(), self.client.unwrap_or("-").into(), protection.into(), state, requests]
    }
}

fn configured_row(entry: &Configured, dirs: &Dirs) -> Row {
    let (name, finding) = (entry.name(), &entry.finding);
    let (protection, relay) = match &finding.state {
        State::Remote => (Protection::Remote, false),
        State::Unknown(_) => (Protection::Unknown, false),
        State::Wrapped(_) | State::Exposed(_) | State::Unwrapped => (Protection::None, false),
        State::Unchanged | State::Extended(_) => {
            let request = finding.start.as_ref().and_then(|start| preview::request(start).ok()).unwrap_or_default();
            match settings(&name, &request, dirs) {
                Ok(settings) => (
                    if settings.is_sandboxed() { Protection::Sandboxed } else { Protection::None },
                    settings.has_relay(),
                ),
                Err(_) => (Protection::Unknown, false),
            }
        }
    };
    Row {
        client: Some(entry.client),
        config: Some(entry.config.clone()),
        is_started_by_bulkhead: entry.is_wrapped(),
        ..Row::new(name, protection, relay)
    }
}

fn as_text(rows: &[Row], open: &[Request]) -> String {
    if rows.is_empty() {
        return "No config here has a server, and none is running.".into();
    }
    let heading = ["SERVER", "CLIENT", "PROTECTION", "STATE", "REQUESTS"].map(str::to_owned);
    let mut text = output::table(&[heading].into_iter().chain(rows.iter().map(Row::cells)).collect::<Vec<_>>());
    for Row { name, .. } in rows.iter().filter(|row| row.changed_definitions > 0) {
        text += &format!("\n{name} has changed its definitions\n  bulkhead review {}", word(name.to_string().as_ref()));
    }
    for request in open {
        let name = &request.grantee.name;
        text +=
            &format!("\n{name} waits for your permission to {}\n  {}", request.grant(), request.offer.command(name));
    }
    text
}
