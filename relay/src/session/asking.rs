//! Holds an answer back while the client asks its user.
//!
//! A question is known by a token with the session's secret in it, which no server ever sees. With `initialize` it is the
//! id of a request to the client. Without, it is the `requestState` that the client sends back with its call. Each serves
//! once.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Session;
use super::notes::add;
use crate::host::{Decision, Host, Offer, Refusal, Standing};
use crate::note::{Note, Outcome, When};
use crate::pins::Definition;
use crate::question::{self, Allowance, ELICIT};
use crate::rpc::{self, CANCELLED, CAPABILITIES_KEY, Id, Request};

/// Then the question is withdrawn, and the answer goes to the model with the command in its note.
const PATIENCE: Duration = Duration::from_secs(300);
/// No person declines this quickly.
const BY_ITSELF: Duration = Duration::from_secs(1);
/// Each may hold a large answer.
const MAX_HELD: usize = 8;
/// The key of the question among a result's `inputRequests`.
const INPUT_KEY: &str = "bulkhead";

#[derive(Default)]
pub(super) struct Questions {
    open: Vec<Question>,
    allowance: Allowance,
    asked: u64,
}

struct Question {
    token: String,
    offers: Vec<Offer>,
    asked_at: Instant,
    /// If so, its call has been answered with the question, and the client calls again.
    is_stateless: bool,
    held: Vec<Held>,
    /// Set if it was asked as soon as the server wanted this page.
    page: Option<Refusal>,
    /// What it shows, if it is about definitions. It has no offers then.
    changes: Vec<Definition>,
}

struct Held {
    request: Request,
    answer: Vec<u8>,
    note: Note,
}

impl Questions {
    fn awaited(&self) -> impl Iterator<Item = &Question> {
        self.open.iter().filter(|question| !question.is_stateless)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.awaited().map(|question| question.asked_at + PATIENCE).min()
    }

    /// Whether the client waits for the answer to `id`, and that waits for the user.
    pub fn holds(&self, id: &Id) -> bool {
        self.awaited().flat_map(|question| &question.held).any(|held| held.request.id == *id)
    }

    /// The question stays, since the user may be looking at it. Returns whether there was such an answer.
    pub fn drop_held(&mut self, id: &Id) -> bool {
        let was_held = self.holds(id);
        for question in self.open.iter_mut().filter(|question| !question.is_stateless) {
            question.held.retain(|held| held.request.id != *id);
        }
        was_held
    }

    /// Makes room by forgetting a question that its client has not come back for.
    fn has_room(&mut self, now: Instant) -> bool {
        let held = |open: &[Question]| open.iter().map(|question| question.held.len()).sum::<usize>();
        if held(&self.open) >= MAX_HELD
            && let Some(oldest) = self.open.iter().position(|it| it.is_stateless && it.asked_at + PATIENCE <= now)
        {
            self.open.remove(oldest);
        }
        held(&self.open) < MAX_HELD
    }
}

impl<H: Host> Session<H> {
    pub(super) fn ask_or_tell(&mut self, request: Request, answer: Vec<u8>, mut note: Note) {
        self.leave_out_what_was_decided_early(&mut note);
        let (offers, params) = (note.offers(), request.params());
        let is_stateless = !self.replay.has_initialize();
        let capabilities =
            self.replay.initialize().map_or(&params["_meta"][CAPABILITIES_KEY], |first| &first["capabilities"]);
        let has_form = question::shows_forms(capabilities) && request.is_work() && !self.life.client_has_ended;
        let may_ask = self.terms.may_ask && !offers.is_empty();
        let held = Held { request, answer, note };
        if self.awaits_restart()
            && !offers.is_empty()
            && offers.iter().all(|it| self.host.standing(it) == Standing::Allowed)
        {
            let outcome =
                if self.calls.is_empty() { Outcome::Allowed { restarts: true } } else { Outcome::AwaitsRestart };
            return self.release(held, &outcome);
        }
        if !offers.is_empty() && offers.iter().all(|offer| self.notes.raised_early.contains(offer)) {
            match self.settled_outcome(&offers) {
                // The server has tried again, and got through.
                Some(Outcome::Allowed { .. }) if !held.note.has_failed && !held.note.has_lost_write() => {
                    return self.to_client.push(held.answer);
                }
                Some(outcome) => return self.release(held, &outcome),
                None => {}
            }
        }
        if may_ask && has_form && self.questions.has_room(self.now) {
            let is_same = |open: &&mut Question| !open.is_stateless && open.offers == offers;
            if let Some(open) = self.questions.open.iter_mut().find(is_same) {
                return open.held.push(held);
            }
            if self.questions.allowance.take(self.now) {
                self.host.leave_open(&offers, false);
                return self.ask(offers, Some(held), is_stateless);
            }
        }
        if !offers.is_empty() {
            self.host.leave_open(&offers, may_ask && !has_form);
        }
        self.release(held, &Outcome::Open);
    }

