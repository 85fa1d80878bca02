//! What the log says of one launch.

use anyhow::Result;
use bulkhead_profiles::{Dirs, MissingPermission};
use serde_json::Value;

use super::reader;

fn records_of(dirs: &Dirs, run: &str) -> Result<Vec<Value>> {
    let mut reader = reader(dirs)?;
    let all = std::iter::from_fn(|| reader.next_record().transpose());
    all.filter(|record| record.as_ref().map_or(true, |record| record["run"] == run)).collect()
}

/// What one launch was refused, for people, each thing once.
pub fn denials(dirs: &Dirs, run: &str) -> Result<Vec<String>> {
    let mut denials = Vec::new();
    for denial in records_of(dirs, run)?.iter().filter_map(denial) {
        if !denials.contains(&denial) {
            denials.push(denial);
        }
    }
    Ok(denials)
}

/// What a launch in [`crate::Mode::Learn`] has noted.
pub fn lacks(dirs: &Dirs, run: &str) -> Result<Vec<MissingPermission>> {
    match records_of(dirs, run)?.into_iter().find(|record| record["event"] == "lacked") {
        Some(mut record) => Ok(serde_json::from_value(record["lacks"].take())?),
        None => Ok(Vec::new()),
    }
}

pub fn denial(record: &Value) -> Option<String> {
    match record["event"].as_str()? {
        "denied" => {
            let port = record["port"].as_u64().map(|port| format!(":{port}")).unwrap_or_default();
            let reason = record["request"].as_str().map_or(record["reason"].as_str()?.replace('_', " "), str::to_owned);
            Some(format!("{}{port} ({reason})", record["host"].as_str().unwrap_or("a request")))
        }
        "denials_muted" => Some("more hosts than were recorded".into()),
        "limit_met" if record["limit"] == "pids" => Some("tasks above their limit".into()),
        "out_of_memory" => Some("memory above its limit".into()),
        _ => None,
    }
}
