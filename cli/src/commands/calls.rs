use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_settings::inert;
use bulkhead_settings::tool_rules::matches;
use bulkhead_stats::bytes;
use bulkhead_supervisor::audit::Reader;
use serde_json::Value;

use crate::log_reader::{Selection, is_among, text};
use crate::relay::call_log;

#[derive(clap::Args)]
pub struct Args {
    /// Only calls of these tools; a * stands for any text
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tool: Vec<String>,
    /// Only those that ended so
    #[arg(long, value_delimiter = ',', value_parser = ["ok", "error", "refused", "cancelled", "unanswered"])]
    outcome: Vec<String>,
    /// Only those during which one of these hosts was reached or refused; a * stands for any text
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    #[command(flatten)]
    selection: Selection,
}

pub fn execute(args: &Args) -> Result<()> {
    let fits = |patterns: &[String], names: &[String]| {
        patterns.is_empty() || patterns.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
    };
    let is_wanted = |record: &Value| {
        let mut contacted = [hosts(record, "reached"), hosts(record, "refused")].concat();
        // The gate sees only the address.
        if contacted.iter().any(|host| ["127.0.0.1", "[::1]"].contains(&host.as_str())) {
            contacted.push("localhost".into());
        }
        is_among(&args.outcome, &record["outcome"])
            && fits(&args.tool, &[text(&record["tool"])])
            && fits(&args.host, &contacted)
    };
    args.selection.print(Reader::new(call_log::path(&Dirs::find()?))?, is_wanted, for_people)
}

fn hosts(record: &Value, key: &str) -> Vec<String> {
    record[key].as_array().into_iter().flatten().map(text).collect()
}

fn for_people(record: &Value) -> String {
    let [time, server, tool, outcome] = ["time", "server", "tool", "outcome"].map(|key| text(&record[key]));
    let [request, answer] = ["request_bytes", "answer_bytes"].map(|key| bytes(record[key].as_u64().unwrap_or(0)));
    let milliseconds = record["seconds"].as_f64().unwrap_or(0.0) * 1000.0;
    let tool = inert::visible(&tool);
    let mut line =
        format!("{time:.19}Z  {server}  {tool}  {outcome}  {milliseconds:.0} ms; {request} in, {answer} out");
    for key in ["reached", "refused"].into_iter().filter(|key| !hosts(record, key).is_empty()) {
        line += &format!("; {key} {}", hosts(record, key).join(", "));
    }
    if let Some(count) = record["left_out_before"].as_u64() {
        line += &format!("; {count} calls before it came too fast to be logged");
    }
    line
}
