//! What the client gets to see of a server's tools, prompts and instructions.
//!
//! An answer is known by what it holds and not by its id, since a client may take `"7"` for the answer to `7`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bulkhead_settings::pairs::loose_name;
use serde_json::{Map, Value};

use super::Session;
use crate::framing::{Checked, Envelope};
use crate::host::Host;
use crate::pins::{Definition, Kind, PinPlace, Pins};
use crate::rpc::{self, INTERNAL_ERROR};

/// A first list may come in pages, and some servers add tools just after their start.
const TIME_FOR_FIRST_LIST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pinning {
    /// Until when each kind's first list goes on, and the names that it has had. The first call ends them all.
    pub first_lists: BTreeMap<Kind, (Instant, BTreeSet<String>)>,
    /// What the user has accepted until the client ends.
    pub for_session: Vec<Definition>,
    /// What the client has not been shown as the server gave it.
    pub held_back: Vec<Definition>,
    /// The names of which no definition is approved.
    pub withheld: BTreeSet<(Kind, String)>,
    is_loaded: bool,
    /// Whether the user, and the model, have yet to hear of something in `held_back`.
    pub is_unasked: bool,
    pub is_untold: bool,
}

impl Pinning {
    /// Returns what the client is shown in place of `items`.
    fn screen(&mut self, pins: &mut Pins, place: &PinPlace, kind: Kind, items: Vec<Value>, now: Instant) -> Vec<Value> {
        // A server that lacks a grant or a login may list no tool at all.
        if (kind != Kind::Tool || !items.is_empty()) && pins.take_first_list(&place.entry, kind) {
            self.first_lists.insert(kind, (now + TIME_FOR_FIRST_LIST, BTreeSet::new()));
            pins.server.clone_from(&place.server);
        }
        let mut shown = Vec::new();
        for item in items {
            if pins.is_full() {
                break;
            }
            let definition = Definition::new(kind, item, &place.working_folder);
            let first_list = self.first_lists.get_mut(&kind).filter(|(end, _)| now < *end);
            if first_list.is_some_and(|(_, names)| names.insert(definition.name.clone()))
                && pins.change(&definition).is_none()
            {
                pins.approve(&definition);
            }
            if self.accepts(pins, &definition) {
                self.held_back.retain(|own| !own.is_for_same_thing(&definition));
                shown.push(definition.value);
                continue;
            }
            pins.hold_back(&definition);
            shown.extend(pins.last_approved(&definition).map(|approved| approved.value.clone()));
            if !self.held_back.iter().any(|own| own.says_same_as(&definition)) {
                let is_new = pins.change(&definition).is_some_and(|change| !change.is_denied);
                (self.is_unasked, self.is_untold) = (self.is_unasked || is_new, self.is_untold || is_new);
                self.held_back.retain(|own| !own.is_for_same_thing(&definition));
                self.held_back.push(definition);
            }
        }
        self.set_withheld(pins);
        shown
    }

    pub fn accepts(&self, pins: &Pins, definition: &Definition) -> bool {
        pins.is_approved(definition) || self.for_session.iter().any(|own| own.says_same_as(definition))
    }

    pub fn set_withheld(&mut self, pins: &Pins) {
        let is_known = |it: &Definition| {
            pins.last_approved(it).is_some() || self.for_session.iter().any(|own| own.is_for_same_thing(it))
        };
        let unknown = pins.changes.iter().map(|change| &change.definition).filter(|it| !is_known(it));
        (self.withheld, self.is_loaded) = (unknown.map(|it| (it.kind, it.name.clone())).collect(), true);
    }
}

impl<H: Host> Session<H> {
    /// For a client that calls a tool without having listed any.
    pub(super) fn load_withheld(&mut self) {
        if self.terms.tools.are_pinned && !self.pinning.is_loaded {
            let _ = self.host.edit_pins(|pins, _| self.pinning.set_withheld(pins));
            self.set_checked_lines();
        }
    }

    pub(super) fn screens(&self) -> bool {
        self.server_framer.checked == Checked::Definitions
    }

