//! What becomes of each thing that the server sends.

use bulkhead_settings::inert;

use super::{Session, State};
use crate::framing::{Envelope, Frame, only_message};
use crate::host::Host;
use crate::rpc::{ACKNOWLEDGED, Id};

/// A server can ask any number of things. Further ones pass, but are not cancelled when it ends.
const MAX_SERVERS_REQUESTS: usize = 1000;

impl<H: Host> Session<H> {
    pub(super) fn server_has_sent(&mut self, frame: Frame) {
        match frame {
            // A client that reads JSON across lines could find definitions in it.
            Frame::Whole(line, envelopes) if self.screens() && envelopes.is_empty() && line.contains(&b'{') => {
                self.host.say(&format!(
                    "has written a line that is no message: {}",
                    inert::quoted(String::from_utf8_lossy(&line).trim())
                ));
            }
            Frame::Whole(line, envelopes) => self.server_has_sent_line(line, &envelopes),
            Frame::Part(part) => self.to_client.push_part(part, false),
            Frame::LastPart(part, envelopes) => {
                self.to_client.push_part(part, true);
                if self.screens() && envelopes.iter().any(|envelope| envelope.has_definitions) {
                    let errors = self.leave_out(&envelopes, "their message is too large to be checked");
                    self.to_client.push(errors);
                }
                self.has_passed(&envelopes);
            }
        }
    }

    fn server_has_sent_line(&mut self, line: Vec<u8>, envelopes: &[Envelope]) {
        let screened = self.screened(&line, envelopes);
        match only_message(&line, envelopes) {
            Some(Envelope { id: Some(id), method: None, has_failed, .. }) => {
                self.server_has_answered(id, line, screened, *has_failed)
            }
            Some(Envelope { method: Some(method), .. })
                if method == ACKNOWLEDGED && self.is_acknowledged_already(&line) => {}
            Some(Envelope { id: None, method: Some(method), .. }) if method.ends_with("/list_changed") => {
                self.list_has_changed();
                self.to_client.push(screened.unwrap_or(line));
            }
            _ => {
                self.to_client.push(screened.unwrap_or(line));
                self.has_passed(envelopes);
            }
        }
    }

    /// The manifest keeps `line`, so that what the user accepts later can be served from it.
    fn server_has_answered(&mut self, id: &Id, line: Vec<u8>, screened: Option<Vec<u8>>, has_failed: bool) {
        if let Some(own) = self.own_requests.remove(id) {
            self.own_request_is_answered(own, &line, has_failed);
        } else if let Some(mut call) = self.calls.remove(id) {
            self.life.last_active = self.now;
            call.set_answer(&line, line.len(), has_failed);
            if has_failed && self.stands_in_after_error(&call.request, &line) {
                return;
            }
            self.learn_from_answer(&call, &line, has_failed);
            self.deliver(call, screened.unwrap_or(line), has_failed);
        } else if self.replay.listens.contains_key(id) {
            // A server that is asked to end closes its subscriptions, and the next one gets them again.
            if self.state == State::Running {
                self.replay.listens.remove(id);
                self.to_client.push(screened.unwrap_or(line));
            }
        } else if self.is_answered_by_others(id) || id.starts_with(&self.terms.own_prefix) {
            self.host.say("the server has answered a request that was not waiting for it, and that answer is left out");
        } else {
            self.to_client.push(screened.unwrap_or(line));
        }
    }

    /// Whether the client waits for an answer to `id` that this server must not give.
    fn is_answered_by_others(&self, id: &Id) -> bool {
        self.questions.holds(id) || self.queue.iter().flat_map(Frame::requests).any(|request| request.id == *id)
    }

    /// For messages that have gone to the client as they were: requests, batches, and those too large to hold.
    fn has_passed(&mut self, envelopes: &[Envelope]) {
        for Envelope { id, method, has_failed, size, .. } in envelopes {
            let Some(id) = id else { continue };
            if method.is_some() {
                if self.servers_requests.len() < MAX_SERVERS_REQUESTS {
                    self.servers_requests.insert(id.clone());
                }
            } else if let Some(mut call) = self.calls.remove(id) {
                call.set_answer(&[], *size, *has_failed);
                self.life.last_active = self.now;
                self.life.has_served |= !has_failed;
                self.keep_for_next_answer(call, *has_failed);
            } else if let Some(own) = self.own_requests.remove(id) {
                self.own_request_is_answered(own, &[], *has_failed);
            } else {
                self.questions.drop_held(id);
                self.replay.listens.remove(id);
            }
        }
    }
}
