//! `allow NAME --open ORIGIN`: opens the page that a running server waits for.

use anyhow::{Result, anyhow, ensure};
use bulkhead_policy::Grantee;
use bulkhead_profiles::{Dirs, Page};
use bulkhead_supervisor::stderr;

use crate::browser;
use crate::relay::control;

pub fn open(grantee: &Grantee, origin: &str, dirs: &Dirs) -> Result<()> {
    let mut failure = anyhow!("it is not running");
    for relay in control::relays(dirs).0.iter().filter(|relay| relay.status.grantee.is_same_server(grantee)) {
        match relay.take_page(origin) {
            Ok(address) => {
                // The relay reads what its server sends, so it is not believed.
                ensure!(Page::has_origin_of(&address, origin), "its relay has named a page that is not at {origin}");
                // These variables are the user's own, whoever wrote the entry.
                if let Err(error) = browser::open(&address, true) {
                    stderr::say(&format!(
                        "cannot open your browser: {error:#}\n  open this yourself, within five minutes:"
                    ));
                    crate::output::print(&address)?;
                }
                return Ok(());
            }
            Err(error) => failure = error,
        }
    }
    Err(anyhow!("cannot open that page for {}: {failure:#}\n  have the agent call the server again", grantee.name))
}
