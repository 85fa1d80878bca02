//! The HTTP client under the SDK's transport. It adds the login, and sees to it that no tool call is sent twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bulkhead_settings::inert;
use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage, RequestId};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use sse_stream::Sse;
use tokio::sync::Mutex;

use crate::failure::{self, Failure, HAS_NOT_RUN, MAY_HAVE_RUN};
use crate::login::{Challenge, Login};
use crate::target::Target;

/// The relay holds no longer line where it has rules to apply.
const MAX_MESSAGE: usize = 64 << 20;
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

type Posted = Result<StreamableHttpPostResponse, Failure>;
type Headers = HashMap<HeaderName, HeaderValue>;
pub type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

#[derive(Clone)]
pub struct Http {
    client: Client,
    pub target: Arc<Target>,
    pub login: Arc<Login>,
    /// The calls that the host has refused because their session has ended. The SDK opens another, and offers them again.
    refused_calls: Arc<Mutex<HashSet<RequestId>>>,
}

fn client_builder() -> ClientBuilder {
    let builder = Client::builder().user_agent(concat!("bulkhead/", env!("CARGO_PKG_VERSION")));
    builder.connect_timeout(TIME_TO_CONNECT).redirect(Policy::custom(within_origin))
}

/// Headers hold credentials, and any other status would turn a POST into a GET.
fn within_origin(attempt: Attempt) -> Action {
    let keeps_request = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&attempt.status());
    let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
    if keeps_request && stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

fn id_of_call(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    match message {
        JsonRpcMessage::Request(request) if request.request.method() == "tools/call" => Some(request.id.clone()),
        _ => None,
    }
}

impl Http {
    pub fn new(target: Target) -> anyhow::Result<Self> {
        let target = Arc::new(target);
        let login = Arc::new(Login::load(target.clone(), client_builder)?);
        Ok(Self { client: client_builder().build()?, target, login, refused_calls: Arc::default() })
    }

    /// Sends a request with the login, and renews that if the host asks. Only what `may_repeat` is then sent again.
    async fn with_login<T, F>(&self, may_repeat: bool, send: impl Fn(Option<String>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        if self.target.token_variable.is_some() {
            return send(None).await;
        }
        // It ends, since `renew` refreshes once, signs in once, and then fails until a token has been accepted.
        loop {
            let token = self.login.token().await?;
            let outcome = send(token.clone()).await;
            let Some(challenge) = outcome.as_ref().err().and_then(Challenge::of) else {
                if outcome.is_ok() {
                    self.login.was_accepted();
                }
                return outcome;
            };
            self.login.renew(token, challenge).await?;
            if !may_repeat {
                let origin = &self.target.origin;
                return Err(failure::told(format!(
                    "{origin} asked for a new login, and has it now. {HAS_NOT_RUN} Call again."
                )));
            }
        }
    }

    /// A host that refuses a request before it has read it answers with no id, or with one of its own. Many also say with a
    /// 400, and not a 404, that they do not know a session.
    fn read_refusal(&self, mut outcome: Posted, sent: &ClientJsonRpcMessage, has_session: bool) -> Posted {
        let is_for_session = |text: &str| has_session && text.to_lowercase().contains("session");
        match (&mut outcome, sent) {
            (
                Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), _)),
                JsonRpcMessage::Request(request),
            ) if refusal.id.as_ref() != Some(&request.id) => {
                if refusal.error.code == ErrorCode::INTERNAL_ERROR {
                    let why = inert::quoted(&refusal.error.message);
                    return Err(failure::told(format!("{} has failed: {why}. {MAY_HAVE_RUN}", self.target.origin)));
                }
                if is_for_session(&refusal.error.message) {
                    return Err(Failure::SessionExpired);
                }
                refusal.id = Some(request.id.clone());
            }
            (Err(Failure::UnexpectedServerResponse(text)), _)
                if text.starts_with("HTTP 400") && is_for_session(text) =>
            {
                return Err(Failure::SessionExpired);
            }
            _ => {}
        }
        outcome
    }

    /// The stream of the older SSE transport, which is a session's first request.
    pub async fn open_stream(&self) -> Result<Events, Failure> {
        let (url, headers) = (Arc::<str>::from(self.target.url.as_str()), &self.target.headers);
        let get = |token| {
            self.client.get_stream_with_max_sse_event_size(url.clone(), None, None, token, headers.clone(), MAX_MESSAGE)
        };
        self.with_login(true, get).await
    }
}

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Posted {
        let call = id_of_call(&message);
        if let Some(id) = &call
            && self.refused_calls.lock().await.remove(id)
        {
            let origin = &self.target.origin;
            return Err(failure::told(format!(
                "{origin} had ended the session, and a new one is open. {HAS_NOT_RUN} Call again."
            )));
        }
        // The SDK's own are 16 MiB.
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_sse_event_size, limits.max_json_response_size) = (MAX_MESSAGE, MAX_MESSAGE);
        let post = |token| {
            let (url, message, session, headers) = (url.clone(), message.clone(), session.clone(), headers.clone());
            self.client.post_message_with_response_limits(url, message, session, token, headers, limits)
        };
        let outcome = self.with_login(call.is_none(), post).await;
        let outcome = self.read_refusal(outcome, &message, session.is_some());
        if matches!(outcome, Err(Failure::SessionExpired))
            && let Some(id) = call
        {
            self.refused_calls.lock().await.insert(id);
        }
        outcome
    }

    /// No call waits for it, so it is no reason to ask the user for a sign-in.
    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        let token = self.login.token().await?;
        self.client.get_stream_with_max_sse_event_size(url, session, last_event, token, headers, MAX_MESSAGE).await
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.client.delete_session(url, session, self.login.token().await?, headers).await
    }
}
