//! One thing that a user can allow with `bulkhead allow`, or in answer to a question.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::str::FromStr;

use bulkhead_egress::Rule;
use bulkhead_settings::quantities::{Disk, Memory, Tasks};
use serde::{Deserialize, Serialize};

use crate::keys::{Flag, KEYS, Key, Layer};
use crate::shell::word;

/// The keys that an approval can hold. The others choose the code that runs or a secret's host, or only restrict.
pub const APPROVABLE_KEYS: &[&str] = &[
    "allow",
    "read",
    "write",
    "hide",
    "project",
    "listen",
    "socket",
    "program",
    "browser",
    "env",
    "set",
    "memory",
    "pids",
    "disk",
    "syscalls",
    "install_allow",
    "writable_code",
    "project_code",
    "real_launcher",
    "inherit",
    "pin_tools",
    "other_credentials",
];

/// In place of a key, for one page of an origin in the user's browser. That is allowed once, and never stored.
pub const OPEN_PAGE: &str = "open";

/// A key of the policy with one value, spelled as that key's flag takes it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Permission {
    pub key: String,
    pub value: String,
}

fn is_at_least<T: FromStr + Ord>(one: &str, other: &str) -> bool {
    one.parse::<T>().ok() >= other.parse().ok()
}

impl Permission {
    pub fn new(key: &str, value: impl Display) -> Self {
        Self { key: key.into(), value: value.to_string() }
    }

    fn declaration(&self) -> Option<&'static Key> {
        KEYS.iter().find(|key| key.name == self.key && APPROVABLE_KEYS.contains(&key.name))
    }

    pub(crate) fn add_to(&self, layer: &mut Layer) -> Result<(), String> {
        let Some(key) = self.declaration() else {
            return Err(format!("`{}` cannot be approved\n  put it in the policy", self.key));
        };
        if self.path().is_some_and(|path| !path.is_absolute()) {
            return Err(format!("`{}` is a relative path\n  start it with /", self.value));
        }
        (key.take)(layer, self.value.as_ref())
    }

    pub fn path(&self) -> Option<&Path> {
        ["read", "write", "hide", "socket"].contains(&self.key.as_str()).then_some(self.value.as_ref())
    }

    /// The rule of `allow`.
    pub fn host(&self) -> Option<Rule> {
        if self.key == "allow" { self.value.parse().ok() } else { None }
    }

    /// Whether a server that has this has no need of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        if let Some((own, others)) = self.host().zip(other.host()) {
            return own.includes(&others);
        }
        match (self.key.as_str(), other.key.as_str()) {
            ("write", "read" | "write" | "socket") | ("read", "read") => {
                Path::new(&other.value).starts_with(&self.value)
            }
            ("project", "project") => self.value == "write" || other.value == "read",
            ("memory", "memory") => is_at_least::<Memory>(&self.value, &other.value),
            ("pids", "pids") => is_at_least::<Tasks>(&self.value, &other.value),
            ("disk", "disk") => is_at_least::<Disk>(&self.value, &other.value),
            _ => self == other,
        }
    }

    /// Whether a user who has denied this has denied `other` too.
    pub fn denies(&self, other: &Self) -> bool {
        match (self.key.as_str(), other.key.as_str()) {
            ("read", "read" | "write") | ("write", "write") => Path::new(&other.value).starts_with(&self.value),
            ("project", "project") => self.value == "read" || other.value == "write",
            _ => self == other,
        }
    }

    /// Whether `bulkhead revoke` takes this away if it is given `revoked`. With none, it takes every grant.
    pub fn is_revoked_by(&self, revoked: &[Self]) -> bool {
        // Who takes a folder or a range away means all that is in it. What is hidden stays so unless it is named.
        let is_meant = |other: &Self| match (self.path(), other.path()) {
            (Some(_), Some(_)) if [self, other].iter().any(|it| it.key == "hide") => self == other,
            (Some(own), Some(others)) => own.starts_with(others),
            _ => other.replaces(self) || other.covers(self),
        };
        revoked.is_empty() && self.key != "hide" || revoked.iter().any(is_meant)
    }

    /// Whether a server can have only one value of its key.
    pub fn replaces(&self, other: &Self) -> bool {
        let variable = |permission: &Self| permission.value.split('=').next().map(str::to_owned);
        let is_single = ["project", "memory", "pids", "disk", "other_credentials"].contains(&self.key.as_str());
        self.key == other.key && (is_single || self.key == "set" && variable(self) == variable(other))
    }

    /// Whether it means something else in each project. `localhost:3000` is another program in each.
    pub fn is_for_one_project(&self) -> bool {
        ["project", "project_code"].contains(&self.key.as_str())
            || self.host().is_some_and(|rule| rule.reaches_private_addresses())
    }

    /// What `bulkhead allow NAME` takes for it, quoted for a shell.
    pub fn arguments(&self) -> String {
        let value = word(self.value.as_ref());
        match self.declaration() {
            Some(key) if key.name == "allow" => value,
            Some(key) if [Flag::TurnsOn, Flag::TurnsOff].contains(&key.flag) => format!("--{}", key.flag_name()),
            _ => format!("--{} {value}", self.key.replace('_', "-")),
        }
    }
}

impl Display for Permission {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.key, self.value)
    }
}
