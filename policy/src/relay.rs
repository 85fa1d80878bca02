//! What the policy says about a server's relay.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bulkhead_egress::Rule;
use bulkhead_settings::tool_rules::ToolRules;
use serde::Deserialize;

use crate::source::Sourced;

#[derive(Clone)]
#[non_exhaustive]
pub struct RelayTerms {
    /// Whether the command has `--mcp`, and the policy leaves the relay on.
    pub is_on: bool,
    pub start: Start,
    pub idle_stop: Option<Duration>,
    /// `None` leaves it to the relay.
    pub observe: Option<bool>,
    pub may_ask: bool,
    /// Whether the catalog says that its list of resources never changes.
    pub has_fixed_resources: bool,
    /// The secret files that a question may offer, as the catalog spells them.
    pub offered_secrets: Vec<PathBuf>,
    pub writes_offered_secrets: bool,
    /// The hosts that the catalog says it does its job without.
    pub quiet_hosts: Vec<Rule>,
    /// The hosts that the catalog names for its sign-in.
    pub sign_in_hosts: Vec<Rule>,
    /// What the catalog says that it cannot do in a sandbox.
    pub caveats: Vec<String>,
    pub tools: ToolGrants,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ToolGrants {
    /// A tool has to be in each of these lists.
    pub allow: Vec<Sourced<Vec<String>>>,
    pub deny: Vec<Sourced<String>>,
    pub are_pinned: bool,
    /// Whether a layer or a ceiling has asked for the pins. If not, a start with no relay goes without them.
    pub are_pins_required: bool,
    /// Whether the ceilings let the user turn the pins off.
    pub may_unpin: bool,
    pub logs_content: bool,
}

impl ToolGrants {
    pub fn rules(&self) -> ToolRules {
        ToolRules {
            allow: self.allow.iter().map(|list| list.value.clone()).collect(),
            deny: self.deny.iter().map(|name| name.value.clone()).collect(),
        }
    }

    /// Whether a start has to be refused unless something reads its messages.
    pub fn need_relay(&self) -> bool {
        !self.rules().is_empty() || self.are_pins_required
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Start {
    Lazy,
    Eager,
}

/// How much of the client's working folder a server gets.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum ProjectAccess {
    Read,
    Write,
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "lazy" => Ok(Self::Lazy),
            "eager" => Ok(Self::Eager),
            _ => Err("a start is `lazy` or `eager`".into()),
        }
    }
}

impl FromStr for ProjectAccess {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            _ => Err("access to the project is `read` or `write`".into()),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for ProjectAccess {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
