//! Puts the real value where credentials go, and only where the placeholder is the whole credential.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::scrub::{Scrubber, percent_encoded};

pub(super) const KEY_HEADERS: [&str; 8] = [
    "x-api-key",
    "api-key",
    "apikey",
    "x-api-token",
    "x-auth-token",
    "x-access-token",
    "x-goog-api-key",
    "private-token",
];

/// `header:NAME` or `query:NAME`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    Header(String),
    Query(String),
}

/// `scrubber` learns of any further form in which the value goes out.
pub fn insert(
    request: &mut Parts,
    secrets: &[Secret],
    places: &[Place],
    scrubber: &mut Scrubber,
) -> hyper::http::Result<()> {
    let real = |text: &str| secrets.iter().find(|secret| secret.placeholder == text).map(|secret| secret.real.as_str());
    for (name, value) in &mut request.headers {
        let is_for_credentials = name == AUTHORIZATION
            || KEY_HEADERS.contains(&name.as_str())
            || places.iter().any(|place| matches!(place, Place::Header(own) if own == name.as_str()));
        if !is_for_credentials {
            continue;
        }
        let Ok(text) = value.to_str() else { continue };
        let after_scheme = || {
            let (scheme, rest) =
                text.split_once(' ').filter(|(scheme, _)| scheme.bytes().all(|it| it.is_ascii_alphabetic()))?;
            let rest = rest.trim_start();
            if let Some(credential) = real(rest) {
                return Some(format!("{scheme} {credential}"));
            }
            if !scheme.eq_ignore_ascii_case("basic") {
                return None;
            }
            let encoded = basic(rest, real)?;
            scrubber.add(&encoded, rest);
            Some(format!("{scheme} {encoded}"))
        };
        if let Some(replacement) = real(text).map(str::to_owned).or_else(after_scheme) {
            *value = HeaderValue::try_from(replacement)?;
        }
    }
    if let Some(query) = request.uri.query()
        && places.iter().any(|place| matches!(place, Place::Query(_)))
    {
        let replaced = |pair: &str| {
            let (name, value) =
                pair.split_once('=').filter(|(name, _)| places.contains(&Place::Query((*name).into())))?;
            Some(format!("{name}={}", percent_encoded(real(&percent_decode_str(value).decode_utf8().ok()?)?)))
        };
        let pairs: Vec<String> =
            query.split('&').map(|pair| replaced(pair).unwrap_or_else(|| pair.to_owned())).collect();
        request.uri = format!("{}?{}", request.uri.path(), pairs.join("&")).parse()?;
    }
    Ok(())
}

/// The token may be the user or the password.
fn basic<'a>(encoded: &str, real: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let decoded = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    let (user, password) =
        decoded.split_once(':').filter(|(user, password)| real(user).or(real(password)).is_some())?;
    Some(STANDARD.encode(format!("{}:{}", real(user).unwrap_or(user), real(password).unwrap_or(password))))
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').filter(|(_, name)| name.parse::<HeaderName>().is_ok()) {
            Some(("header", name)) => Ok(Self::Header(name.to_ascii_lowercase())),
            Some(("query", name)) => Ok(Self::Query(name.to_owned())),
            _ => Err("a place for a secret is header:NAME or query:NAME".into()),
        }
    }
}

impl Display for Place {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self {
            Self::Header(name) => write!(formatter, "header:{name}"),
            Self::Query(name) => write!(formatter, "query:{name}"),
        }
    }
}

crate::stored_as_text!(Place);
