//! The debug log, which explains each choice that discovery and the policy made. It goes to stderr, and holds no secret.

use std::io::{self, Write};

use anyhow::{Context, Result};
use bulkhead_supervisor::stderr::printable;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const VARIABLE: &str = "BULKHEAD_LOG";

/// With no `-v` and no variable there is no subscriber, and then an event costs one comparison.
pub fn start(is_verbose: bool) -> Result<()> {
    let filter = match std::env::var(VARIABLE) {
        Ok(filter) if !filter.is_empty() => filter,
        _ if is_verbose => "debug".into(),
        _ => return Ok(()),
    };
    let targets: Targets = filter.parse().ok().with_context(|| {
        format!(
            "{VARIABLE} is not a filter\n  set it to debug, or to a part and a level, such as bulkhead_policy=debug"
        )
    })?;
    let subscriber =
        tracing_subscriber::fmt().without_time().with_max_level(tracing::Level::TRACE).with_writer(|| OneLine);
    Ok(tracing::subscriber::set_global_default(subscriber.finish().with(targets))?)
}

/// Takes one event in each write. A path or a name in it may be a stranger's, and must not act on a terminal.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = printable(&String::from_utf8_lossy(event).trim().replace("\n  ", "; "));
        io::stderr().write_all(format!("bulkhead: {line}\n").as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
