//! `list` and `state`.

use anyhow::Result;
use bulkhead_shim::process::ProcessState;
use bulkhead_shim::record::Record;
use bulkhead_shim::{OCI_VERSION, accounts};
use serde_json::{Value, json};

use super::print;
use crate::globals::Globals;

#[derive(clap::Args)]
pub struct Args {
    /// The form of the list
    #[arg(short, long, value_parser = ["table", "json"], default_value = "table")]
    format: String,
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
}

fn describe(record: &Record, owner: &str) -> Result<Value> {
    let (summary, (status, process_state)) = (&record.summary, record.status()?);
    let mut state = json!({
        "ociVersion": OCI_VERSION,
        "id": summary.id,
        "pid": if let ProcessState::Alive(process) = process_state { process.pid } else { 0 },
        "status": status,
        "bundle": summary.bundle,
        "rootfs": summary.rootfs,
        "created": humantime::format_rfc3339_nanos(summary.created).to_string(),
    });
    if let Ok(spec) = record.spec() {
        state["ociVersion"] = spec.version().as_str().into();
        if let Some(annotations) = spec.annotations().as_ref().filter(|all| !all.is_empty()) {
            state["annotations"] = json!(annotations);
        }
    }
    state["owner"] = owner.into();
    Ok(state)
}

pub fn state(id: &str, globals: &Globals) -> Result<()> {
    print(&format!("{:#}", describe(&globals.find(id)?, "")?))
}

pub fn list(args: Args, globals: &Globals) -> Result<()> {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let mut states = Vec::new();
    for root in globals.roots() {
        for record in Record::all(&root)? {
            let record = record?;
            let uid = record.owner()?;
            let owner = accounts::parse(&users).find(|it| it.id == uid).map_or(format!("#{uid}"), |it| it.name.into());
            states.push(describe(&record, &owner)?);
        }
    }
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if args.quiet {
        for state in &states {
            print(&cell(&state["id"]))?;
        }
        return Ok(());
    }
    if args.format == "json" {
        return print(&json!(Some(states).filter(|states| !states.is_empty())).to_string());
    }
    let keys = ["id", "pid", "status", "bundle", "created", "owner"];
    let rows = states.iter().map(|state| keys.map(|key| cell(&state[key])));
    let rows: Vec<[String; 6]> = [keys.map(str::to_uppercase)].into_iter().chain(rows).collect();
    let widths = [0, 1, 2, 3, 4, 5].map(|at| rows.iter().map(|row| row[at].chars().count() + 3).fold(12, usize::max));
    for row in &rows {
        print(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>().trim_end())?;
    }
    Ok(())
}
