//! When the server is started and stopped, and what its end means for each request.

use std::time::{Duration, Instant};

use bulkhead_settings::inert;
use serde_json::json;

use super::replay::OwnRequest;
use super::{Call, Session, State};
use crate::framing::{Frame, Outbox};
use crate::host::{Host, Standing, Weight};
use crate::rpc::{self, CANCELLED, DISCOVER, INITIALIZE, Request};

/// A first start that has been refused something counts as stalled after this. Codex gives a start ten seconds.
const STALL_OF_FIRST_START: Duration = Duration::from_secs(6);
/// The same where only a call waits, which is then failed.
const STALL_OF_LATER_START: Duration = Duration::from_secs(25);
const STALL_AFTER_PAGE: Duration = Duration::from_secs(2);
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(300);
const STALL_CHECKS: Duration = Duration::from_secs(1);
/// How long new requests wait for the running ones to end, so that the server can be started again.
const WAIT_FOR_RESTART: Duration = Duration::from_secs(10);

/// How a server has ended.
pub struct Ending {
    pub status: u8,
    /// The last lines on its stderr, with Bulkhead's own about it.
    pub last_words: Vec<String>,
}

pub(super) struct Life {
    /// Whether the server is to be started even with no request waiting.
    is_wanted: bool,
    /// Since when it should have a new sandbox.
    restart_due: Option<Instant>,
    pub restart_is_told: bool,
    pub awaits_sign_in: bool,
    next_stall_check: Option<Instant>,
    /// Why the relay has given up the start that is being stopped.
    failure: Option<String>,
    pub last_active: Instant,
    /// Whether this server has had no request yet that could change its lists.
    pub is_untouched: bool,
    /// Whether the client has had a good answer from anybody, and whether any server has given one.
    pub has_served: bool,
    pub has_been_ready: bool,
    pub requests_made: u64,
    pub client_has_ended: bool,
    is_quitting: bool,
    exit_status: Option<u8>,
}

impl Life {
    pub fn new(is_wanted: bool, now: Instant) -> Self {
        Self {
            is_wanted,
            restart_due: None,
            restart_is_told: false,
            awaits_sign_in: false,
            next_stall_check: None,
            failure: None,
            last_active: now,
            is_untouched: true,
            has_served: false,
            has_been_ready: false,
            requests_made: 0,
            client_has_ended: false,
            is_quitting: false,
            exit_status: None,
        }
    }
}

impl<H: Host> Session<H> {
    /// `Some` once the relay has only to write what is left for the client.
    pub fn exit_status(&self) -> Option<u8> {
        self.life.exit_status
    }

    /// Whether the server's stdin is to be closed once its outbox is empty.
    pub fn has_no_more_for_server(&self) -> bool {
        self.life.client_has_ended && self.queue.is_empty()
    }

    pub fn client_has_ended(&mut self) {
        if let Some(frame) = self.client_framer.finish()
            && !self.refuses(&frame)
        {
            self.client_has_sent(frame);
        }
        self.life.client_has_ended = true;
        self.expire_questions();
        self.advance();
    }

    /// The server is not started again. The relay ends with it, or with `status` if it sleeps.
    pub fn quit(&mut self, status: u8) {
        self.life.is_quitting = true;
        if self.is_asleep() {
            self.life.exit_status.get_or_insert(status);
        }
    }

    /// For a change that was made in a terminal. `is_revoked` ends the server at once if it needs a new sandbox.
    pub fn approvals_have_changed(&mut self, needs_new_sandbox: bool, is_revoked: bool) -> bool {
        let restarts = self.grants_have_changed(needs_new_sandbox, is_revoked);
        self.withdraw_settled_questions();
        self.advance();
        restarts
    }

