//! Puts into words why a request has failed: whether it can have run, and what to do. The model reads them.

use std::error::Error;
use std::io;

use bulkhead_settings::inert;
use reqwest::StatusCode;
use rmcp::model::ErrorData;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::target::Target;

pub type Failure = StreamableHttpError<reqwest::Error>;

pub const HAS_NOT_RUN: &str = "The request has not run.";
pub const MAY_HAVE_RUN: &str = "The request may have run, and has not been sent again.";

/// With these a host refuses a request itself, or the transport that it came by.
pub const REFUSES_REQUEST: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];

/// A failure that is in words already.
pub fn told(text: String) -> Failure {
    Failure::Io(io::Error::other(text))
}

pub fn status_of(failure: &Failure) -> Option<StatusCode> {
    match failure {
        Failure::AuthRequired(_) => Some(StatusCode::UNAUTHORIZED),
        Failure::InsufficientScope(_) => Some(StatusCode::FORBIDDEN),
        Failure::HttpStatus(error) => StatusCode::from_u16(error.status).ok(),
        Failure::Client(error) => error.status(),
        // The SDK's type for a status has no room for the body.
        Failure::UnexpectedServerResponse(text) => text.strip_prefix("HTTP ")?.get(..3)?.parse().ok(),
        _ => None,
    }
}

/// The SDK makes up such an answer when a stream or its session ends before the real one.
pub fn is_broken_stream(error: &ErrorData) -> bool {
    error.data.as_ref().is_some_and(|data| data.get("io.modelcontextprotocol/transportClosed").is_some())
        || error.message == "Session expired (HTTP 404)"
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut cause = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

pub fn describe(failure: &Failure, target: &Target) -> String {
    let origin = &target.origin;
    let text = match (failure, status_of(failure)) {
        (Failure::Io(words), _) => words.to_string(),
        (_, Some(status)) => describe_status(status, failure, target),
        (Failure::Client(error), _) if error.is_connect() => {
            format!("{origin} cannot be reached, and may be down: {}. {HAS_NOT_RUN}", root_cause(error))
        }
        // The gate takes each connection, and resets it if the host does not. Without TLS, a request is sent before that.
        (Failure::Client(error), _) => {
            format!("{origin} is down, or the connection to it broke: {}. {MAY_HAVE_RUN}", root_cause(error))
        }
        (Failure::SessionExpired, _) => format!("{origin} had ended the session. {HAS_NOT_RUN} Call again."),
        (Failure::UnexpectedContentType(_), _) => {
            format!("{origin} does not answer as an MCP server. The user should check the URL.")
        }
        (other, _) => format!("{origin} gave no usable answer: {}. {MAY_HAVE_RUN}", inert::quoted(&other.to_string())),
    };
    target.redact(&text)
}

fn describe_status(status: StatusCode, failure: &Failure, target: &Target) -> String {
    let mut text = format!("{} answered {status}", target.origin);
    if let Failure::UnexpectedServerResponse(answer) = failure
        && let Some((_, body)) = answer.split_once(": ").filter(|(_, body)| !body.is_empty() && !body.starts_with('<'))
    {
        text += &format!(": {}", inert::quoted(&target.redact(body)));
    }
    let wait = if let Failure::HttpStatus(error) = failure { error.retry_after.as_deref() } else { None };
    let advice = match (status, wait, &target.token_variable) {
        (_, Some(wait), _) if wait.parse::<u32>().is_ok() => format!(" Try again in {wait} seconds."),
        (_, Some(date), _) => format!(" Try again after {}.", inert::quoted(date)),
        (StatusCode::TOO_MANY_REQUESTS, ..) => " Wait before you try again.".into(),
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _, Some(variable)) => {
            format!(" The user should check the token in {variable}, and restart this server.")
        }
        (StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED, ..) => " The user should check the URL.".into(),
        _ if status.is_redirection() => " The user should put the URL that it has moved to into the entry.".into(),
        _ => String::new(),
    };
    format!("{text}. {}{advice}", if status.is_server_error() { MAY_HAVE_RUN } else { HAS_NOT_RUN })
}
