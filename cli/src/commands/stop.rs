use anyhow::{Context, Result, ensure};
use bulkhead_profiles::Dirs;
use bulkhead_supervisor::running;

use crate::output;
use crate::relay::control::{self, Relay};

#[derive(clap::Args)]
pub struct Args {
    /// A server's name, for all its runs, or one run as `bulkhead stats` shows it
    name: String,
}

/// A server's relay ends with it, or the next call would start it again.
pub fn execute(Args { name }: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let is_it = |relay: &Relay| {
        relay.status.grantee.name.to_string() == *name || name.len() >= 6 && relay.id().starts_with(name)
    };
    let relays: Vec<Relay> = control::relays(&dirs).0.into_iter().filter(is_it).collect();
    let records = running::named(name, &dirs)?;
    ensure!(
        !records.is_empty() || !relays.is_empty(),
        "no server called {name} is running\n  `bulkhead stats` lists those that are"
    );
    let ending: Vec<_> = relays.iter().map(Relay::stop).collect();
    running::stop(&records, &dirs).with_context(|| name.clone())?;
    for peer in ending {
        peer.and_then(control::await_end).with_context(|| name.clone())?;
    }
    for record in &records {
        output::print(&format!(
            "stopped {} {:.6}",
            record.summary.server.as_deref().unwrap_or(name),
            running::run_of(record)
        ))?;
    }
    for relay in relays.iter().filter(|relay| records.iter().all(|record| running::run_of(record) != relay.id())) {
        output::print(&format!("stopped {} {:.6}", relay.status.grantee.name, relay.id()))?;
    }
    Ok(())
}
