//! The form by which a client asks its user, and how often that may happen.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::host::{Decision, Description, Offer};

pub const ELICIT: &str = "elicitation/create";

/// A further answer to a question about definitions.
pub const ANY_CHANGE: &str = "any change";

const AT_ONCE: u32 = 5;
const THEN_EVERY: Duration = Duration::from_secs(60);

/// Lets five through at once, and then one a minute.
#[derive(Default)]
pub struct Allowance {
    /// When all five will be there again.
    full_at: Option<Instant>,
}

impl Allowance {
    pub fn take(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + THEN_EVERY;
        let is_left = full_at <= now + THEN_EVERY * AT_ONCE;
        if is_left {
            self.full_at = Some(full_at);
        }
        is_left
    }
}

/// An empty object stands for forms.
pub fn shows_forms(capabilities: &Value) -> bool {
    capabilities["elicitation"]
        .as_object()
        .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
}

/// The field is required and has no default, since some clients accept a form by themselves if they can.
pub fn form(description: &Description, offers: &[Offer]) -> Value {
    let mut lines =
        vec![format!("Bulkhead: the MCP server {} asks for more than its sandbox allows. Let it", description.server)];
    lines.extend(offers.iter().map(|offer| format!("- {}", offer.grant)));
    lines.push("It can already".into());
    lines.extend(description.reach.iter().map(|line| format!("- {line}")));
    let meaning = if offers.iter().all(|offer| offer.is_page) {
        "deny: no, and do not ask again until this client ends. session or always: yes, this once."
    } else {
        "deny: no, and do not ask again. session: until this client ends. always: from now on."
    };
    form_with(&lines, meaning, &["deny", "session", "always"])
}

pub fn form_for_changes(description: &Description, diff: &[String], may_unpin: bool) -> Value {
    let mut lines = vec![format!(
        "Bulkhead: the MCP server {} has changed what it tells the model, though you have not updated it. Accept this?",
        description.server
    )];
    lines.extend_from_slice(diff);
    let mut meaning = "deny: keep the approved ones, and do not ask again. session: until this client ends. always: accept this change.".to_owned();
    let mut choices = vec!["deny", "session", "always"];
    if may_unpin {
        meaning += " any change: this and all later ones, for a server that changes by design.";
        choices.push(ANY_CHANGE);
    }
    form_with(&lines, &meaning, &choices)
}

fn form_with(lines: &[String], meaning: &str, choices: &[&str]) -> Value {
    let decision = json!({ "type": "string", "title": "Decision", "description": meaning, "enum": choices });
    json!({
        "message": lines.join("\n"),
        "requestedSchema": { "type": "object", "properties": { "decision": decision }, "required": ["decision"] },
    })
}

/// `None` for a decline or a cancel, which a client may send with no user at all.
pub fn decision(result: &Value) -> Option<Decision> {
    if result["action"] == "accept" { serde_json::from_value(result["content"]["decision"].clone()).ok() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_come_at_once_and_then_one_a_minute() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        let seconds = (0..200).filter(|second| allowance.take(start + Duration::from_secs(*second)));
        assert_eq!(seconds.collect::<Vec<_>>(), [0, 1, 2, 3, 4, 60, 120, 180]);
    }
}
