//! Passes messages between stdio and the host. Every request gets an answer, and a session that has ended is opened anew
//! for the next one.

mod from_client;
mod from_host;
mod recovery;

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use bulkhead_settings::remote::Transport;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId, ServerJsonRpcMessage};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::failure::Failure;
use crate::http::Http;
use crate::own_messages::{self, Listing, Setup};
use crate::pending::Pending;
use crate::target::Target;

struct Bridge {
    http: Http,
    connection: Option<Connection>,
    uses_sse: bool,
    /// Why the host has refused the newer transport, while the older one is tried.
    refusal_of_http: Option<String>,
    sends: FuturesUnordered<BoxFuture<'static, Event>>,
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
    /// With the message's id if it is a request, and whether the host has taken it.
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
            Some(sent) = bridge.sends.next() => sent,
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

    /// Without a session there is nobody to send an answer or a notification to.
    fn send(&mut self, id: Option<RequestId>, message: ClientJsonRpcMessage) {
        if let Some(connection) = &mut self.connection {
            self.sends.push(connection.send(message).map(|outcome| Event::Sent(id, outcome)).boxed());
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
}
