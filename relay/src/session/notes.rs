//! Which refusals go with which answer.

use std::collections::BTreeSet;
use std::time::Instant;

use super::{Call, Session};
use crate::host::{Host, Occasion, Offer, Refusal, Weight};
use crate::note::{self, Manner, Met, Note, Outcome, STATE_IS_NEW, When};
use crate::rpc::{self, CLIENT_KEY, NO_SUCH_METHOD, Request};

/// Of the refusals that wait for an answer, and of those that are remembered as told.
const MAX_KEPT: usize = 1000;

#[derive(Default)]
pub(super) struct Notes {
    /// From the server's start, and from calls whose answers had no room for a note.
    pub waiting: Vec<Met>,
    pub told: BTreeSet<String>,
    /// Whether the model has yet to hear that the server has been started again.
    pub state_is_new: bool,
    /// For what the running server was refused at its start. It may never try that again.
    pub offered_at_start: Vec<Offer>,
    /// What the user has heard of while its call was still running.
    pub raised_early: Vec<Offer>,
    pub slow_calls_checked: Option<Instant>,
}

pub(super) fn add(list: &mut Vec<Met>, refusal: &Refusal, when: When) {
    match list.iter().position(|met| met.refusal.attempt == refusal.attempt) {
        Some(at) => list[at] = Met { refusal: refusal.clone(), when },
        None if list.len() < MAX_KEPT => list.push(Met { refusal: refusal.clone(), when }),
        None => {}
    }
}

impl<H: Host> Session<H> {
    pub(super) fn collect_at_start(&mut self) {
        if self.host.has_news() {
            self.collect_for_start(false);
        }
    }

    pub(super) fn collect_for_start(&mut self, has_failed: bool) {
        for refusal in self.host.collect(Occasion { has_failed, is_start: true, arguments: Vec::new() }) {
            self.notes.offered_at_start.extend(refusal.offer.clone());
            add(&mut self.notes.waiting, &refusal, When::Start);
        }
    }

    /// `call` is no longer among those with the server.
    pub(super) fn collect_for(&mut self, call: &mut Call, has_failed: bool) {
        // Nothing announces a refused thread, so a failure is always looked into.
        if has_failed || self.host.has_news() {
            let mut arguments = call.request.arguments();
            arguments.extend(self.calls.values().take(8).flat_map(|other| other.request.arguments()));
            for refusal in self.host.collect(Occasion { has_failed, is_start: false, arguments }) {
                for each in self.calls.values_mut().chain([&mut *call]) {
                    add(&mut each.met, &refusal, When::ThisCall);
                }
            }
        }
        // Only now has the supervisor told of the hosts that just the observer saw.
        self.log_call(call);
    }

    pub(super) fn keep_for_next_answer(&mut self, mut call: Call, has_failed: bool) {
        self.collect_for(&mut call, has_failed);
        for met in call.met.iter().filter(|met| met.refusal.weight != Weight::Probe) {
            add(&mut self.notes.waiting, &met.refusal, When::EarlierCall);
        }
    }

    /// Gives the client an answer, now or after a question, with a note if the server has been refused something.
    pub(super) fn deliver(&mut self, mut call: Call, answer: Vec<u8>, has_failed: bool) {
        let request = &call.request;
        if request.is_handshake() && !has_failed {
            self.collect_at_start();
        }
        let is_refusable =
            request.method != rpc::DISCOVER && (!has_failed || rpc::parse(&answer)["error"]["code"] != NO_SUCH_METHOD);
        if !is_refusable || !has_failed && !request.expects_tool_result() {
            if request.is_work() || !call.met.is_empty() {
                self.keep_for_next_answer(call, false);
            }
            return self.to_client.push(answer);
        }
        self.collect_for(&mut call, has_failed);
        if call.met.is_empty()
            && self.notes.waiting.is_empty()
            && !self.notes.state_is_new
            && self.terms.caveats.is_empty()
            && !self.pinning.is_untold
        {
            return self.to_client.push(answer);
        }
        let manner = Manner { makes_error: false, replaces_structure: false };
        if note::attach(&answer, "", manner).is_none() {
            self.keep_for_next_answer(call, false);
            return self.to_client.push(answer);
        }
        let note = self.choose_note(call.met, has_failed);
        if !call.request.is_work() {
            // A client shows such an error to its user at most, so the model has yet to hear of it.
            for met in &note.met {
                add(&mut self.notes.waiting, &met.refusal, When::Start);
            }
        } else if self.notes.told.len() < MAX_KEPT {
            self.notes.told.extend(note.met.iter().map(|met| met.refusal.attempt.clone()));
        }
        if note.met.is_empty() {
            self.ask_about_changes_or_tell(call.request, answer);
        } else {
            self.ask_or_tell(call.request, answer, note);
        }
    }

    /// A refusal is told once, and again with each call that fails on it.
    fn choose_note(&mut self, of_call: Vec<Met>, has_failed: bool) -> Note {
        let mut all = std::mem::take(&mut self.notes.waiting);
        for met in of_call {
            add(&mut all, &met.refusal, met.when);
        }
        all.sort_by_key(|met| met.when != When::ThisCall);
        let (probes, refusals): (Vec<Met>, Vec<Met>) =
            all.into_iter().partition(|met| met.refusal.weight == Weight::Probe);
        let mut met = refusals;
        if has_failed && met.is_empty() {
            met = probes;
        } else {
            self.notes.waiting.extend(probes.into_iter().filter(|probe| probe.when == When::Start));
        }
        // Each lost write is more lost work, until the user has decided.
        let is_lost = |refusal: &Refusal| refusal.weight == Weight::LostWrite && refusal.offer.is_ok();
        met.retain(|met| {
            has_failed
                || met.refusal.is_asked_for
                || is_lost(&met.refusal)
                || !self.notes.told.contains(&met.refusal.attempt)
        });
        Note { met, has_failed }
    }

    /// It never makes an error of a success, so a client that shows only a structure does not show it.
    pub(super) fn with_remarks(&mut self, request: &Request, answer: Vec<u8>) -> Vec<u8> {
        if !request.expects_tool_result() {
            return answer;
        }
        let mut remarks = std::mem::take(&mut self.terms.caveats);
        if std::mem::take(&mut self.notes.state_is_new) {
            remarks.push(STATE_IS_NEW.into());
        }
        remarks.extend(self.take_remark_on_changes());
        if remarks.is_empty() {
            return answer;
        }
        let manner = Manner { makes_error: false, replaces_structure: false };
        note::attach(&answer, &format!("Bulkhead: {}", remarks.join(" ")), manner).unwrap_or(answer)
    }

    pub(super) fn with_note(&mut self, request: &Request, answer: Vec<u8>, note: &Note, outcome: &Outcome) -> Vec<u8> {
        let params = request.params();
        let client = self.replay.initialize().map_or(&params["_meta"][CLIENT_KEY], |first| &first["clientInfo"]);
        let shows_text_beside_structure = client["name"].as_str().is_some_and(|name| name.starts_with("gemini-cli"));
        let manner = Manner { makes_error: note.has_lost_write(), replaces_structure: !shows_text_beside_structure };
        let answer = self.with_remarks(request, answer);
        if note.met.is_empty() {
            return answer;
        }
        note::attach(&answer, &note.text(&self.terms.name, outcome), manner).unwrap_or(answer)
    }
}
