//! Keeps a call from the server if a rule rules its tool out, or that tool is withheld.

use bulkhead_settings::inert;
use serde_json::json;

use super::Session;
use crate::framing::{Checked, Frame, only_message};
use crate::guard;
use crate::host::{CallOutcome, Host};
use crate::pins::Kind;
use crate::rpc::{self, INVALID_REQUEST};

impl<H: Host> Session<H> {
    /// Lines pass as they come, unless a rule may have to act on them.
    pub(super) fn set_checked_lines(&mut self) {
        let has_rules = !self.terms.tools.rules.is_empty();
        let checks_calls = has_rules || !self.pinning.withheld.is_empty();
        self.client_framer.checked = if checks_calls { Checked::All } else { Checked::Nothing };
        self.server_framer.checked =
            if has_rules || self.terms.tools.are_pinned { Checked::Definitions } else { Checked::Nothing };
    }

    /// Returns whether it has refused the frame. A batch is refused as a whole.
    pub(super) fn refuses(&mut self, frame: &Frame) -> bool {
        if !matches!(frame, Frame::Whole(_, all) if all.iter().all(|it| it.name.is_none())) {
            self.load_withheld();
        }
        let is_first_part = matches!(frame, Frame::Part(_)) && !self.is_receiving_parts;
        if is_first_part && self.client_framer.checked == Checked::All {
            self.is_refusing_parts = true;
        }
        self.is_receiving_parts = matches!(frame, Frame::Part(_));
        let why = match frame {
            Frame::Part(_) => return self.is_refusing_parts,
            Frame::LastPart(..) if std::mem::take(&mut self.is_refusing_parts) => {
                unreadable("it is larger than 64 MiB")
            }
            Frame::Whole(line, _) if self.client_framer.checked == Checked::All => match self.objection(line) {
                Some(why) => why,
                None => return false,
            },
            _ => return false,
        };
        self.host.say(&why);
        let (text, requests) = (
            format!("Bulkhead: {}", why.replace("\n  ", ". Do not try another way, but tell the user: ")),
            frame.requests(),
        );
        let mut answers: Vec<Vec<u8>> = requests.iter().map(|request| request.answer_with_text(&text, true)).collect();
        match frame {
            Frame::Whole(_, envelopes) if envelopes.is_empty() => {
                let error = json!({ "code": INVALID_REQUEST, "message": text });
                answers.push(rpc::line(&json!({ "jsonrpc": "2.0", "id": null, "error": error })));
            }
            Frame::Whole(line, envelopes) if only_message(line, envelopes).is_none() && !answers.is_empty() => {
                answers = vec![rpc::line(&answers.iter().map(|answer| rpc::parse(answer)).collect::<Vec<_>>())];
            }
            _ => {}
        }
        answers.into_iter().for_each(|answer| self.to_client.push(answer));
        requests.into_iter().for_each(|request| self.log_unsent(request, CallOutcome::Refused));
        true
    }

    fn objection(&self, line: &[u8]) -> Option<String> {
        let targets = match guard::targets(line) {
            Ok(targets) => targets,
            Err(why) => return Some(unreadable(why)),
        };
        for (kind, name) in targets {
            if kind == Kind::Tool && !self.terms.tools.rules.admit(&name) && !self.stand_in.has_tool(&name) {
                return Some(format!(
                    "the tool {} was not called, because `tools`, `deny_tools` or `read_only` rules it out\n  \
                     to see where that is set, run: {}",
                    inert::quoted(&name),
                    self.terms.command("explain")
                ));
            }
            if self.pinning.withheld.contains(&(kind, name.clone())) {
                return Some(format!(
                    "{} was not used, because the server has added it since its definitions were approved\n  \
                     to look at it and decide, run: {}",
                    inert::quoted(&name),
                    self.terms.command("review")
                ));
            }
        }
        None
    }
}

fn unreadable(why: &str) -> String {
    format!("the server was not sent a message that cannot be checked against the rules for its tools: {why}")
}
