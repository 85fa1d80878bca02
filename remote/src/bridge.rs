//! Passes messages between stdio and the host. Every request gets an answer, and a session that has ended is opened anew
//! for the next one.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::{Context, Result};
use bulkhead_settings::remote::Transport;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reqwest::StatusCode;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerNotification, ServerResult,
};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::failure::{self, Failure, HAS_NOT_RUN, MAY_HAVE_RUN, REFUSES_REQUEST};
use crate::http::Http;
use crate::own_messages::{self, Listing, Setup};
use crate::pending::Pending;
use crate::target::Target;
use crate::verbatim;

/// With these, a host that has only the era without sessions refuses `initialize`.
const REFUSES_HANDSHAKE: [ErrorCode; 2] = [ErrorCode(-32020), ErrorCode(-32022)];

struct Bridge {
    http: Http,
    connection: Option<Connection>,
    uses_sse: bool,
    /// Why the host has refused the newer transport, while the older one is tried.
    refusal_of_http: Option<String>,
    /// Each gives the id of its request, if it has one, and whether the host has taken it.
    sends: FuturesUnordered<BoxFuture<'static, (Option<RequestId>, Result<(), Failure>)>>,
    pending: Pending,
    /// The client's requests that have not been sent yet.
    held: VecDeque<(RequestId, ClientRequest)>,
    /// The request for whose answer the held ones wait.
    awaited: Option<RequestId>,
    setup: Setup,
    /// The last request that was sent again in a new session. That is done once.
    repeated: Option<RequestId>,
    listing: Listing,
    has_tried_discover: bool,
    own_requests: usize,
}

enum Event {
    Line(Option<Vec<u8>>),
    Sent(Option<RequestId>, Result<(), Failure>),
    Received(Option<Box<ServerJsonRpcMessage>>),
    TimeUp,
}

pub async fn serve(target: Target) -> Result<()> {
    let mut bridge = Bridge::new(target)?;
    let (mut lines, mut has_input) = (BufReader::new(rmcp::transport::stdio_pipes().0).split(b'\n'), true);
    while has_input || bridge.pending.has_work() {
        let deadline = bridge.pending.next_to_expire().map(|(.., deadline)| deadline);
        let event = tokio::select! {
            // Why a request has failed is known before its session ends.
            biased;
            Some((id, outcome)) = bridge.sends.next() => Event::Sent(id, outcome),
            message = receive(&mut bridge.connection) => Event::Received(message.map(Box::new)),
            line = lines.next_segment(), if has_input => Event::Line(line?),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Event::TimeUp,
        };
        match event {
            Event::Line(Some(line)) => bridge.on_line(&line)?,
            Event::Line(None) => has_input = false,
            Event::Sent(Some(id), Err(failure)) => bridge.on_failure(id, &failure)?,
            Event::Sent(..) => {}
            Event::Received(Some(message)) => bridge.on_message(*message)?,
            Event::Received(None) => bridge.end_session()?,
            Event::TimeUp => bridge.on_time_up()?,
        }
        bridge.send_held()?;
    }
    if let Some(connection) = bridge.connection {
        connection.close().await;
    }
    Ok(())
}

async fn receive(connection: &mut Option<Connection>) -> Option<ServerJsonRpcMessage> {
    match connection {
        Some(connection) => connection.receive().await,
        None => std::future::pending().await,
    }
}

fn write(line: String) -> Result<()> {
    Ok(std::io::stdout().write_all((line + "\n").as_bytes())?)
}

fn write_error(error: ErrorData, id: Option<RequestId>) -> Result<()> {
    write(serde_json::to_string(&ServerJsonRpcMessage::error(error, id))?)
}

impl Bridge {
    fn new(target: Target) -> Result<Self> {
        Ok(Self {
            uses_sse: target.transport == Some(Transport::Sse),
            pending: Pending::new(target.timeout),
            http: Http::new(target)?,
            connection: None,
            refusal_of_http: None,
            sends: FuturesUnordered::new(),
            held: VecDeque::new(),
            awaited: None,
            setup: Setup::default(),
            repeated: None,
            listing: Listing::NotBegun,
            has_tried_discover: false,
            own_requests: 0,
        })
    }

