//! Why a server may not start.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    pub code: RefusalCode,
    pub message: String,
    pub fix: String,
}

/// For programs. `explain --json` prints these, so each keeps its name.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RefusalCode {
    /// The operator's ceilings forbid it.
    Ceiling,
    /// No server may have this path.
    NeverGranted,
    /// A link leads somewhere that nobody has granted.
    Link,
    /// An entry that is not trusted asks for what only the policy can give.
    Untrusted,
    /// The code lies outside the project, or is no code.
    ForeignCode,
    /// The project's own copy of a package would run.
    ProjectsCopy,
    /// The real launcher would pass over a pin or `min_release_age`.
    RealLauncher,
    /// The server could come to hold a secret, or the gate to send it to the wrong host.
    Secret,
    /// What is asked for cannot be done, or contradicts itself.
    Invalid,
    /// A policy should exist, and cannot be found.
    PolicyMissing,
}

impl Refusal {
    pub fn new(code: RefusalCode, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code, message: message.into(), fix: fix.into() }
    }
}

impl Display for Refusal {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{}\n  {}", self.message, self.fix)
    }
}

impl std::error::Error for Refusal {}
