//! Finds a credential that is not the user's. With one, a server could post the user's data to a stranger's account at a
//! host that it may reach.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bulkhead_settings::pairs::{Pairs, loose_name};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;
use ring::digest::{SHA256, digest};
use serde_json::value::RawValue;

use super::credentials::KEY_HEADERS;
use super::only::is_among;
use super::{MIN_LENGTH, Place};

/// As [`loose_name`] spells them.
const FIELDS: [&str; 7] = ["accesstoken", "apikey", "apitoken", "authtoken", "jobtoken", "oauthtoken", "privatetoken"];
/// These may as well hold a page's cursor or a project's key, so they count only with a value like the user's token.
const AMBIGUOUS_FIELDS: [&str; 3] = ["auth", "key", "token"];
const FURTHER_HEADERS: [&str; 2] = ["job-token", "deploy-token"];
/// What a server sends for a token that it was not given.
const NO_CREDENTIAL: [&str; 5] = ["", "Bearer", "undefined", "null", "None"];
/// The half of a Basic login that is not the token is a name or a filler if it is shorter than this.
const MAX_NAME: usize = 20;
const MAX_COOKIES: usize = 4096;

/// The credentials that a server has by the user's or the host's choice.
#[derive(Default)]
pub struct OwnCredentials {
    placeholders: Vec<String>,
    /// Its arguments and the values of its variables.
    given: Vec<String>,
    /// The digests of those that a host has set.
    cookies: Mutex<BTreeSet<Vec<u8>>>,
}

impl OwnCredentials {
    pub fn new(placeholders: Vec<String>, given: Vec<String>) -> Self {
        Self { placeholders, given, cookies: Mutex::default() }
    }

    fn has(&self, text: &str) -> bool {
        self.placeholders.iter().any(|own| own == text)
            || text.len() >= MIN_LENGTH && self.given.iter().any(|given| given.contains(text))
    }

    fn cookies(&self) -> MutexGuard<'_, BTreeSet<Vec<u8>>> {
        self.cookies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn note_cookies(&self, reply: &HeaderMap) {
        let mut cookies = self.cookies();
        for header in reply.get_all(SET_COOKIE) {
            let text = String::from_utf8_lossy(header.as_bytes());
            if cookies.len() >= MAX_COOKIES {
                cookies.pop_first();
            }
            cookies.insert(cookie_digest(text.split(';').next().unwrap_or_default()));
        }
    }

    /// Whether the headers and the query have no other credential.
    pub(crate) fn admit_head(&self, request: &Parts, places: &[Place]) -> bool {
        for (name, value) in &request.headers {
            let text = String::from_utf8_lossy(value.as_bytes());
            let is_place =
                |place: &Place| matches!(place, Place::Header(own) if loose_name(own) == loose_name(name.as_str()));
            let is_for_credentials = name == AUTHORIZATION
                || is_among(name, &KEY_HEADERS)
                || is_among(name, &FURTHER_HEADERS)
                || places.iter().any(is_place);
            if is_for_credentials && !self.admit_header(text.trim()) {
                return false;
            }
            if name == COOKIE && !text.split(';').all(|cookie| self.admit_cookie(cookie)) {
                return false;
            }
        }
        self.admit_form(request.uri.query().unwrap_or_default().as_bytes(), places)
    }

    fn admit_header(&self, text: &str) -> bool {
        let (scheme, credential) = text.split_once(' ').map_or(("", text), |(scheme, rest)| (scheme, rest.trim()));
        if self.has(text) || scheme.len() < MAX_NAME && (self.has(credential) || NO_CREDENTIAL.contains(&credential)) {
            return true;
        }
        let login =
            STANDARD.decode(credential).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let Some((user, password)) = login.split_once(':') else { return false };
        let is_no_token = |half: &str| self.has(half) || half.len() < MAX_NAME || half.contains('@');
        scheme.eq_ignore_ascii_case("basic")
            && (self.has(user) && is_no_token(password) || self.has(password) && is_no_token(user))
    }

    fn admit_cookie(&self, cookie: &str) -> bool {
        let value = cookie.split_once('=').map_or(cookie, |(_, value)| value).trim();
        value.len() < MIN_LENGTH || self.has(value) || self.cookies().contains(&cookie_digest(cookie))
    }

    fn admit_field(&self, name: &str, value: &str, places: &[Place]) -> bool {
        let (name, value) = (loose_name(name), value.trim());
        let is_like =
            |own: &String| value.len() >= MAX_NAME && (value.len() == own.len() || value.get(..3) == own.get(..3));
        let is_credential = FIELDS.contains(&name.as_str())
            || places.iter().any(|place| matches!(place, Place::Query(own) if loose_name(own) == name))
            || AMBIGUOUS_FIELDS.contains(&name.as_str()) && self.placeholders.iter().any(is_like);
        !is_credential || self.has(value) || NO_CREDENTIAL.contains(&value)
    }

    fn admit_form(&self, form: &[u8], places: &[Place]) -> bool {
        form.split(|byte| b"&;".contains(byte)).all(|pair| {
            let pair = percent_decode(pair).decode_utf8_lossy();
            pair.split_once('=').is_none_or(|(name, value)| self.admit_field(name, value, places))
        })
    }

