//! A server may try a refused host again and again, for longer than its client waits. No answer then comes that a note could
//! go with, so the user is asked while the call still runs.

use std::time::{Duration, Instant};

use super::notes::add;
use super::{Session, State};
use crate::host::{Host, Occasion, Standing, Weight};
use crate::note::{Met, Note, When};

/// Clients give a call a minute or more.
const SLOW: Duration = Duration::from_secs(20);
/// The user may be asked again about an older one.
const MAX_RAISED: usize = 100;

impl<H: Host> Session<H> {
    pub(super) fn slow_call_deadline(&self) -> Option<Instant> {
        let has_work = self.state == State::Running && self.calls.values().any(|call| call.request.is_work());
        let since = self.life.last_active.max(self.notes.slow_calls_checked.unwrap_or(self.life.last_active));
        has_work.then_some(since + SLOW)
    }

    pub(super) fn check_slow_calls(&mut self) {
        if self.slow_call_deadline().is_none_or(|deadline| deadline > self.now) {
            return;
        }
        self.notes.slow_calls_checked = Some(self.now);
        if !self.host.has_news() {
            return;
        }
        let arguments = self.calls.values().take(8).flat_map(|call| call.request.arguments()).collect();
        let mut met = Vec::new();
        for refusal in self.host.collect(Occasion { has_failed: false, is_start: false, arguments }) {
            for call in self.calls.values_mut() {
                add(&mut call.met, &refusal, When::ThisCall);
            }
            let is_new = refusal.offer.as_ref().is_ok_and(|offer| !self.notes.raised_early.contains(offer));
            if refusal.weight == Weight::Refusal && is_new {
                add(&mut met, &refusal, When::ThisCall);
            }
        }
        let offers = Note { met, has_failed: false }.offers();
        if !offers.is_empty() && !self.ask_at_once(&offers, None) {
            self.host.leave_open(&offers, self.terms.may_ask);
        }
        let raised = &mut self.notes.raised_early;
        raised.extend(offers);
        raised.drain(..raised.len().saturating_sub(MAX_RAISED));
    }

    /// For the note of a call that the user was asked about while it ran.
    pub(super) fn leave_out_what_was_decided_early(&mut self, note: &mut Note) {
        // The rest of the call ran without what the user has allowed, and so met things that the next will not need.
        let was_raised = |met: &Met| met.refusal.offer.as_ref().is_ok_and(|it| self.notes.raised_early.contains(it));
        if self.awaits_restart() && note.met.iter().any(was_raised) {
            note.met.retain(|met| was_raised(met) || met.refusal.weight == Weight::LostWrite);
        }
        let (host, raised) = (&mut self.host, &self.notes.raised_early);
        let mut still_open = note.met.clone();
        still_open.retain(|met| {
            !met.refusal.offer.as_ref().is_ok_and(|it| raised.contains(it) && host.standing(it) != Standing::Open)
        });
        if still_open.iter().any(|met| met.refusal.offer.is_ok()) {
            note.met = still_open;
        }
    }
}
