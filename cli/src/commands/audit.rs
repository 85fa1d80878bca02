use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_stats::bytes;
use bulkhead_supervisor::{audit, running};
use serde_json::Value;

use crate::log_reader::{Selection, is_among, text};

#[derive(clap::Args)]
pub struct Args {
    /// Only such records
    #[arg(long, value_delimiter = ',', value_parser = [&audit::EVENTS[..], audit::FURTHER_EVENTS].concat())]
    event: Vec<String>,
    #[command(flatten)]
    selection: Selection,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    running::sweep(&dirs);
    args.selection.print(audit::reader(&dirs)?, |record| is_among(&args.event, &record["event"]), for_people)
}

fn for_people(record: &Value) -> String {
    let [time, server, run, event] = ["time", "server", "run", "event"].map(|key| text(&record[key]));
    let parts: Vec<String> = details(&event, record).into_iter().flatten().collect();
    format!("{time:.19}Z  {run:.6}  {server}  {event}  {}", parts.join("; ")).trim_end().to_owned()
}

fn details(event: &str, record: &Value) -> Vec<Option<String>> {
    let items = |pointer: &str| record.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let listed = |label: &str, pointer: &str| {
        let all: Vec<String> = items(pointer).map(text).collect();
        (!all.is_empty()).then(|| format!("{label} {}", all.join(", ")))
    };
    let stated = |pointer: &str| record.pointer(pointer).filter(|value| !value.is_null()).map(text);
    match event {
        "start" | "unsandboxed" => vec![
            stated("/identity/summary"),
            listed("read", "/read"),
            listed("write", "/write"),
            listed("env", "/env"),
            listed("allow", "/network/rules/allow"),
            (record["shell"] == true).then(|| "a shell".into()),
        ],
        "install" => {
            items("/packages").map(|it| Some(format!("{} {}", text(&it["name"]), text(&it["version"])))).collect()
        }
        "lacked" => items("/lacks").map(|lack| Some(text(lack))).collect(),
        "denied" => vec![audit::denial(record)],
        "exit" => {
            let hosts = record["traffic"].as_object().into_iter().flatten().map(|(_, host)| host);
            let sum = |key: &str| hosts.clone().filter_map(|host| host[key].as_u64()).sum::<u64>();
            vec![
                stated("/status").map(|status| format!("status {status}")),
                record["seconds"].as_f64().map(|seconds| format!("ran {seconds:.2}s")),
                record["usage"]["cpu_seconds"].as_f64().map(|seconds| format!("CPU {seconds:.2}s")),
                record["usage"]["memory_peak_bytes"].as_u64().map(|peak| format!("peak {}", bytes(peak))),
                (sum("connections") > 0)
                    .then(|| format!("sent {}, received {}", bytes(sum("bytes_sent")), bytes(sum("bytes_received")))),
            ]
        }
        "private_write" | "unseen_path" => {
            vec![stated("/path"), stated("/real_path").map(|path| format!("kept at {path}")), stated("/grant")]
        }
        "out_of_disk" => vec![record["bytes"].as_u64().map(bytes)],
        _ => ["/doing", "/path", "/limit", "/grant", "/tool", "/step"].map(stated).into(),
    }
}
