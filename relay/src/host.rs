//! What a session needs of the machine that it runs on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::Signature;
use crate::pins::{PinPlace, Pins};

pub trait Host {
    /// Starts the server. If that fails, the session hears of it as of any other end.
    fn start(&mut self);

    /// Asks the server to end.
    fn stop(&mut self);

    /// Whether [`Self::collect`] may have anything. It is cheap, and asked at every answer.
    fn has_news(&mut self) -> bool;

    /// What the server has been refused since the last call.
    fn collect(&mut self, occasion: Occasion) -> Vec<Refusal>;

    /// Keeps offers for `bulkhead allow`. `announces` is set if no client can ask about them.
    fn leave_open(&mut self, offers: &[Offer], announces: bool);

    /// Applies the user's answer. Returns whether that takes a new sandbox, or why it has failed.
    fn decide(&mut self, offers: &[Offer], decision: Decision) -> Result<bool, String>;

    fn standing(&mut self, offer: &Offer) -> Standing;

    fn describe(&mut self) -> Description;

    /// Whether the server should run with no call, by the grants that it has now.
    fn is_eager(&mut self) -> bool;

    /// From the manifest: the body of an answer.
    fn recall(&mut self, signature: &Signature) -> Option<String>;

    /// With `None`, it forgets the answer.
    fn record(&mut self, signature: &Signature, body: Option<&str>);

    /// Tells the user on stderr.
    fn say(&mut self, message: &str);

    /// Stores what `edit` has made of the server's pins. An error says why they cannot be had.
    fn edit_pins<T>(&mut self, edit: impl FnOnce(&mut Pins, &PinPlace) -> T) -> Result<T, String>;

    /// Tells the desktop that definitions have changed, since the client cannot ask.
    fn announce_changes(&mut self);

    /// Stores the user's answer that this server's definitions may change at any time.
    fn stop_pinning(&mut self) -> Result<(), String>;

    /// Each host that the server has dealt with since the last call, and whether it was refused.
    fn take_contacts(&mut self) -> Vec<(String, bool)>;

    /// It must not wait for anything.
    fn log_call(&mut self, record: CallRecord);
}

/// One call of a tool.
#[derive(Debug)]
pub struct CallRecord {
    pub tool: String,
    pub outcome: CallOutcome,
    /// From when the server was sent it.
    pub duration: Duration,
    pub request_bytes: usize,
    pub answer_bytes: usize,
    /// As [`Host::take_contacts`] has given them while it ran.
    pub contacts: Vec<(String, bool)>,
    /// The lines of the request and the answer, if the policy asks for them. Each is empty if it was too long.
    pub content: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Ok,
    /// The server has answered with an error.
    Error,
    /// A rule has kept it from the server.
    Refused,
    Cancelled,
    /// The server has ended, or could not be started.
    Unanswered,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Occasion {
    pub has_failed: bool,
    /// Whether the server has only started, and has had no call yet.
    pub is_start: bool,
    /// The strings among the call's arguments, of which some may be paths.
    pub arguments: Vec<String>,
}

/// All its texts are inert: the host has quoted what the server chose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// What the server tried, such as `reach "api.example.com"`.
    pub attempt: String,
    pub weight: Weight,
    /// Whether it is told again even if the call succeeds, since the call asked for this very thing.
    pub is_asked_for: bool,
    /// Or else why there is none, as the rest of a sentence that begins with "that".
    pub offer: Result<Offer, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Weight {
    /// It counts only if a call fails, and nothing else explains that.
    Probe,
    Refusal,
    LostWrite,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// What the server could then do, such as `read the folder "/home/me/notes"`.
    pub grant: String,
    /// What a user pastes to accept it. The host knows its offers by this.
    pub command: String,
    /// Whether it is to open one page in the user's browser, for which the running server may be waiting.
    pub is_page: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Deny,
    Session,
    Always,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Open,
    Allowed,
    Denied,
}

/// For a question.
#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    /// Its name and its package.
    pub server: String,
    /// What it can reach already, a line for each kind.
    pub reach: Vec<String>,
}
