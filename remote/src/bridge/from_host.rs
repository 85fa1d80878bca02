//! What the bridge does with each of the host's messages.

use anyhow::{Context, Result};
use rmcp::model::{
    ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerNotification, ServerResult,
};

use super::{Bridge, write, write_error};
use crate::failure::{self, MAY_HAVE_RUN};
use crate::own_messages;

/// With these, a host that has only the era without sessions refuses `initialize`.
const REFUSES_HANDSHAKE: [ErrorCode; 2] = [ErrorCode(-32020), ErrorCode(-32022)];

impl Bridge {
    pub(super) fn on_message(&mut self, message: ServerJsonRpcMessage) -> Result<()> {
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
    pub(super) fn on_answer(&mut self, id: RequestId, answer: Result<(ServerResult, String), ErrorData>) -> Result<()> {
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

    /// A client falls back to `initialize` if its `server/discover` waits for a sign-in. So the sign-in has to happen here,
    /// or its next start would end the same way.
    pub(super) fn discover_before_handshake(&mut self, id: RequestId) -> Result<()> {
        let handshake = self.setup.handshake.take().context("no handshake was sent")?;
        self.end_session()?;
        self.has_tried_discover = true;
        self.send_own(own_messages::discover(&handshake)?);
        self.held.push_front((id, handshake));
        Ok(())
    }
}