    fn on_line(&mut self, line: &[u8]) -> Result<()> {
        let message = match verbatim::from_client(line) {
            Ok(message) => message,
            Err(_) if line.trim_ascii().is_empty() => return Ok(()),
            Err(id) => return write_error(ErrorData::invalid_request("This is not one JSON-RPC message.", None), id),
        };
        match &message {
            JsonRpcMessage::Request(_) => {}
            JsonRpcMessage::Response(answer) => self.on_clients_answer(Some(&answer.id)),
            JsonRpcMessage::Error(answer) => self.on_clients_answer(answer.id.as_ref()),
            JsonRpcMessage::Notification(it) => match &it.notification {
                // The bridge sends its own, in each session.
                ClientNotification::InitializedNotification(_) => return Ok(()),
                ClientNotification::CancelledNotification(it) => {
                    let cancelled = it.params.request_id.as_ref();
                    self.held.retain(|(id, _)| Some(id) != cancelled);
                    // The held requests still need the answer to the one that they wait for.
                    if cancelled.is_none_or(|id| self.awaited.as_ref() == Some(id) || self.pending.take(id).is_none()) {
                        return Ok(());
                    }
                }
                _ => {}
            },
        }
        match message {
            JsonRpcMessage::Request(request) => self.on_request(request.id, request.request)?,
            other => self.send(None, other),
        }
        Ok(())
    }

