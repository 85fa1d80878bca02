//! What `bulkhead verify` asks about, and what it is told.

use serde::{Deserialize, Serialize};

/// One version of one package.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release {
    /// As OSV spells it: `npm` or `PyPI`.
    pub ecosystem: String,
    pub name: String,
    pub version: String,
}

#[derive(Serialize, Deserialize)]
pub struct Advisory {
    pub id: String,
    pub summary: String,
    pub severity: Option<String>,
    pub is_malware: bool,
    /// Those that it concerns, of the ones that were asked about.
    pub releases: Vec<Release>,
}
