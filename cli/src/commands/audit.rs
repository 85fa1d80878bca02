use std::io::{ErrorKind, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_stats::bytes;
use bulkhead_supervisor::stderr::printable;
use bulkhead_supervisor::{audit, running};
use serde_json::Value;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only these servers' records
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only such records
    #[arg(long, value_delimiter = ',', value_parser = [&audit::EVENTS[..], audit::FURTHER_EVENTS].concat())]
    event: Vec<String>,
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

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    running::sweep(&dirs);
    let earliest = args.since.and_then(|age| SystemTime::now().checked_sub(age));
    let is_among = |wanted: &[String], value: &Value| wanted.is_empty() || wanted.iter().any(|it| value == it);
    let is_wanted = |record: &Value| {
        is_among(&args.names, &record["server"])
            && is_among(&args.event, &record["event"])
            && args.run.as_ref().is_none_or(|run| text(&record["run"]).starts_with(run))
            && humantime::parse_rfc3339(&text(&record["time"])).ok() >= earliest
    };
    let mut reader = audit::reader(&dirs)?;
    loop {
        let line = match reader.next_record()? {
            Some(record) if !is_wanted(&record) => continue,
            Some(record) if args.json => audit::line(&record)?,
            Some(record) => printable(&for_people(&record)) + "\n",
            None if args.follow => {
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

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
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
        _ => ["/doing", "/path", "/limit"].map(stated).into(),
    }
}
