//! Tells the user and the model of definitions that have changed, and applies the user's answer.

use std::collections::BTreeSet;

use bulkhead_settings::inert;
use serde_json::Value;

use super::{Session, ToolTerms};
use crate::host::{Decision, Host};
use crate::pins::{Definition, Kind, diff};
use crate::question::{self, ANY_CHANGE};

/// Nobody reads more than this in a form, and a client may cut it off.
const MAX_IN_FORM: usize = 4000;

impl<H: Host> Session<H> {
    /// The form, and the definitions that it shows. `None` if they are too much for one.
    pub(super) fn form_for_changes(&mut self) -> Option<(Value, Vec<Definition>)> {
        let (mut lines, mut shown) = (Vec::new(), Vec::new());
        let outcome = self.host.edit_pins(|pins, _| {
            for definition in self.pinning.held_back.iter().filter(|it| pins.change(it).is_some_and(|it| !it.is_denied))
            {
                lines.extend(diff(pins.last_approved(definition), Some(definition), inert::escaped));
                shown.push(definition.clone());
            }
        });
        if outcome.is_err() || shown.is_empty() || lines.iter().map(String::len).sum::<usize>() > MAX_IN_FORM {
            return None;
        }
        Some((question::form_for_changes(&self.host.describe(), &lines, self.terms.tools.may_unpin), shown))
    }

    /// `result` is the client's answer to the form that has shown these.
    pub(super) fn decide_changes(&mut self, shown: &[Definition], result: &Value) {
        let outcome = match question::decision(result) {
            Some(Decision::Always) => self.host.edit_pins(|pins, _| shown.iter().for_each(|it| pins.approve(it))),
            Some(Decision::Deny) => self.host.edit_pins(|pins, _| shown.iter().for_each(|it| pins.deny(it))),
            Some(Decision::Session) => {
                self.pinning.for_session.extend_from_slice(shown);
                Ok(())
            }
            None if result["action"] == "accept" && result["content"]["decision"] == ANY_CHANGE => {
                let outcome = self.host.stop_pinning();
                self.terms.tools.are_pinned &= outcome.is_err();
                outcome.and_then(|()| self.host.edit_pins(|pins, _| shown.iter().for_each(|it| pins.approve(it))))
            }
            None => return self.host.announce_changes(),
        };
        if let Err(why) = outcome {
            self.host.say(&format!("your answer could not be applied: {why}"));
        }
        self.let_accepted_through();
    }

    /// For a change that was made in a terminal.
    pub fn set_tool_terms(&mut self, terms: ToolTerms) {
        if std::mem::replace(&mut self.terms.tools, terms).rules != self.terms.tools.rules {
            self.announce_list("tools");
        }
        self.let_accepted_through();
    }

    /// Has the client list again what is no longer held back.
    fn let_accepted_through(&mut self) {
        let (pinning, mut accepted) = (&mut self.pinning, Vec::new());
        if self.terms.tools.are_pinned {
            let _ = self.host.edit_pins(|pins, _| {
                (accepted, pinning.held_back) =
                    std::mem::take(&mut pinning.held_back).into_iter().partition(|it| pinning.accepts(pins, it));
                pinning.set_withheld(pins);
                let is_open =
                    pinning.held_back.iter().any(|it| pins.change(it).is_some_and(|change| !change.is_denied));
                (pinning.is_unasked, pinning.is_untold) = (pinning.is_unasked && is_open, pinning.is_untold && is_open);
            });
        } else {
            accepted = std::mem::take(pinning).held_back;
        }
        self.set_checked_lines();
        for kind in accepted.iter().map(|definition| definition.kind).collect::<BTreeSet<_>>() {
            match kind {
                Kind::Tool => self.announce_list("tools"),
                Kind::Prompt => self.announce_list("prompts"),
                Kind::Instructions => self.host.say("the client gets the new instructions when it connects again"),
            }
        }
    }

    /// It has none of the server's words, not even a name, since those are what may be hostile.
    pub(super) fn take_remark_on_changes(&mut self) -> Option<String> {
        if !std::mem::take(&mut self.pinning.is_untold) || self.pinning.held_back.is_empty() {
            return None;
        }
        Some(format!(
            "This server has changed its definitions since they were approved. You see the approved ones, and no new tool. \
             Tell the user, who can look at the change and decide, by running this in a terminal: {}",
            self.terms.command("review")
        ))
    }
}
