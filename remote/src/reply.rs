//! Reads the host's reply to a POST. The SDK's own reader keeps neither the text of a result nor the status of an error.

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, JsonRpcMessage, JsonRpcRequest, ServerJsonRpcMessage};
use rmcp::transport::auth::WWWAuthenticateParams;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, HttpStatusError, InsufficientScopeError, StreamableHttpPostResponse as Reply,
};
use sse_stream::{Sse, SseStream};

use crate::failure::{Failure, REFUSES_REQUEST};
use crate::verbatim::Originals;

/// The relay holds no longer line where it has rules to apply.
pub const MAX_MESSAGE: usize = 64 << 20;
pub const SESSION: &str = "mcp-session-id";

pub type Events = futures_util::stream::BoxStream<'static, Result<Sse, sse_stream::Error>>;

pub fn keeping_originals(events: Events, originals: &Originals) -> Events {
    let originals = originals.clone();
    events.inspect_ok(move |event| originals.keep(event.data.as_deref().unwrap_or_default())).boxed()
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

async fn text(mut response: Response) -> Result<String, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE {
            return Err(Failure::ResponseBodyTooLarge { max_size: MAX_MESSAGE });
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

pub async fn read(
    response: Response,
    sent: &ClientJsonRpcMessage,
    has_session: bool,
    originals: &Originals,
) -> Result<Reply, Failure> {
    if !response.status().is_success() {
        return refusal(response, sent, has_session).await;
    }
    let (kind, session) =
        (header(&response, CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase(), header(&response, SESSION));
    let is_answered = matches!(sent, JsonRpcMessage::Request(_)) && response.status() != StatusCode::ACCEPTED;
    if is_answered && kind.starts_with("text/event-stream") {
        let events = SseStream::from_bytes_stream(response.bytes_stream()).boxed();
        return Ok(Reply::Sse(keeping_originals(events, originals), session));
    }
    // Only then can the connection serve again.
    let body = text(response).await?;
    if !is_answered {
        return Ok(Reply::Accepted);
    }
    if !kind.starts_with("application/json") {
        return Err(Failure::UnexpectedContentType(Some(kind)));
    }
    let mut answer = serde_json::from_str(&body)?;
    if let (JsonRpcMessage::Error(error), JsonRpcMessage::Request(request)) = (&mut answer, sent) {
        error.id = Some(request.id.clone());
    }
    originals.keep(&body);
    Ok(Reply::Json(answer, session))
}

async fn refusal(response: Response, sent: &ClientJsonRpcMessage, has_session: bool) -> Result<Reply, Failure> {
    let status = response.status();
    match (status, header(&response, WWW_AUTHENTICATE.as_str()), header(&response, RETRY_AFTER.as_str())) {
        (StatusCode::UNAUTHORIZED, Some(challenge), _) => {
            return Err(Failure::AuthRequired(AuthRequiredError::new(challenge)));
        }
        (StatusCode::FORBIDDEN, Some(challenge), _) => {
            let scope = WWWAuthenticateParams::parse(&challenge, response.url()).scope;
            return Err(Failure::InsufficientScope(InsufficientScopeError::new(challenge, scope)));
        }
        (_, _, Some(wait)) => return Err(HttpStatusError::new(status.as_u16(), Some(wait)).into()),
        _ => {}
    }
    let body = text(response).await?;
    // Many hosts say it with a 400, which the protocol has for a missing session.
    let is_for_session = status == StatusCode::NOT_FOUND
        || status == StatusCode::BAD_REQUEST && body.to_lowercase().contains("session id");
    if has_session && is_for_session {
        return Err(Failure::SessionExpired);
    }
    let words = format!("HTTP {status}: {body}");
    if let JsonRpcMessage::Request(JsonRpcRequest { id, request, .. }) = sent
        && REFUSES_REQUEST.contains(&status)
    {
        // A host that has not read the request answers with no id, or with one of its own.
        if let Ok(ServerJsonRpcMessage::Error(answer)) = serde_json::from_str(&body) {
            return Ok(Reply::Json(ServerJsonRpcMessage::error(answer.error, Some(id.clone())), None));
        }
        if request.method() == "server/discover" {
            let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("The host has answered {status}."), None);
            return Ok(Reply::Json(ServerJsonRpcMessage::error(error, Some(id.clone())), None));
        }
    }
    Err(Failure::UnexpectedServerResponse(words.into()))
}
