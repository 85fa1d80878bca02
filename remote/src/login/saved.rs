//! The login on disk. It is in the server's private home, which no other server can be granted.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bulkhead_settings::input;
use reqwest::Url;
use rmcp::transport::StoredCredentials;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FILE: &str = ".bulkhead-login.json";
const LOCK: &str = ".bulkhead-login.lock";
/// A token is refreshed this many seconds before it expires, or at half of its life if that is later.
const MARGIN: u64 = 60;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// With no sandbox there is no private home, and this keeps one server's token from another.
    pub url: String,
    pub credentials: StoredCredentials,
    /// The one that the host gave when the bridge registered itself.
    pub client_secret: Option<String>,
    /// It leads to the service that refreshes the token.
    pub challenge: Option<String>,
}

fn home() -> Result<PathBuf> {
    Ok(std::env::var_os("HOME").context("HOME is not set")?.into())
}

/// A refresh token can be used only once, and two clients may run this server at the same time.
pub fn lock() -> Result<File> {
    let file = File::create(home()?.join(LOCK))?;
    file.lock()?;
    Ok(file)
}

impl Saved {
    /// One that is damaged counts as none, so the user is asked to sign in.
    pub fn read(url: &Url) -> Result<Option<Self>> {
        let text = bulkhead_settings::text_if_present(&home()?.join(FILE), input::SMALL)?.unwrap_or_default();
        Ok(serde_json::from_str::<Self>(&text).ok().filter(|saved| saved.url == url.as_str()))
    }

    pub fn write(&self) -> Result<()> {
        let write = || -> Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(home()?)?;
            draft.write_all(&serde_json::to_vec(self)?)?;
            draft.as_file().sync_all()?;
            Ok(draft.into_temp_path().persist(home()?.join(FILE))?)
        };
        write().context("it cannot be saved")
    }

    /// The SDK does not export the trait that reads its tokens.
    fn field(&self, name: &str) -> Value {
        json!(self.credentials.token_response)[name].take()
    }

    pub fn token(&self) -> Option<String> {
        self.field("access_token").as_str().map(str::to_owned)
    }

    pub fn has_refresh_token(&self) -> bool {
        self.field("refresh_token").is_string()
    }

    pub fn should_be_refreshed(&self) -> bool {
        let (Some(received), Some(life)) = (self.credentials.token_received_at, self.field("expires_in").as_u64())
        else {
            return false;
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        now.saturating_sub(received) >= life - MARGIN.min(life / 2) && self.has_refresh_token()
    }
}

/// Most of the format is the SDK's, so a new version of that could change it.
#[test]
fn a_login_of_version_2_is_read_whole() {
    let stored = std::fs::read_to_string("../tests/formats/2/login.json").unwrap();
    let saved: Saved = serde_json::from_str(&stored).unwrap();
    assert_eq!(json!(saved), serde_json::from_str::<Value>(&stored).unwrap());
    assert_eq!((saved.token().as_deref(), saved.should_be_refreshed()), (Some("made-up-access"), true));
}