    /// What the client gets in place of a line with definitions. `None` if that is the line itself.
    pub(super) fn screened(&mut self, line: &[u8], envelopes: &[Envelope]) -> Option<Vec<u8>> {
        if !self.screens() || !envelopes.iter().any(|envelope| envelope.has_definitions) {
            return None;
        }
        self.screen_line(line).unwrap_or_else(|why| Some(self.leave_out(envelopes, &why)))
    }

    /// Returns the errors that the client gets in place of the answers.
    pub(super) fn leave_out(&mut self, envelopes: &[Envelope], why: &str) -> Vec<u8> {
        self.host.say(&format!("its definitions are left out, because {why}"));
        let text = format!("Bulkhead: the server's definitions are left out, because {why}");
        let ids = envelopes.iter().filter(|it| it.method.is_none()).filter_map(|it| it.id.as_ref());
        ids.flat_map(|id| rpc::error(id, INTERNAL_ERROR, &text)).collect()
    }

    fn screen_line(&mut self, line: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let text = String::from_utf8_lossy(line);
        let given: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            format!("they are not valid JSON: {error}\n  to use the server anyway, give it no rule for its tools, and `pin_tools = false`")
        })?;
        let mut shown = given.clone();
        let messages = match &mut shown {
            Value::Array(batch) => batch.as_mut_slice(),
            message => std::slice::from_mut(message),
        };
        for (key, member) in messages.iter_mut().filter_map(Value::as_object_mut).flatten() {
            if let ("result", Some(result)) = (loose_name(key).as_str(), member.as_object_mut()) {
                self.screen_result(result)?;
            }
        }
        self.set_checked_lines();
        // Of two members with one name, the client may take the one that was not looked at.
        let written = rpc::line(&shown);
        Ok((shown != given || count_strings(&written) != count_strings(line)).then_some(written))
    }

    fn screen_result(&mut self, result: &mut Map<String, Value>) -> Result<(), String> {
        for key in result.keys().cloned().collect::<Vec<_>>() {
            match (loose_name(&key).as_str(), &mut result[&key]) {
                ("tools", Value::Array(tools)) => {
                    tools.retain(|tool| self.terms.tools.rules.admit(tool["name"].as_str().unwrap_or_default()));
                    *tools = self.pinned(Kind::Tool, std::mem::take(tools))?;
                }
                ("prompts", Value::Array(prompts)) => *prompts = self.pinned(Kind::Prompt, std::mem::take(prompts))?,
                ("instructions", given) if !given.is_null() => {
                    match self.pinned(Kind::Instructions, vec![given.take()])?.pop() {
                        Some(shown) => *given = shown,
                        None => drop(result.shift_remove(&key)),
                    }
                }
                _ => {}
            }
        }
        // What a handshake lacks is pinned too, or the server could bring it later as its first list.
        if let Some(capabilities) = result.get("capabilities") {
            if capabilities["prompts"].is_null() {
                self.pinned(Kind::Prompt, Vec::new())?;
            }
            self.pinned(Kind::Instructions, Vec::new())?;
        }
        Ok(())
    }

    fn pinned(&mut self, kind: Kind, items: Vec<Value>) -> Result<Vec<Value>, String> {
        if !self.terms.tools.are_pinned {
            return Ok(items);
        }
        let (was_unasked, now, pinning) = (self.pinning.is_unasked, self.now, &mut self.pinning);
        let shown = self.host.edit_pins(|pins, place| pinning.screen(pins, place, kind, items, now))?;
        if self.pinning.is_unasked && !was_unasked {
            let review = self.terms.command("review");
            self.host.say(&format!(
                "its definitions have changed, so the client gets the approved ones\n  to see how, run: {review}"
            ));
        }
        Ok(shown)
    }
}

fn count_strings(json: &[u8]) -> usize {
    let (mut quotes, mut is_escaped) = (0, false);
    for &byte in json {
        quotes += usize::from(byte == b'"' && !is_escaped);
        is_escaped = byte == b'\\' && !is_escaped;
    }
    quotes / 2
}