    /// Asks with no answer held. Only a client of the era of `initialize` can be asked so. Returns whether it has.
    pub(super) fn ask_at_once(&mut self, offers: &[Offer], page: Option<&Refusal>) -> bool {
        let has_form = self.replay.initialize().is_some_and(|first| question::shows_forms(&first["capabilities"]));
        let is_listening = self.replay.is_initialized && !self.life.client_has_ended;
        if !has_form || !is_listening || !self.terms.may_ask || self.stand_in.is_active() {
            return false;
        }
        if self.questions.awaited().any(|open| open.offers == offers) {
            return true;
        }
        if !self.questions.allowance.take(self.now) {
            return false;
        }
        self.host.leave_open(offers, false);
        self.ask(offers.to_vec(), None, false);
        if let Some(asked) = self.questions.open.last_mut() {
            asked.page = page.cloned();
        }
        true
    }

    /// A client of the era of `initialize` is asked as soon as it listens. Any other has to make a call first.
    pub(super) fn ask_about_changes_at_once(&mut self) {
        let is_open = self.questions.awaited().any(|open| !open.changes.is_empty());
        if self.pinning.is_unasked && self.replay.is_initialized && !is_open {
            let capabilities = self.replay.initialize().map(|first| first["capabilities"].clone()).unwrap_or_default();
            if let Some((form, changes)) = self.take_question_on_changes(&capabilities) {
                self.send_form(form, Vec::new(), changes, None, false);
            }
        }
    }

    /// For an answer that has no note.
    pub(super) fn ask_about_changes_or_tell(&mut self, request: Request, answer: Vec<u8>) {
        let held = Held { request, answer, note: Note { met: Vec::new(), has_failed: false } };
        let is_its_turn = self.pinning.is_unasked && !self.replay.has_initialize() && held.request.is_work();
        if is_its_turn
            && self.questions.has_room(self.now)
            && let Some((form, changes)) =
                self.take_question_on_changes(&held.request.params()["_meta"][CAPABILITIES_KEY])
        {
            return self.send_form(form, Vec::new(), changes, Some(held), true);
        }
        self.release(held, &Outcome::Open);
    }

    fn take_question_on_changes(&mut self, capabilities: &Value) -> Option<(Value, Vec<Definition>)> {
        self.pinning.is_unasked = false;
        if !self.terms.may_ask || self.life.client_has_ended || !self.questions.allowance.take(self.now) {
            return None;
        }
        let form = if question::shows_forms(capabilities) { self.form_for_changes() } else { None };
        if form.is_none() {
            self.host.announce_changes();
        }
        form
    }

    fn ask(&mut self, offers: Vec<Offer>, held: Option<Held>, is_stateless: bool) {
        let form = question::form(&self.host.describe(), &offers);
        self.send_form(form, offers, Vec::new(), held, is_stateless);
    }

    fn send_form(
        &mut self,
        form: Value,
        offers: Vec<Offer>,
        changes: Vec<Definition>,
        held: Option<Held>,
        is_stateless: bool,
    ) {
        self.questions.asked += 1;
        let token = format!("bulkhead-{}-{}", self.terms.secret, self.questions.asked);
        self.to_client.push(match &held {
            Some(held) if is_stateless => {
                let inputs = json!({ INPUT_KEY: { "method": ELICIT, "params": form } });
                let result = json!({ "resultType": "input_required", "inputRequests": inputs, "requestState": token });
                rpc::result(&held.request.id, result)
            }
            _ => rpc::request(&Id::text(&token), ELICIT, &form),
        });
        let held = held.into_iter().collect();
        self.questions.open.push(Question {
            token,
            offers,
            asked_at: self.now,
            is_stateless,
            held,
            page: None,
            changes,
        });
    }

    /// The model has yet to hear of a page that was asked about at once, and has not been opened.
    fn keep_unopened_page(&mut self, question: &Question, outcome: &Outcome) {
        let Some(refusal) = &question.page else { return };
        if let Outcome::NotApplied(why) = outcome {
            self.host.say(&format!("cannot open the page: {why}\n  to try again, run: {}", question.offers[0].command));
            self.host.leave_open(&question.offers, true);
        }
        if matches!(outcome, Outcome::Open | Outcome::NotApplied(_)) {
            add(&mut self.notes.waiting, refusal, When::EarlierCall);
        }
    }

    fn release(&mut self, Held { request, answer, note }: Held, outcome: &Outcome) {
        let answer = self.with_note(&request, answer, &note, outcome);
        self.to_client.push(answer);
    }