    /// Returns whether a server that has served will be started again for it.
    pub(super) fn grants_have_changed(&mut self, needs_new_sandbox: bool, is_revoked: bool) -> bool {
        self.forget_settled();
        if is_revoked {
            self.notes.told.clear();
        }
        // One that may now listen on a port has to be there when a program connects, which is before the next call.
        if self.terms.is_lazy && self.host.is_eager() {
            self.terms.is_lazy = false;
            self.life.is_wanted |= self.is_asleep() || self.state == State::Stopping;
        }
        let offered = std::mem::take(&mut self.notes.offered_at_start);
        let (allowed, open): (Vec<_>, Vec<_>) =
            offered.into_iter().partition(|offer| self.host.standing(offer) == Standing::Allowed);
        self.notes.offered_at_start = open;
        let tries_again = self.stand_in.is_active() && (!is_revoked || !allowed.is_empty());
        if tries_again {
            self.stand_in.end();
            self.life.is_wanted = true;
        }
        if self.is_asleep() || self.state == State::Stopping || !needs_new_sandbox && allowed.is_empty() && !tries_again
        {
            return false;
        }
        if is_revoked || self.state == State::Starting {
            self.stop();
        } else {
            self.life.restart_due.get_or_insert(self.now);
        }
        self.life.has_been_ready
    }

    pub(super) fn awaits_restart(&self) -> bool {
        self.life.restart_due.is_some()
    }

    fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.is_sending_parts
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let is_idle = self.state == State::Running && !self.is_busy() && self.queue.is_empty() && self.life.has_served;
        let idle_stop = self.terms.idle_stop?;
        if !is_idle || self.replay.watches_resources() {
            return None;
        }
        self.life.last_active.checked_add(idle_stop)
    }

    pub(super) fn life_deadline(&self) -> Option<Instant> {
        let mut deadlines = vec![self.idle_deadline()];
        if self.awaits_handshake() {
            deadlines.push(self.life.next_stall_check);
        }
        if self.state == State::Running && !self.queue.is_empty() {
            deadlines.push(self.settles_at().or(self.life.restart_due.map(|since| since + WAIT_FOR_RESTART)));
        }
        deadlines.into_iter().flatten().min()
    }

    /// Does whatever the last input has made possible.
    pub(super) fn advance(&mut self) {
        self.ask_about_changes_at_once();
        if self.is_asleep() && self.life.exit_status.is_none() {
            if self.stand_in.is_active() {
                self.fail_queue("Bulkhead: the server is not running.");
            }
            if !self.queue.is_empty() || self.life.is_wanted && !self.life.client_has_ended {
                self.start();
            } else if self.life.client_has_ended {
                self.life.exit_status = Some(0);
            }
        }
        if self.state != State::Running {
            return;
        }
        let restart_due = if self.life.is_quitting { None } else { self.life.restart_due };
        if restart_due.is_some() && !self.is_busy() {
            return self.stop();
        }
        if self.settles_at().is_some() {
            return;
        }
        self.replay.settling = None;
        if self.is_sending_parts || restart_due.is_none_or(|since| since + WAIT_FOR_RESTART <= self.now) {
            while let Some(frame) = self.take_from_queue() {
                if !self.stand_in_takes(&frame) {
                    self.send_to_server(frame);
                }
            }
        }
        if self.idle_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.state = State::Stopping;
            self.host.stop();
        }
    }

    fn start(&mut self) {
        let patience = if self.life.has_served && !self.stand_in.has_been_active() {
            STALL_OF_LATER_START
        } else {
            STALL_OF_FIRST_START
        };
        self.life.next_stall_check = Some(self.now + patience);
        (self.life.is_wanted, self.life.is_untouched, self.life.last_active) = (false, true, self.now);
        self.notes.offered_at_start.clear();
        self.state = State::Starting;
        self.host.start();
        self.replay_handshake();
    }

    /// For a new sandbox.
    fn stop(&mut self) {
        self.life.is_wanted |= !self.terms.is_lazy || self.replay.watches_resources();
        self.state = State::Stopping;
        self.host.stop();
    }

    fn give_up_start(&mut self, failure: String) {
        self.life.failure = Some(failure);
        self.state = State::Stopping;
        self.host.stop();
    }

    pub(super) fn handshake_has_failed(&mut self, answer: &[u8]) {
        let why = inert::quoted(rpc::parse(answer)["error"]["message"].as_str().unwrap_or_default());
        self.give_up_start(format!("Bulkhead: the server has refused the client's handshake: {why}."));
    }

    /// For a server that has asked for a page, and so most likely waits for the user.
    pub(super) fn expect_stall(&mut self) {
        let soon = self.now + STALL_AFTER_PAGE;
        self.life.next_stall_check = Some(self.life.next_stall_check.map_or(soon, |at| at.min(soon)));
    }

    /// The user has a page open. If the server's start waits for that, so do the client's requests.
    pub(super) fn await_sign_in(&mut self) {
        self.forget_settled();
        if self.state == State::Starting {
            self.stand_in.end();
            self.life.awaits_sign_in = true;
        }
        self.life.next_stall_check = Some(self.now + TIME_TO_SIGN_IN);
    }

    /// Whether the server has asked for a page, which only this very process can take the answer of.
    fn has_page_waiting(&self) -> bool {
        self.notes.waiting.iter().any(|met| met.refusal.offer.as_ref().is_ok_and(|offer| offer.is_page))
    }

    pub(super) fn awaits_handshake(&self) -> bool {
        let has_first_requests = self.state == State::Running && !self.life.has_served && !self.calls.is_empty();
        !self.stand_in.is_active() && (self.state == State::Starting || has_first_requests)
    }

    pub(super) fn check_for_stall(&mut self) {
        if !self.awaits_handshake() || self.life.next_stall_check.is_none_or(|at| at > self.now) {
            return;
        }
        self.life.next_stall_check = Some(self.now + STALL_CHECKS);
        self.collect_at_start();
        if self.life.awaits_sign_in && !self.has_page_waiting() {
            return self.give_up_start(
                "Bulkhead: the server still waits for the user to sign in. Call again for a new page.".into(),
            );
        }
        if self.notes.waiting.iter().all(|met| met.refusal.weight != Weight::Refusal) {
            return;
        }
        let cause = if self.has_page_waiting() { "waits for the user to sign in" } else { "does not finish its start" };
        let failure = format!("Bulkhead: the server {cause}.");
        if self.life.has_served && !self.stand_in.has_been_active() && !self.has_page_waiting() {
            return self.give_up_start(failure);
        }
        // It may only be slow, so it runs on. Its answer to the handshake is the relay's from here on.
        let calls = std::mem::take(&mut self.calls);
        let has_initialize = calls.values().any(|call| call.request.method == INITIALIZE);
        if has_initialize || self.state == State::Starting {
            self.stand_in.begin(self.notes.waiting.clone(), failure.clone());
            self.state = State::Starting;
        }
        for (id, call) in calls {
            if call.request.is_handshake() {
                let purpose =
                    if call.request.method == INITIALIZE { OwnRequest::Handshake } else { OwnRequest::Ignored };
                self.own_requests.insert(id, purpose);
                self.fail(call, &failure);
            } else {
                self.calls.insert(id, call);
            }
        }
        if self.stand_in.is_active() {
            self.fail_queue(&failure);
        } else if self.calls.values().any(|call| !call.request.is_work()) && !self.has_page_waiting() {
            // With no handshake, nothing would tell when the server is ready after all.
            self.give_up_start(failure);
        }
    }

    /// All that the server has written must have been received before this.
    pub fn server_has_ended(&mut self, ending: &Ending) {
        if let Some(frame) = self.server_framer.finish() {
            self.server_has_sent(frame);
        }
        let (state, given_up) = (std::mem::replace(&mut self.state, State::Asleep), self.life.failure.take());
        let is_unasked = state != State::Stopping || given_up.is_some();
        let has_failed_to_start = is_unasked && (state != State::Running || !self.life.has_been_ready);
        self.forget_server();
        // The next start asks again, for a page of its own.
        let has_given_up_page = std::mem::take(&mut self.life.awaits_sign_in) || self.stand_in.has_page();
        if has_given_up_page {
            self.stand_in.end();
        }
        let failure = failure_text(given_up, ending, is_unasked);
        let is_over = self.life.is_quitting || self.life.client_has_ended && (is_unasked || self.queue.is_empty());

        let is_probe_only = !self.calls.is_empty() && self.calls.values().all(|call| call.request.method == DISCOVER);
        let is_first_start = !self.life.has_served || self.stand_in.has_been_active() && !self.life.has_been_ready;
        if has_failed_to_start && !self.life.is_quitting {
            self.collect_for_start(true);
            let is_explained = !self.notes.waiting.is_empty() || self.stand_in.has_been_active();
            let has_input = !self.life.client_has_ended || !self.calls.is_empty();
            if is_first_start && is_explained && !is_probe_only && has_input && !has_given_up_page {
                self.stand_in.begin(self.notes.waiting.clone(), failure.clone());
            }
        } else if self.calls.is_empty() && !is_over {
            let request = Request::new(rpc::Id::text(""), String::new(), &[]);
            let call = self.new_call(request);
            self.keep_for_next_answer(call, is_unasked);
        }
        // One at a time, so that each gets what the server was refused.
        while let Some((_, call)) = self.calls.pop_first() {
            self.fail(call, &failure);
        }
        if has_failed_to_start && !is_probe_only || is_over {
            self.fail_queue(&failure);
        }
        if self.life.has_been_ready && !has_failed_to_start {
            self.notes.state_is_new = !std::mem::take(&mut self.life.restart_is_told);
        }
        if self.stand_in.is_active() {
            self.notes.waiting.clear();
        }
        // Without a session, the client is better served by the end that it would see with no relay.
        if is_over || is_unasked && !self.life.has_served && !self.stand_in.is_active() && !is_probe_only {
            self.life.exit_status = Some(if is_unasked || self.life.is_quitting { ending.status } else { 0 });
        }
        self.advance();
    }

    /// Drops all that only the ended server could have used.
    fn forget_server(&mut self) {
        self.to_server = Outbox::default();
        self.own_requests.clear();
        self.notes.waiting.retain(|met| !met.refusal.offer.as_ref().is_ok_and(|offer| offer.is_page));
        self.life.restart_due = None;
        // No other server can use the rest of a line whose start this one has had.
        if std::mem::take(&mut self.is_sending_parts) {
            self.is_dropping_parts = true;
            while self.is_dropping_parts
                && let Some(frame) = self.take_from_queue()
            {
                self.client_has_sent(frame);
            }
        }
        self.abandoned_requests = std::mem::take(&mut self.servers_requests);
        for id in &self.abandoned_requests {
            let params = json!({ "requestId": id.value(), "reason": "the server has ended" });
            self.to_client.push(rpc::notification(CANCELLED, params));
        }
    }

    fn fail(&mut self, mut call: Call, failure: &str) {
        if self.stand_in_answers(&call.request) {
            self.log_call(&mut call);
        } else {
            let answer = call.request.answer_with_text(failure, true);
            self.deliver(call, answer, true);
        }
    }

    fn fail_queue(&mut self, failure: &str) {
        // The first answer would take them all.
        let met = self.notes.waiting.clone();
        while let Some(frame) = self.take_from_queue() {
            self.is_dropping_parts = matches!(frame, Frame::Part(_));
            for request in frame.requests() {
                let mut call = self.new_call(request);
                call.met.clone_from(&met);
                self.fail(call, failure);
            }
        }
    }
}

fn failure_text(given_up: Option<String>, ending: &Ending, is_unasked: bool) -> String {
    let mut text = match given_up {
        Some(failure) => failure,
        None if is_unasked => {
            format!("Bulkhead: the server has ended with status {} before it answered.", ending.status)
        }
        None => "Bulkhead: the server was stopped before it answered, since its grants have changed.".into(),
    };
    if is_unasked && !ending.last_words.is_empty() {
        text += " Its log ends with these lines:";
        for line in &ending.last_words {
            text += &format!("\n  {}", inert::quoted(line));
        }
    }
    text
}
