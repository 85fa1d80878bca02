//! What `audit` and `calls` share: their filters, and how they print and follow a log.

use std::io::{ErrorKind, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bulkhead_supervisor::audit::{self, Reader};
use bulkhead_supervisor::stderr::printable;
use serde_json::Value;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Selection {
    /// Only these servers' records
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only those of the last 30m, 2h or 7d, for example
    #[arg(long, value_name = "AGE", value_parser = |text: &str| humantime::parse_duration(text).or(Err("give an age, such as 2h or 7d")))]
    since: Option<Duration>,
    /// Only those of one run, as `bulkhead stats` shows it
    #[arg(long)]
    run: Option<String>,
    /// Go on printing new ones
    #[arg(short, long)]
    follow: bool,
    /// Print each as the line of JSON that it is
    #[arg(long)]
    json: bool,
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// With nothing wanted, all is.
pub fn is_among(wanted: &[String], value: &Value) -> bool {
    wanted.is_empty() || wanted.iter().any(|it| value == it)
}

impl Selection {
    pub fn print(
        &self,
        mut reader: Reader,
        is_wanted: impl Fn(&Value) -> bool,
        for_people: fn(&Value) -> String,
    ) -> Result<()> {
        let earliest = self.since.and_then(|age| SystemTime::now().checked_sub(age));
        let is_selected = |record: &Value| {
            is_among(&self.names, &record["server"])
                && self.run.as_ref().is_none_or(|run| text(&record["run"]).starts_with(run))
                && humantime::parse_rfc3339(&text(&record["time"])).ok() >= earliest
        };
        loop {
            let line = match reader.next_record()? {
                Some(record) if !is_selected(&record) || !is_wanted(&record) => continue,
                Some(record) if self.json => audit::line(&record)?,
                Some(record) => printable(&for_people(&record)) + "\n",
                None if self.follow => {
                    std::thread::sleep(PAUSE);
                    continue;
                }
                None => return Ok(()),
            };
            match std::io::stdout().write_all(line.as_bytes()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                other => other?,
            }
        }
    }
}
