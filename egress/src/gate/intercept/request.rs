//! What a request has to be like before it gets a token.

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Version};

use crate::injection::{self, Only};
use crate::rules::split_port;
use crate::{Cause, Hostname};

const SHOWN_PATH: usize = 200;
/// About this hop alone; ways to have the host's front end choose another site or path; and ranges, by which an echo of
/// the token could be fetched in pieces.
const DROPPED: [&str; 19] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "expect",
    "http2-settings",
    "sec-websocket-extensions",
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-server",
    "range",
    "if-range",
];

pub struct Manner {
    pub is_websocket: bool,
    /// Whether another request may come after it on the connection to the host.
    pub may_be_followed: bool,
}

pub fn refused(method: &Method, path: &str, why: &'static str) -> Cause {
    Cause::Request {
        method: method.as_str().chars().take(20).collect(),
        path: path.chars().take(SHOWN_PATH).collect(),
        why,
    }
}

pub fn check(request: &Parts, name: &Hostname, port: u16, only: &[Only]) -> Result<(), Cause> {
    let is_own = |value: &HeaderValue| {
        let parts = value.to_str().ok().and_then(|text| split_port(text).ok());
        parts.is_some_and(|(host, own)| host.parse().as_ref() == Ok(name) && own.is_none_or(|own| own == port))
    };
    let hosts: Vec<&HeaderValue> = request.headers.get_all(header::HOST).iter().collect();
    let why = match request.method.as_str().to_ascii_uppercase().as_str() {
        _ if !matches!(hosts[..], [host] if is_own(host)) || request.uri.authority().is_some() => {
            "it names another host"
        }
        "TRACE" | "TRACK" | "CONNECT" => "that method could reveal the token",
        _ if !injection::admits(only, name, port, request) => "no `only` rule allows it",
        _ => return Ok(()),
    };
    Err(refused(&request.method, request.uri.path(), why))
}

/// The body's framing is left to be stated anew, from what was really read.
pub fn clean(request: &mut Parts, body: &Incoming) -> Manner {
    let (headers, has_body) = (&mut request.headers, !body.is_end_stream());
    let is_websocket = headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let dropped: Vec<_> = headers.keys().filter(|name| injection::is_among(name, &DROPPED)).cloned().collect();
    for name in &dropped {
        headers.remove(name);
    }
    if headers.remove(header::CONTENT_LENGTH).is_some() || has_body {
        match body.size_hint().exact() {
            Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
            None => headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
    }
    // A token could not be found in a compressed reply.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // A host may take such a body for the start of a request, and the next one, token and all, for the rest of that.
    let may_be_followed = !has_body || [Method::POST, Method::PUT, Method::PATCH].contains(&request.method);
    if !may_be_followed {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    } else if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    request.version = Version::HTTP_11;
    request.extensions.clear();
    Manner { is_websocket, may_be_followed }
}
