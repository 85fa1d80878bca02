//! The page at which the user is to sign in. Only the relay can have it opened, and it asks the user each time.

use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::Url;

/// Sooner than this, the user is most likely still at the last one.
const PAUSE: Duration = Duration::from_secs(20);

/// While a sign-in waits: its address, and when that was last offered.
#[derive(Default)]
pub struct Page(Mutex<Option<(Url, Instant)>>);

impl Page {
    fn lock(&self) -> MutexGuard<'_, Option<(Url, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_waiting(&self) -> bool {
        self.lock().is_some()
    }

    pub fn offer(&self, url: Url) -> Result<()> {
        ensure!(["http", "https"].contains(&url.scheme()), "its sign-in is no web page");
        let opener = Command::new("xdg-open").arg(url.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let mut opener = opener.context("no browser can be opened without `--mcp` and the relay")?;
        std::thread::spawn(move || opener.wait());
        *self.lock() = Some((url, Instant::now()));
        Ok(())
    }

    /// Nothing tells the bridge that the user has closed it.
    pub fn offer_again(&self) -> Result<()> {
        let waiting = self.lock().clone();
        match waiting {
            Some((url, since)) if since.elapsed() >= PAUSE => self.offer(url),
            _ => Ok(()),
        }
    }

    pub fn withdraw(&self) {
        *self.lock() = None;
    }
}
