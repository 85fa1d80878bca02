//! What a session needs of the machine that it runs on.

use serde::{Deserialize, Serialize};

use crate::manifest::Signature;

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

    /// From the manifest: the body of an answer.
    fn recall(&mut self, signature: &Signature) -> Option<String>;

    /// With `None`, it forgets the answer.
    fn record(&mut self, signature: &Signature, body: Option<&str>);

    /// Tells the user on stderr.
    fn say(&mut self, message: &str);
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
