//! The HTTP client under the SDK's transport. It adds the login, and sees to it that no tool call is sent twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpPostResponse};

use crate::failure::{self, Failure, HAS_NOT_RUN};
use crate::login::{Challenge, Login};
use crate::reply::{self, Events, MAX_MESSAGE, SESSION};
use crate::target::Target;
use crate::verbatim::{self, Originals};

const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

type Posted = Result<StreamableHttpPostResponse, Failure>;
type Headers = HashMap<HeaderName, HeaderValue>;
#[derive(Clone)]
pub struct Http {
    client: Client,
    pub target: Arc<Target>,
    pub login: Arc<Login>,
    pub originals: Originals,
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

impl Http {
    pub fn new(target: Target) -> anyhow::Result<Self> {
        let target = Arc::new(target);
        let login = Arc::new(Login::load(target.clone(), client_builder)?);
        Ok(Self { client: client_builder().build()?, target, login, originals: Originals::default() })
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

    /// The stream of the older SSE transport, which is a session's first request.
    pub async fn open_stream(&self) -> Result<Events, Failure> {
        let (url, headers) = (Arc::<str>::from(self.target.url.as_str()), &self.target.headers);
        let get = |token| {
            self.client.get_stream_with_max_sse_event_size(url.clone(), None, None, token, headers.clone(), MAX_MESSAGE)
        };
        Ok(reply::keeping_originals(self.with_login(true, get).await?, &self.originals))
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
        let post = |token: Option<String>| async {
            let mut request = self.client.post(&*url).headers(headers.clone().into_iter().collect());
            request =
                request.header(ACCEPT, "application/json, text/event-stream").header(CONTENT_TYPE, "application/json");
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            if let Some(session) = &session {
                request = request.header(SESSION, &**session);
            }
            let response = request.body(verbatim::for_host(&message)?).send().await?;
            reply::read(response, &message, session.is_some(), &self.originals).await
        };
        let is_call = matches!(&message, JsonRpcMessage::Request(it) if it.request.method() == "tools/call");
        self.with_login(!is_call, post).await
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
        let events =
            self.client.get_stream_with_max_sse_event_size(url, session, last_event, token, headers, MAX_MESSAGE);
        Ok(reply::keeping_originals(events.await?, &self.originals))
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
