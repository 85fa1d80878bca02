//! What the bridge does with each of the client's messages.

use anyhow::Result;
use rmcp::model::{ClientNotification, ClientRequest, ErrorCode, ErrorData, JsonRpcMessage, RequestId};

use super::{Bridge, write_error};
use crate::{own_messages, verbatim};

impl Bridge {
    pub(super) fn on_line(&mut self, line: &[u8]) -> Result<()> {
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

    pub(super) fn on_request(&mut self, id: RequestId, request: ClientRequest) -> Result<()> {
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

    pub(super) fn on_clients_answer(&mut self, id: Option<&RequestId>) {
        self.pending.questions.retain(|question| Some(question) != id);
        self.pending.restart_clocks();
    }
}
