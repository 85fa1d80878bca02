//! What a relay can ask of its helper. Each order gets one answer: a `Result` of the type that it names.

use bulkhead_policy::Permission;
use bulkhead_relay::{Decision, Occasion};
use serde::{Deserialize, Serialize};

/// An offer is named by its command. The helper acts only on those that it has made itself.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The run's id. The server's stdin, stdout and stderr come with it, then its supervisor's pidfd, and the
    /// pipes for its contacts and its pages.
    Start,
    /// The status of the supervisor, which has ended.
    Reap,
    /// An `Option` of the manifest of the server that was last started.
    Manifest,
    /// Refusals.
    Collect(Occasion),
    /// Nothing.
    LeaveOpen { commands: Vec<String>, announces: bool },
    /// Whether the server needs a new sandbox.
    Decide { commands: Vec<String>, decision: Decision },
    /// The offer's standing.
    Standing(String),
    /// The refusal to open the page at this address.
    JudgePage(String),
    /// The address of the page of this name, which a terminal is about to open. Its callback is forwarded.
    TakePage(String),
    /// Nothing. From then on the second channel takes lists of lines for the call log, and answers each with a `Result`.
    OpenCallLog,
    /// A description.
    Describe,
    /// Whether the server should run with no call, by the grants that it has now.
    IsEager,
    /// The terms for its tools, as they are now.
    ToolTerms,
    /// Nothing.
    AnnounceChanges,
    /// Nothing. It stores the user's answer that the server's definitions may change.
    StopPinning,
    /// Reads the approvals again. With `Some`, it first takes those permissions from the session, or all if that is empty.
    /// Whether the server needs a new sandbox, and what was taken.
    Reload { revoked: Option<Vec<Permission>> },
}
