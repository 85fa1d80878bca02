//! What `bulkhead stats` and a launch cost while many servers run.

use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::Result;

use crate::launch::{idle_server, time};
use crate::{command, interleaved, output};

const ROUNDS: usize = 21;
const FEW: usize = 20;
const MANY: usize = 200;

pub fn report(home: &Path) -> Result<()> {
    let median = |line: &str| Ok::<_, anyhow::Error>(interleaved(&[line], ROUNDS, |line| time(home, line))?[0]);
    let launch = "bulkhead run --memory 1G -- /usr/bin/true";
    let alone = median(launch)?;
    let mut servers: Vec<Child> = (0..FEW).map(|_| idle_server(home, "")).collect::<Result<_>>()?;
    let few = median("bulkhead stats")?;
    servers.extend((FEW..MANY).map(|_| idle_server(home, "")).collect::<Result<Vec<_>>>()?);
    let (many, crowded) = (median("bulkhead stats")?, median(launch)?);
    servers.iter_mut().try_for_each(|server| server.wait().map(drop))?;

    output(command(home, "bulkhead bundle idle -- sleep 600"))?;
    let ids: Vec<String> = (0..FEW).map(|number| format!("idle-{number}")).collect();
    for id in &ids {
        command(home, &format!("runc run --detach --bundle idle {id}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
    }
    let each = ids.iter().map(|id| median(&format!("runc events --stats {id}"))).sum::<Result<f64>>();
    ids.iter().try_for_each(|id| output(command(home, &format!("runc delete --force {id}"))).map(drop))?;
    let runc = each?;

    println!("With many servers running: medians of {ROUNDS} rounds");
    println!("  stats for {FEW}: {few:.1} ms; for {MANY}: {many:.1} ms, {:.1} times as long", many / few);
    println!("  runc events --stats for {FEW}: {runc:.0} ms; stats for {MANY} takes {:.2} of that", many / runc);
    println!(
        "  a launch beside none: {alone:.2} ms; beside {MANY}: {crowded:.2} ms, {:.2} times as long",
        crowded / alone
    );
    Ok(())
}
