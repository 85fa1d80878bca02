//! What servers use, in the four forms that `bulkhead stats` and `bulkhead-hook stats` print. It gathers nothing itself.
#![forbid(unsafe_code)]

pub mod prometheus;

mod live;
mod table;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use bulkhead_shim::cgroup::Usage;
use serde::{Deserialize, Serialize};

pub use self::table::{bytes, columns};

/// Of the JSON. New fields do not change it.
const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Server {
    pub name: String,
    /// Tells two runs of one server apart.
    pub run: String,
    pub container: Option<String>,
    /// Its relay answers for it, and none of its processes runs.
    pub asleep: bool,
    pub uptime_seconds: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
    pub hosts: Option<BTreeMap<String, Traffic>>,
    /// Since its relay started. `None` if it has none.
    pub tools: Option<BTreeMap<String, Calls>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Calls {
    pub calls: u64,
    /// Those that failed, and those that were refused.
    pub errors: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub connections: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub denials: u64,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The servers to show [default: all that run]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Keep showing them, with their recent history
    #[arg(long, conflicts_with = "prometheus")]
    watch: bool,
    /// How often --watch looks
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration, requires = "watch")]
    interval: Duration,
    /// Print JSON, in base units; with --watch, a line each time
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// Print Prometheus's text format
    #[arg(long)]
    prometheus: bool,
}

pub fn show(args: &Args, gather: impl Fn() -> Result<Vec<Server>>) -> Result<()> {
    ensure!(args.interval >= Duration::from_millis(100), "--interval is below 100ms\n  raise it");
    let mut view = live::View::default();
    loop {
        let mut servers = gather()?;
        servers.retain(|server| args.names.is_empty() || args.names.contains(&server.name));
        let text = match args {
            Args { json: true, .. } => {
                let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
                format!("{}\n", serde_json::json!({ "version": FORMAT, "time": time, "servers": servers }))
            }
            Args { prometheus: true, .. } => prometheus::render(&servers),
            Args { watch: true, .. } => view.next_frame(&servers),
            _ if servers.is_empty() && !args.names.is_empty() => "No server of that name is running.\n".into(),
            _ => table::render(&servers),
        };
        let mut stdout = std::io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            Ok(()) if args.watch => std::thread::sleep(args.interval),
            other => return Ok(other?),
        }
    }
}

impl Server {
    /// For a table, where a container's own choice of name must not act on the terminal.
    fn title(&self) -> String {
        let container = self.container.iter().map(|id| format!("{:.12}/", id.escape_debug().to_string()));
        container.chain([self.name.escape_debug().to_string()]).collect()
    }

    fn sum(&self, figure: impl Fn(&Traffic) -> u64) -> Option<u64> {
        self.hosts.as_ref().map(|hosts| hosts.values().map(figure).sum())
    }
}
