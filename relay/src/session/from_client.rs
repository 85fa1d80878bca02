//! What becomes of each thing that the client sends.

use super::{Session, State};
use crate::framing::{Envelope, Frame, only_message};
use crate::host::{CallOutcome, Host};
use crate::manifest::Signature;
use crate::rpc::{self, CANCELLED, INITIALIZED, Id, LISTEN};

impl<H: Host> Session<H> {
    pub(super) fn client_has_sent(&mut self, frame: Frame) {
        if self.is_dropping_parts {
            self.is_dropping_parts = matches!(frame, Frame::Part(_));
            for request in frame.requests() {
                self.to_client
                    .push(request.answer_with_text("Bulkhead: the server ended while it read this request.", true));
            }
            return;
        }
        if !self.is_for_relay(&frame) {
            self.queued_bytes += frame.size();
            self.queue.push_back(frame);
        }
    }

    /// Deals with a message that does not wait in the queue. Returns whether this was one.
    fn is_for_relay(&mut self, frame: &Frame) -> bool {
        let Frame::Whole(line, envelopes) = frame else { return false };
        if line.trim_ascii().is_empty() && self.is_asleep() {
            return true;
        }
        // Whatever else it is, the server must never see a question's id.
        if memchr::memmem::find(line, self.terms.secret.as_bytes()).is_some() {
            self.question_is_answered(line);
            return true;
        }
        let Some(envelope @ Envelope { id, method, .. }) = only_message(line, envelopes) else { return false };
        let sleeps_on = self.is_asleep() && self.queue.is_empty();
        match (id, method.as_deref()) {
            (Some(id), None) => self.pass_reply(id, line),
            (None, Some(CANCELLED)) => self.cancel(line),
            (None, Some(INITIALIZED)) if self.replay.has_initialize() && (sleeps_on || self.stand_in.is_active()) => {
                self.replay.is_initialized = true;
            }
            // A server asks for the roots when it starts.
            (None, Some("notifications/roots/list_changed")) if sleeps_on => {}
            (None, Some(_)) if self.stand_in.is_active() => {}
            (Some(_), Some(_)) if sleeps_on || self.stand_in.has_been_active() => {
                let Some(request) = envelope.request(line) else { return false };
                if !self.stand_in_answers(&request) {
                    return sleeps_on && self.manifest_answers(&request);
                }
                self.log_unsent(request, CallOutcome::Unanswered);
            }
            _ => return false,
        }
        true
    }

    /// A server that starts may wait for it, so it goes ahead of the queue.
    fn pass_reply(&mut self, id: &Id, line: &[u8]) {
        let is_awaited = self.servers_requests.remove(id);
        let is_for_an_ended_server = !is_awaited && self.abandoned_requests.remove(id);
        if !is_for_an_ended_server && !self.is_asleep() {
            self.to_server.push(line.into());
            self.let_reply_settle();
        }
    }

    fn cancel(&mut self, line: &[u8]) {
        if let Some(id) = Id::of(&rpc::parse(line)["params"]["requestId"]) {
            let is_it = |frame: &Frame| matches!(frame, Frame::Whole(line, all) if only_message(line, all).is_some_and(|it| it.id.as_ref() == Some(&id)));
            if let Some(frame) = self.queue.iter().position(is_it).and_then(|at| self.queue.remove(at)) {
                self.queued_bytes -= frame.size();
                return frame.requests().into_iter().for_each(|it| self.log_unsent(it, CallOutcome::Cancelled));
            }
            if self.questions.drop_held(&id) {
                return;
            }
            // It must not overtake a request that is too large to be taken out of the queue.
            if self.queue.iter().flat_map(Frame::requests).any(|request| request.id == id) {
                self.queued_bytes += line.len();
                return self.queue.push_back(Frame::Whole(line.into(), Vec::new()));
            }
            if let Some(mut call) = self.calls.remove(&id) {
                call.set_outcome(CallOutcome::Cancelled);
                self.log_call(&mut call);
            }
            self.replay.listens.remove(&id);
        }
        if self.state == State::Running {
            self.to_server.push(line.into());
        }
    }

    pub(super) fn take_from_queue(&mut self) -> Option<Frame> {
        let frame = self.queue.pop_front()?;
        self.queued_bytes -= frame.size();
        Some(frame)
    }

    pub(super) fn send_to_server(&mut self, frame: Frame) {
        for request in frame.requests() {
            let is_recorded = self.life.is_untouched && Signature::may_be_kept(&request.method);
            // A call may change the lists, and then they are no longer those of a start.
            self.life.is_untouched &= is_recorded || request.method == "ping";
            if request.method == LISTEN {
                self.replay.add_listen(request, false);
            } else {
                self.life.last_active = self.now;
                if request.is_work() {
                    self.pinning.first_lists.clear();
                }
                let mut call = self.new_call(request);
                call.is_recorded = is_recorded;
                self.calls.insert(call.request.id.clone(), call);
            }
        }
        self.is_sending_parts = matches!(frame, Frame::Part(_));
        match frame {
            Frame::Whole(line, envelopes) => {
                self.replay.is_initialized |= envelopes.iter().any(|it| it.method.as_deref() == Some(INITIALIZED));
                self.to_server.push(line);
            }
            Frame::Part(part) => self.to_server.push_part(part, false),
            Frame::LastPart(part, envelopes) => {
                for id in envelopes.iter().filter(|it| it.method.is_none()).filter_map(|it| it.id.as_ref()) {
                    self.servers_requests.remove(id);
                }
                self.to_server.push_part(part, true);
            }
        }
    }
}