    /// The host may not go by the stated type, so the body is read as JSON, as a form, and as a form in parts.
    pub(crate) fn admit_body(&self, body: &[u8], content_type: &str, places: &[Place]) -> bool {
        let text = String::from_utf8_lossy(body);
        if let Ok(Pairs(members)) = serde_json::from_str::<Pairs<&RawValue>>(text.trim_start_matches('\u{feff}')) {
            let is_admitted = |(name, value): &(String, &RawValue)| match serde_json::from_str::<String>(value.get()) {
                Ok(value) => self.admit_field(name, &value, places),
                Err(_) => true,
            };
            if !members.iter().all(is_admitted) {
                return false;
            }
            // Its texts may well quote an address that has a token.
            if content_type.contains("json") && !content_type.contains("form") {
                return true;
            }
        }
        if content_type.contains("multipart") && !content_type.contains("urlencoded") {
            return fields_of_parts(&text).iter().all(|(name, value)| self.admit_field(name, value, places));
        }
        self.admit_form(body, places)
    }
}

fn cookie_digest(cookie: &str) -> Vec<u8> {
    digest(&SHA256, cookie.trim().as_bytes()).as_ref().into()
}

/// Each part's name, and the first line of its value.
fn fields_of_parts(body: &str) -> Vec<(&str, &str)> {
    let (mut fields, mut names, mut lines) = (Vec::new(), Vec::new(), body.lines());
    while let Some(line) = lines.next() {
        if line.is_empty() && !names.is_empty() {
            let value = lines.next().unwrap_or_default();
            fields.extend(names.drain(..).map(|name| (name, value)));
        }
        // A header may go on in the next line, so this looks at each.
        for (key, name) in line.split(';').filter_map(|parameter| parameter.split_once('=')) {
            if key.trim().trim_end_matches('*').eq_ignore_ascii_case("name") {
                names.push(name.rsplit('\'').find(|part| !part.is_empty()).unwrap_or(name));
            }
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "xoxb-0000000000-Placeholder00";
    const OTHER: &str = "xoxp-1111-Stranger1111111111111111";

    fn credentials() -> OwnCredentials {
        OwnCredentials::new(vec![OWN.into()], vec!["SECOND=the-users-second-token".into()])
    }

    fn admits(credentials: &OwnCredentials, target: &str, name: &str, value: &str) -> bool {
        let request = hyper::Request::builder().uri(target).header(name, value).body(()).unwrap();
        credentials.admit_head(&request.into_parts().0, &[Place::Header("x-own".into())])
    }

    #[test]
    fn each_place_in_the_head_takes_the_users_credential_and_no_other() {
        let basic = |login: String| format!("Basic {}", STANDARD.encode(login));
        for (token, is_admitted) in [(OWN, true), ("the-users-second-token", true), (OTHER, false)] {
            for (target, name, value) in [
                ("/".to_owned(), "authorization", format!("Bearer {token}")),
                ("/".into(), "authorization", basic(format!("someone@example.test:{token}"))),
                ("/".into(), "authorization", basic(format!("{token}:{OWN}"))),
                ("/".into(), "private_token", token.into()),
                ("/".into(), "X-Own", token.into()),
                ("/".into(), "cookie", format!("a=1; session={token}")),
                (format!("/?a=1&access%5Ftoken={token}"), "accept", String::new()),
                (format!("/?token={token}"), "authorization", OWN.into()),
            ] {
                assert_eq!(admits(&credentials(), &target, name, &value), is_admitted, "{target} {name}: {value}");
            }
        }
        assert!(admits(
            &credentials(),
            "/?key=PROJECT&token=a-cursor-of-some-length",
            "authorization",
            "Bearer undefined"
        ));
    }

    #[test]
    fn a_cookie_that_the_host_has_set_is_admitted() {
        let credentials = credentials();
        credentials.note_cookies(&[(SET_COOKIE, "node=0123456789; Secure".parse().unwrap())].into_iter().collect());
        assert_eq!(
            ["node=0123456789", "node=9876543210"].map(|it| admits(&credentials, "/", "cookie", it)),
            [true, false]
        );
    }

    #[test]
    fn each_kind_of_body_takes_the_users_credential_and_no_other() {
        for (token, is_admitted) in [(OWN, true), (OTHER, false)] {
            for (kind, body) in [
                ("application/x-www-form-urlencoded", format!("text=hi&token={token}")),
                ("application/json", format!(r#"{{"t\u006fken":"{token}","token":"{OWN}"}}"#)),
                ("text/plain", format!(r#"{{"apiKey":"{token}"}}"#)),
                (
                    "multipart/form-data",
                    format!("--b\r\nContent-Disposition: form-data;\r\n name=\"token\"\r\n\r\n{token}\r\n--b--"),
                ),
            ] {
                assert_eq!(credentials().admit_body(body.as_bytes(), kind, &[]), is_admitted, "{body}");
            }
        }
        let quoting =
            format!(r#"{{"text":"see https://a.example/?x&access_token={OTHER}&y","inner":{{"token":"{OTHER}"}}}}"#);
        assert!(credentials().admit_body(quoting.as_bytes(), "application/json", &[]));
    }
}
