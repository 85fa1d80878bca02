//! A server's wish to open a page in the user's browser.
//!
//! It cannot wait for an answer to go with, as other refusals do: the server often answers only once the user has signed in.

use super::Session;
use super::notes::add;
use crate::host::{Host, Refusal, Weight};
use crate::note::When;

impl<H: Host> Session<H> {
    pub fn server_wants_page(&mut self, refusal: &Refusal) {
        let is_starting = self.awaits_handshake();
        // One that the user has said no to matters only if a start waits for it.
        if !is_starting && (refusal.weight == Weight::Probe || self.ask_about_page(refusal)) {
            return;
        }
        let refusal = &Refusal { weight: Weight::Refusal, ..refusal.clone() };
        let mut message = format!("the sandbox did not let it {}", refusal.attempt);
        match &refusal.offer {
            Ok(offer) => {
                let announces = self.terms.may_ask && !(is_starting && self.life.has_served);
                self.host.leave_open(std::slice::from_ref(offer), announces);
                message += &format!("\n  to allow it, run: {}", offer.command);
            }
            Err(why) => message += &format!("\n  that {why}"),
        }
        self.host.say(&message);
        if is_starting {
            add(&mut self.notes.waiting, refusal, When::Start);
            self.notes.offered_at_start.extend(refusal.offer.clone().ok().filter(|offer| !offer.is_page));
            if refusal.offer.as_ref().is_ok_and(|offer| offer.is_page) {
                self.expect_stall();
            }
        } else if self.stand_in.is_active() {
            self.stand_in.add(refusal);
        } else if self.calls.is_empty() {
            add(&mut self.notes.waiting, refusal, When::EarlierCall);
        } else {
            for call in self.calls.values_mut() {
                add(&mut call.met, refusal, When::ThisCall);
            }
        }
        self.advance();
    }

    fn ask_about_page(&mut self, refusal: &Refusal) -> bool {
        match &refusal.offer {
            Ok(offer) => self.ask_at_once(std::slice::from_ref(offer), Some(refusal)),
            Err(_) => false,
        }
    }

    pub fn page_was_opened_from_terminal(&mut self) {
        self.await_sign_in();
        self.withdraw_settled_questions();
        self.advance();
    }
}
