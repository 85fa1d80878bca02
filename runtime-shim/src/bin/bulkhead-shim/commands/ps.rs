//! `ps`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::print;
use crate::globals::Globals;

#[derive(clap::Args)]
pub struct Args {
    /// The host's `ps` makes the table. JSON has only the pids
    #[arg(short, long, value_parser = ["table", "json"], default_value = "table")]
    format: String,
    id: String,
    /// For `ps`
    #[arg(allow_hyphen_values = true, default_value = "-ef")]
    options: Vec<String>,
}

pub fn run(Args { format, id, options }: Args, globals: &Globals) -> Result<()> {
    let record = globals.find(&id)?;
    let pids = match record.cgroup().and_then(|cgroup| cgroup.processes()) {
        Some(pids) => pids,
        None => record.live_process()?.family()?,
    };
    if format == "json" {
        return print(&serde_json::to_string(&Some(pids).filter(|pids| !pids.is_empty()))?);
    }
    let output = Command::new("ps").args(options).stderr(Stdio::inherit()).output().context("cannot run `ps`")?;
    ensure!(output.status.success(), "`ps` has failed\n  check its options");
    let table = String::from_utf8_lossy(&output.stdout);
    let (header, rows) = table.split_once('\n').unwrap_or_default();
    let column = header.split_whitespace().position(|title| title == "PID").context("`ps` shows no PID column")?;
    let is_inside = |row: &&str| {
        row.split_whitespace().nth(column).and_then(|it| it.parse().ok()).is_some_and(|it| pids.contains(&it))
    };
    print(header)?;
    for row in rows.lines().filter(is_inside) {
        print(row)?;
    }
    Ok(())
}