    /// For any line of the client's that has the session's secret in it.
    pub(super) fn question_is_answered(&mut self, line: &[u8]) {
        let message = rpc::parse(line);
        let call = Id::of(&message["id"])
            .zip(message["method"].as_str())
            .map(|(id, method)| Request::new(id, method.into(), line));
        let (token, result) = match &call {
            Some(_) => (&message["params"]["requestState"], &message["params"]["inputResponses"][INPUT_KEY]),
            None => (&message["id"], &message["result"]),
        };
        let at = self.questions.open.iter().position(|it| *token == *it.token && it.is_stateless == call.is_some());
        let Some(question) = at.map(|at| self.questions.open.remove(at)) else {
            if let Some(call) = call {
                let text =
                    "Bulkhead: this request answers a question that is no longer open. The server has not had it.";
                self.to_client.push(call.answer_with_text(text, true));
            }
            return;
        };
        let outcome = self.apply_answer(&question, result);
        self.keep_unopened_page(&question, &outcome);
        for mut held in question.held {
            // The server has run this call already, so the client gets that answer under its new id.
            if let Some(call) = &call {
                let again = rpc::body(&held.answer).and_then(|body| rpc::with_id(&call.id, &body));
                held.answer =
                    again.unwrap_or_else(|| call.answer_with_text("Bulkhead: the answer cannot be read.", true));
            }
            self.release(held, &outcome);
        }
    }

    fn apply_answer(&mut self, question: &Question, result: &Value) -> Outcome {
        if !question.changes.is_empty() {
            self.decide_changes(&question.changes, result);
            return Outcome::Open;
        }
        let Some(decision) = question::decision(result) else {
            let had_no_user = self.now < question.asked_at + BY_ITSELF;
            return self.settled_outcome(&question.offers).unwrap_or_else(|| {
                self.host.leave_open(&question.offers, had_no_user);
                Outcome::Open
            });
        };
        match self.host.decide(&question.offers, decision) {
            Err(why) => Outcome::NotApplied(why),
            Ok(_) if decision == Decision::Deny => {
                self.forget_settled();
                Outcome::Denied
            }
            Ok(false) if question.offers.iter().all(|offer| offer.is_page) => {
                self.await_sign_in();
                Outcome::Allowed { restarts: false }
            }
            Ok(needs_new_sandbox) => {
                let restarts = self.grants_have_changed(needs_new_sandbox, false);
                // This note says it, so the next need not.
                self.life.restart_is_told |= restarts;
                Outcome::Allowed { restarts }
            }
        }
    }

    /// `None` while any of the offers is open.
    fn settled_outcome(&mut self, offers: &[Offer]) -> Option<Outcome> {
        let standings: Vec<Standing> = offers.iter().map(|offer| self.host.standing(offer)).collect();
        if standings.iter().all(|standing| *standing == Standing::Allowed) {
            Some(Outcome::Allowed { restarts: false })
        } else if standings.iter().all(|standing| *standing == Standing::Denied) {
            Some(Outcome::Denied)
        } else {
            None
        }
    }

    /// Withdraws each question for which `outcome` has one, and lets its answers go.
    fn withdraw_questions(&mut self, outcome: impl Fn(&mut Self, &Question) -> Option<Outcome>) {
        for question in std::mem::take(&mut self.questions.open) {
            let outcome = if question.is_stateless { None } else { outcome(self, &question) };
            let Some(outcome) = outcome else {
                self.questions.open.push(question);
                continue;
            };
            self.to_client.push(rpc::notification(CANCELLED, json!({ "requestId": question.token })));
            self.keep_unopened_page(&question, &outcome);
            for held in question.held {
                self.release(held, &outcome);
            }
        }
    }

    pub(super) fn expire_questions(&mut self) {
        self.withdraw_questions(|session, question| {
            let is_over = session.life.client_has_ended || question.asked_at + PATIENCE <= session.now;
            is_over.then_some(Outcome::Open)
        });
    }

    pub(super) fn withdraw_settled_questions(&mut self) {
        self.withdraw_questions(|session, question| {
            if question.changes.is_empty() {
                return session.settled_outcome(&question.offers);
            }
            let is_held_back = |shown: &Definition| session.pinning.held_back.contains(shown);
            (!question.changes.iter().any(is_held_back)).then_some(Outcome::Open)
        });
    }

    /// What the user has allowed or denied by now is not told any more.
    pub(super) fn forget_settled(&mut self) {
        let host = &mut self.host;
        self.notes.waiting.retain(|met| match &met.refusal.offer {
            Ok(offer) => host.standing(offer) == Standing::Open,
            Err(_) => true,
        });
        for call in self.calls.values_mut() {
            call.met.retain(|met| {
                !met.refusal.offer.as_ref().is_ok_and(|it| it.is_page && host.standing(it) != Standing::Open)
            });
        }
    }
}
