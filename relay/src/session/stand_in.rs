//! Gives the client a session although the server's first start has died, stalled or failed on a refusal.
//!
//! A client that gets no handshake gives the server up, and then nobody could be told or asked.

use bulkhead_settings::inert;
use serde_json::{Value, json};

use super::{Session, State};
use crate::CallOutcome;
use crate::framing::Frame;
use crate::host::{Host, Refusal, Standing, Weight};
use crate::note::{Met, Note, When};
use crate::rpc::{self, CALL, DISCOVER, INITIALIZE, LISTEN, NO_SUCH_METHOD, Request};

const TOOL: &str = "bulkhead_why_not_running";

#[derive(Default)]
pub(super) struct StandIn {
    /// What the server has been refused, and how its start has failed. `None` while the relay does not answer for it.
    failure: Option<(Vec<Met>, String)>,
    has_been_active: bool,
}

impl StandIn {
    pub fn begin(&mut self, met: Vec<Met>, failure: String) {
        (self.failure, self.has_been_active) = (Some((met, failure)), true);
    }

    pub fn end(&mut self) {
        self.failure = None;
    }

    pub fn add(&mut self, refusal: &Refusal) {
        if let Some((met, _)) = &mut self.failure {
            super::notes::add(met, refusal, When::Start);
        }
    }

    pub fn has_page(&self) -> bool {
        let mut met = self.failure.iter().flat_map(|(met, _)| met);
        met.any(|met| met.refusal.offer.as_ref().is_ok_and(|offer| offer.is_page))
    }

    /// No server gets a call of that one.
    pub fn has_tool(&self, name: &str) -> bool {
        self.has_been_active && name == TOOL
    }

    pub fn is_active(&self) -> bool {
        self.failure.is_some()
    }

    /// If so, the client may still have its tool.
    pub fn has_been_active(&self) -> bool {
        self.has_been_active
    }
}

impl<H: Host> Session<H> {
    /// For a server that lives on, but answers its handshake or its list of tools with an error. Returns whether a refusal
    /// explains that, and the client has had the relay's answer in its place.
    pub(super) fn stands_in_after_error(&mut self, request: &Request, answer: &[u8]) -> bool {
        if ![INITIALIZE, "tools/list"].contains(&request.method.as_str()) || self.state != State::Running {
            return false;
        }
        if !self.life.is_untouched || rpc::parse(answer)["error"]["code"] == NO_SUCH_METHOD {
            return false;
        }
        self.collect_at_start();
        let can_be_allowed = |Met { refusal, .. }: &Met| {
            refusal.weight == Weight::Refusal && refusal.offer.as_ref().is_ok_and(|offer| !offer.is_page)
        };
        if !self.notes.waiting.iter().any(can_be_allowed) {
            return false;
        }
        let why = inert::quoted(rpc::parse(answer)["error"]["message"].as_str().unwrap_or_default());
        let failure = format!("Bulkhead: the server has answered {} with the error {why}.", request.method);
        self.stand_in.begin(std::mem::take(&mut self.notes.waiting), failure);
        if request.method == INITIALIZE {
            self.state = State::Stopping;
            self.host.stop();
        }
        self.stand_in_answers(request)
    }

    /// For a message that has waited for a start. Returns whether it was a call of the relay's own tool.
    pub(super) fn stand_in_takes(&mut self, frame: &Frame) -> bool {
        if !self.stand_in.has_been_active || self.stand_in.is_active() || !matches!(frame, Frame::Whole(..)) {
            return false;
        }
        let Ok([request]) = <[Request; 1]>::try_from(frame.requests()) else { return false };
        let is_answered = self.stand_in_answers(&request);
        if is_answered {
            self.log_unsent(request, CallOutcome::Unanswered);
        }
        is_answered
    }

    /// Returns whether it has answered.
    pub(super) fn stand_in_answers(&mut self, request: &Request) -> bool {
        let Some((mut met, failure)) = self.stand_in.failure.clone() else {
            let has_started = self.life.has_been_ready || self.state == State::Running;
            let is_for_stand_in = self.stand_in.has_been_active
                && has_started
                && request.method == CALL
                && request.params()["name"] == TOOL;
            if is_for_stand_in {
                let text = "Bulkhead: the server has been started with what the user allowed, and has its own tools. \
                            If you do not see them, ask the user to connect to it again.";
                self.to_client.push(request.answer_with_text(text, false));
            }
            return is_for_stand_in;
        };
        let result = match request.method.as_str() {
            LISTEN => {
                self.acknowledge(request, request.params()["notifications"].take());
                return true;
            }
            // It is not known which era the server speaks, and nearly all speak that of `initialize`.
            DISCOVER => None,
            _ if request.is_work() => {
                let host = &mut self.host;
                for Met { refusal, .. } in &mut met {
                    if refusal.offer.as_ref().is_ok_and(|offer| host.standing(offer) == Standing::Denied) {
                        refusal.offer = Err("is what the user has denied it".into());
                    }
                }
                let answer = request.answer_with_text(&failure, true);
                if met.is_empty() {
                    self.to_client.push(answer);
                } else {
                    self.ask_or_tell(request.clone(), answer, Note { met, has_failed: true });
                }
                return true;
            }
            _ => self.stand_ins_result(request),
        };
        let Some(result) = result else {
            self.to_client.push(rpc::error(&request.id, NO_SUCH_METHOD, &failure));
            return true;
        };
        let answer = rpc::result(&request.id, result);
        self.life.has_served = true;
        self.replay.note(request, &answer, false);
        self.to_client.push(answer);
        true
    }

    fn stand_ins_result(&self, request: &Request) -> Option<Value> {
        let about = format!(
            "The MCP server {} could not start, because its sandbox refused it something. Call {TOOL} to learn what, and \
             how the user can allow it. Its own tools appear after that.",
            inert::quoted(&self.terms.name)
        );
        let changing = json!({ "listChanged": true });
        let mut result = match request.method.as_str() {
            INITIALIZE => json!({
                "protocolVersion": request.params()["protocolVersion"],
                "capabilities": { "tools": changing, "prompts": changing, "resources": changing },
                "serverInfo": { "name": self.terms.name, "version": "not running" },
            }),
            "tools/list" => {
                let schema = json!({ "type": "object", "properties": {} });
                json!({ "tools": [{ "name": TOOL, "description": about, "inputSchema": schema }] })
            }
            "prompts/list" => json!({ "prompts": [] }),
            "resources/list" => json!({ "resources": [] }),
            "resources/templates/list" => json!({ "resourceTemplates": [] }),
            "ping" | "logging/setLevel" => json!({}),
            _ => return None,
        };
        if request.is_stateless() {
            (result["resultType"], result["ttlMs"], result["cacheScope"]) =
                ("complete".into(), 0.into(), "private".into());
        }
        Some(result)
    }
}
