//! Names that have been checked.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use bulkhead_settings::Url;
use serde::{Deserialize, Serialize};

/// Safe as part of a file's name, and on a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ServerName(String);

impl ServerName {
    const MAX_BYTES: usize = 100;

    fn allows(character: char) -> bool {
        character.is_alphanumeric() || " ._-@+".contains(character)
    }

    /// The valid name that is closest to a package's or a file's.
    pub fn resembling(text: &str) -> Self {
        let last_part = text.rsplit('/').next().unwrap_or(text).trim_start_matches(|c: char| !c.is_alphanumeric());
        let allowed = last_part.chars().map(|c| if Self::allows(c) { c } else { '-' });
        let name: String = allowed.take(Self::MAX_BYTES / 2).collect();
        name.parse().unwrap_or_else(|_| Self("server".into()))
    }

    /// A client allows any name. Two that come to the same here are still told apart by their identities.
    pub fn for_entry(name: &str) -> Self {
        name.parse().unwrap_or_else(|_| Self::resembling(&name.replace('/', "-")))
    }

    /// The header of this server's table in a policy.
    pub fn table(&self) -> String {
        if self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
            format!("[servers.{self}]")
        } else {
            format!("[servers.\"{self}\"]")
        }
    }
}

impl FromStr for ServerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with(char::is_alphanumeric) && text.chars().all(Self::allows) && text.len() <= Self::MAX_BYTES {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "a server's name starts with a letter or digit, goes on with those, spaces and . _ - @ +, \
             and has at most {} bytes",
            Self::MAX_BYTES
        ))
    }
}

/// A remote server's scheme, host and port, in lower case.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

impl Origin {
    /// By its very spelling, so that no parser can read another host into the URL.
    pub fn is_of(&self, url: &str) -> bool {
        let rest = url.split_at_checked(self.0.len()).filter(|(start, _)| start.eq_ignore_ascii_case(&self.0));
        rest.is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with(['/', '?']))
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let is_bare = |url: &Url| url.origin() == text && ["https", "http", "wss", "ws"].contains(&url.scheme());
        let has_plain_host =
            |url: &Url| url.authority().chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
        match Url::parse(&text) {
            Ok(url) if is_bare(&url) && has_plain_host(&url) => Ok(Self(text)),
            _ => Err("an origin is a URL without a path or a login, such as https://mcp.example.com:8443".into()),
        }
    }
}

macro_rules! checked_string {
    ($($name:ty),*) => {$(
        bulkhead_egress::stored_as_text!($name);

        impl Display for $name {
            fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    )*};
}
checked_string!(ServerName, Origin);
