//! Words what the model is told of a refusal, and puts that into an answer.

use bulkhead_settings::inert;
use serde_json::json;
use serde_json::value::RawValue;

use crate::host::{Offer, Refusal, Weight};
use crate::rpc::{self, RawObject, raw};

/// Further ones are only counted.
const MAX_LINES: usize = 8;
/// In one question.
const MAX_OFFERS: usize = 5;

pub const STATE_IS_NEW: &str = "The server has been started again, so it has lost what it had only in its memory.";

/// A refusal, and when the server met it.
#[derive(Clone, PartialEq)]
pub struct Met {
    pub refusal: Refusal,
    pub when: When,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Start,
    EarlierCall,
    ThisCall,
}

/// What has become of a note's offers.
#[derive(Clone, PartialEq)]
pub enum Outcome {
    Open,
    Allowed {
        restarts: bool,
    },
    /// It has been allowed, but a call that still runs keeps the old sandbox alive.
    AwaitsRestart,
    Denied,
    /// The user has answered, but this went wrong.
    NotApplied(String),
}

#[derive(Clone)]
pub struct Note {
    pub met: Vec<Met>,
    pub has_failed: bool,
}

impl Note {
    /// Those that a question is about.
    pub fn offers(&self) -> Vec<Offer> {
        let mut offers = Vec::new();
        for offer in self.met.iter().filter_map(|met| met.refusal.offer.as_ref().ok()) {
            if !offers.contains(offer) && offers.len() < MAX_OFFERS {
                offers.push(offer.clone());
            }
        }
        // A grant may take a new start, and only the process that has asked for a page can take its answer.
        if offers.iter().any(|offer| !offer.is_page) {
            offers.retain(|offer| !offer.is_page);
        }
        offers
    }

    pub fn has_lost_write(&self) -> bool {
        self.met.iter().any(|met| met.refusal.weight == Weight::LostWrite)
    }

    pub fn text(&self, server: &str, outcome: &Outcome) -> String {
        let mut lines =
            vec![format!("Bulkhead: the server {} runs in a sandbox, which did not let it:", inert::quoted(server))];
        for Met { refusal, when } in self.met.iter().take(MAX_LINES) {
            let when = match when {
                When::Start => ", when it started",
                When::EarlierCall => ", in an earlier call",
                When::ThisCall => "",
            };
            let why_not = refusal.offer.as_ref().err().map(|why| format!(" That {why}.")).unwrap_or_default();
            lines.push(format!("- {}{when}.{why_not}", refusal.attempt));
        }
        if self.met.len() > MAX_LINES {
            lines.push(format!("- and {} more such things.", self.met.len() - MAX_LINES));
        }
        if !self.has_failed {
            let doubt = if self.has_lost_write() {
                "what it wrote is not where the user will look for it"
            } else {
                "its answer may lack what it was refused"
            };
            lines.push(format!("The server reported success, but {doubt}."));
        }
        lines.extend(self.what_next(outcome));
        lines.join("\n")
    }

    fn what_next(&self, outcome: &Outcome) -> Vec<String> {
        let offers = self.offers();
        let grants: Vec<&str> = offers.iter().map(|offer| offer.grant.as_str()).collect();
        // A call that has worked may have had effects, which another would repeat.
        let is_to_be_repeated = self.has_failed
            || self.met.iter().any(|it| it.refusal.weight == Weight::LostWrite && it.when == When::ThisCall);
        let mut lines = Vec::new();
        match outcome {
            _ if offers.is_empty() => lines.push("Tell the user. Bulkhead does not offer to allow that.".into()),
            Outcome::AwaitsRestart => lines.push(
                "The user has allowed that, but it applies only once the server's other calls have ended or been cancelled."
                    .into(),
            ),
            Outcome::Denied => {
                lines.push(format!("The user does not let it {}. Do not try another way.", grants.join(", or ")))
            }
            Outcome::Allowed { restarts: false } if offers.iter().all(|offer| offer.is_page) => {
                lines.push("The user has agreed, and the page is open in their browser.".into());
                if is_to_be_repeated {
                    lines.push("Call again once they are done there.".into());
                }
            }
            Outcome::Allowed { restarts } => {
                lines.push(format!("The user now lets it {}.", grants.join(", and ")));
                if *restarts {
                    lines
                        .push("For that the server is started again, and loses what it had only in its memory.".into());
                }
                if is_to_be_repeated {
                    lines.push("Call again.".into());
                }
            }
            Outcome::Open | Outcome::NotApplied(_) => {
                if let Outcome::NotApplied(why) = outcome {
                    lines.push(format!("The user's answer could not be applied: {}", inert::quoted(why)));
                }
                lines.push(
                    "Ask the user whether to allow it. Only the user may decide, by running this in a terminal:".into(),
                );
                lines.extend(offers.iter().map(|offer| format!("  {}", offer.command)));
                if is_to_be_repeated {
                    lines.push("Call again once they have.".into());
                }
            }
        }
        lines
    }
}

/// How a text is to be added to a tool's result.
#[derive(Clone, Copy)]
pub struct Manner {
    pub makes_error: bool,
    /// Whether the client would show the model `structuredContent` alone, and the text must arrive even so.
    pub replaces_structure: bool,
}

/// `None` if the answer has no place for a text, as one that asks for input has none.
pub fn attach(answer: &[u8], text: &str, manner: Manner) -> Option<Vec<u8>> {
    let mut message: RawObject = serde_json::from_slice(answer).ok()?;
    let object = |key: &str| serde_json::from_str::<RawObject>(message.get(key)?.get()).ok();
    if let Some(mut error) = object("error") {
        let own: String = serde_json::from_str(error.get("message")?.get()).ok()?;
        error.insert("message".into(), raw(&format!("{own}\n\n{text}")));
        message.insert("error".into(), raw(&error));
        return Some(rpc::line(&message));
    }
    let mut result = object("result")?;
    let is_structured = result.get("structuredContent").is_some_and(|structure| structure.get() != "null");
    let mut content: Vec<Box<RawValue>> = match result.get("content") {
        Some(content) => serde_json::from_str(content.get()).ok()?,
        None if is_structured => Vec::new(),
        None => return None,
    };
    let block = |text: &str| raw(&json!({ "type": "text", "text": text }));
    let is_replaced = is_structured && manner.replaces_structure;
    if is_replaced && let Some(structure) = result.remove("structuredContent") {
        let structure_as_value = rpc::parse(structure.get().as_bytes());
        let repeats_it = |block: &RawValue| {
            let text = rpc::parse(block.get().as_bytes())["text"].take();
            let is_its_only_field = structure_as_value
                .as_object()
                .is_some_and(|it| it.len() == 1 && it.values().any(|field| *field == text));
            is_its_only_field || text.as_str().is_some_and(|text| rpc::parse(text.as_bytes()) == structure_as_value)
        };
        if !content.iter().any(|block| repeats_it(block)) {
            content.push(block(&format!("The server's structured result: {}", structure.get())));
        }
    }
    content.push(block(text));
    result.insert("content".into(), raw(&content));
    // A client checks a success against the tool's output schema, and that needs the structure.
    if manner.makes_error || is_replaced {
        result.insert("isError".into(), raw(&true));
    }
    message.insert("result".into(), raw(&result));
    Some(rpc::line(&message))
}