    fn on_request(&mut self, id: RequestId, request: ClientRequest) -> Result<()> {
        if request.method() == "initialize" && own_messages::is_stateless(&request) {
            // The SDK would fall back to the older era for the rest of the session.
            let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "This version has no `initialize`.", None);
            return write_error(error, Some(id));
        }
        if request.method() == "initialize" {
            // The client has given up on whatever it has sent before.
            self.end_session()?;
        } else if self.http.login.page.is_waiting() {
            if request.method() == "tools/call" {
                self.http.login.page.offer_again()?;
            }
            return write_error(ErrorData::internal_error(self.awaits_sign_in(), None), Some(id));
        }
        self.held.push_back((id, request));
        Ok(())
    }

    fn awaits_sign_in(&self) -> String {
        format!("{} waits for the user to sign in. {HAS_NOT_RUN} Call again once they have.", self.http.target.origin)
    }

    fn on_clients_answer(&mut self, id: Option<&RequestId>) {
        self.pending.questions.retain(|question| Some(question) != id);
        self.pending.restart_clocks();
    }

    /// Without a session there is nobody to send an answer or a notification to.
    fn send(&mut self, id: Option<RequestId>, message: ClientJsonRpcMessage) {
        if let Some(connection) = &mut self.connection {
            self.sends.push(connection.send(message).map(|outcome| (id, outcome)).boxed());
        }
    }

    fn send_request(&mut self, id: RequestId, request: ClientRequest, is_own: bool) {
        if self.connection.is_none() {
            self.connection = Some(Connection::open(&self.http, self.uses_sse));
            (self.awaited, self.listing) = (Some(id.clone()), Listing::NotBegun);
        } else if is_own && request.method() == "tools/list" {
            self.awaited = Some(id.clone());
        }
        self.pending.add(id.clone(), request.clone(), is_own);
        self.send(Some(id.clone()), ClientJsonRpcMessage::request(request, id));
    }

    fn send_own(&mut self, request: ClientRequest) {
        self.own_requests += 1;
        self.send_request(RequestId::String(format!("bridge-{}", self.own_requests).into()), request, true);
    }

    fn send_held(&mut self) -> Result<()> {
        while self.awaited.is_none()
            && let Some((id, request)) = self.held.pop_front()
        {
            if request.method() == "initialize" {
                self.end_session()?;
                self.setup.note(&request);
                self.send_request(id, request, false);
            } else if self.connection.is_none() && request.method() != "server/discover" {
                self.send_own(self.setup.handshake.clone().map_or_else(|| own_messages::discover(&request), Ok)?);
                self.held.push_front((id, request));
            } else if self.listing.is_needed_for(&request) {
                if !self.pending.has("tools/list") {
                    self.send_own(self.listing.next_request(&request)?);
                }
                self.held.push_front((id, request));
                break;
            } else {
                self.listing.note_request();
                self.setup.note(&request);
                self.send_request(id, request, false);
            }
        }
        Ok(())
    }

    /// A client falls back to `initialize` if its `server/discover` waits for a sign-in. So the sign-in has to happen here,
    /// or its next start would end the same way.
    fn discover_before_handshake(&mut self, id: RequestId) -> Result<()> {
        let handshake = self.setup.handshake.take().context("no handshake was sent")?;
        self.end_session()?;
        self.has_tried_discover = true;
        self.send_own(own_messages::discover(&handshake)?);
        self.held.push_front((id, handshake));
        Ok(())
    }

    fn on_message(&mut self, message: ServerJsonRpcMessage) -> Result<()> {
        let line = self.http.originals.take(&message)?;
        match message {
            JsonRpcMessage::Response(answer) => self.on_answer(answer.id, Ok((answer.result, line))),
            JsonRpcMessage::Error(answer) => match answer.id.or(self.awaited.clone()) {
                Some(id) if failure::is_broken_stream(&answer.error) => {
                    self.fail(id, format!("{} has broken off its answer. {MAY_HAVE_RUN}", self.http.target.origin))
                }
                Some(id) => self.on_answer(id, Err(answer.error)),
                None => write(line),
            },
            JsonRpcMessage::Request(question) => {
                self.pending.questions.insert(question.id);
                write(line)
            }
            JsonRpcMessage::Notification(it) => {
                match &it.notification {
                    ServerNotification::CancelledNotification(it) => {
                        self.on_clients_answer(it.params.request_id.as_ref());
                    }
                    _ => self.pending.restart_clocks(),
                }
                write(line)
            }
        }
    }

    /// A result comes with the line that the client gets for it.
    fn on_answer(&mut self, id: RequestId, answer: Result<(ServerResult, String), ErrorData>) -> Result<()> {
        let Some(request) = self.pending.take(&id) else { return Ok(()) };
        if self.awaited.as_ref() == Some(&id) {
            self.awaited = None;
        }
        match (request.sent.method(), &answer) {
            ("initialize", Ok(_)) => {
                self.refusal_of_http = None;
                self.send(None, own_messages::initialized()?);
                for request in self.setup.after_handshake() {
                    self.send_own(request);
                }
            }
            ("initialize", Err(error))
                if REFUSES_HANDSHAKE.contains(&error.code) && !request.is_own && !self.has_tried_discover =>
            {
                return self.discover_before_handshake(id);
            }
            ("initialize", Err(error)) => self.fail_to_open(error)?,
            ("tools/list", _) => self.listing.advance(answer.as_ref().ok().map(|(result, _)| result)),
            _ => {}
        }
        match answer {
            _ if request.is_own => Ok(()),
            Ok((_, line)) => write(line),
            Err(error) => {
                let message = self.http.target.redact(&error.message).into();
                write_error(ErrorData { message, ..error }, Some(id))
            }
        }
    }

    /// The held requests get the same error, or each would wait for a try of its own.
    fn fail_to_open(&mut self, error: &ErrorData) -> Result<()> {
        self.end_session()?;
        self.fail_held(error)
    }

    fn fail_held(&mut self, error: &ErrorData) -> Result<()> {
        for (id, _) in std::mem::take(&mut self.held) {
            write_error(error.clone(), Some(id))?;
        }
        Ok(())
    }

    fn on_failure(&mut self, id: RequestId, failure: &Failure) -> Result<()> {
        let may_use_sse = self.http.target.transport.is_none()
            && self.awaited.as_ref() == Some(&id)
            && self.pending.has("initialize")
            && failure::status_of(failure).is_some_and(|status| REFUSES_REQUEST.contains(&status));
        if may_use_sse
            && !self.uses_sse
            && let Some(request) = self.pending.take(&id)
        {
            (self.connection, self.uses_sse) = (None, true);
            self.refusal_of_http = Some(failure::describe(failure, &self.http.target));
            self.send_request(id, request.sent, request.is_own);
            return Ok(());
        }
        if self.awaited.as_ref() == Some(&id) && self.http.target.transport.is_none() {
            self.uses_sse = false;
        }
        if let Some(refusal) = self.refusal_of_http.take()
            && !matches!(failure, Failure::Io(_))
        {
            return self.fail(id, refusal);
        }
        // The older transport has no other way to say that a session has ended.
        let has_ended = self.uses_sse && failure::status_of(failure) == Some(StatusCode::NOT_FOUND);
        if has_ended && self.awaited.is_none() || matches!(failure, Failure::SessionExpired) {
            return self.on_unknown_session(id);
        }
        self.fail(id, failure::describe(failure, &self.http.target))
    }

    /// Any request but a call is sent again, in a new session.
    fn on_unknown_session(&mut self, id: RequestId) -> Result<()> {
        let request = self.pending.take(&id).filter(|request| !request.is_own);
        self.end_session()?;
        let Some(request) = request else { return Ok(()) };
        if request.sent.method() == "tools/call" || self.repeated.as_ref() == Some(&id) {
            let text = failure::describe(&Failure::SessionExpired, &self.http.target);
            return write_error(ErrorData::internal_error(text, None), Some(id));
        }
        self.repeated = Some(id.clone());
        self.held.push_front((id, request.sent));
        Ok(())
    }

    fn fail(&mut self, id: RequestId, text: String) -> Result<()> {
        let error = ErrorData::internal_error(text, None);
        let was_opening = self.awaited.as_ref() == Some(&id) && self.pending.has("server/discover");
        self.on_answer(id, Err(error.clone()))?;
        if was_opening { self.fail_to_open(&error) } else { Ok(()) }
    }

    fn on_time_up(&mut self) -> Result<()> {
        let Some((id, limit, _)) = self.pending.next_to_expire() else { return Ok(()) };
        let (is_awaited, awaits_user) = (self.awaited.as_ref() == Some(&id), self.http.login.page.is_waiting());
        if awaits_user && !is_awaited {
            self.send(None, own_messages::cancelled(&id)?);
            return self.fail(id, self.awaits_sign_in());
        }
        if awaits_user && self.pending.is_own(&id) && !self.has_tried_discover {
            self.fail_held(&ErrorData::internal_error(self.awaits_sign_in(), None))?;
        }
        if self.http.login.has_been_busy() {
            self.pending.restart_clocks();
            return Ok(());
        }
        if !is_awaited {
            self.send(None, own_messages::cancelled(&id)?);
        }
        let (origin, seconds) = (&self.http.target.origin, limit.as_secs());
        let advice = "If it needs longer, the user can add `--timeout 30m` after the URL in its entry.";
        self.fail(id, format!("{origin} has not answered in {seconds} seconds. {MAY_HAVE_RUN} {advice}"))
    }

    fn end_session(&mut self) -> Result<()> {
        self.connection = None;
        self.sends.clear();
        self.http.originals.clear();
        let text = format!("The session with {} has ended. {MAY_HAVE_RUN}", self.http.target.origin);
        let error = ErrorData::internal_error(text, None);
        for (id, request) in self.pending.take_all() {
            if !request.is_own {
                write_error(error.clone(), Some(id))?;
            }
        }
        // They would open one session after another.
        if self.awaited.take().is_some() {
            self.fail_held(&ErrorData::internal_error(
                format!("{} opens no session. {HAS_NOT_RUN}", self.http.target.origin),
                None,
            ))?;
        }
        Ok(())
    }
}
