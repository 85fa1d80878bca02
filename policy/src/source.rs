//! Where a grant or a restriction comes from.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::names::ServerName;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub enum Source {
    /// Every server gets it.
    BuiltIn,
    Profile(String),
    /// The catalog's entry for this package.
    Catalog(String),
    /// `[defaults]` in the policy.
    Defaults,
    /// The server's own table in the policy.
    Table(ServerName),
    /// A flag of `bulkhead run`.
    Flag,
    /// An answer to a question, or `bulkhead allow`.
    Approval,
    /// Another table that is for the same package. Only restrictions come from there.
    OtherTable(ServerName),
    Ceilings,
    /// The caller's own environment: a variable, a folder on PATH, or the settings of npm or uv.
    Caller,
    /// The server's command line, or a variable that its entry sets.
    Entry,
    /// This link in the working project.
    ProjectFile(#[serde(serialize_with = "as_text")] PathBuf),
    /// A stored pin, of which it is not known who first asked for it.
    Pin,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Source {
    pub fn gives<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, source: self.clone() }
    }

    /// Whether it is one of the layers that the user writes.
    pub fn is_users_layer(&self) -> bool {
        matches!(self, Self::Defaults | Self::Table(_) | Self::Flag | Self::Approval)
    }
}

impl Display for Source {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self {
            Self::BuiltIn => write!(formatter, "Bulkhead's defaults"),
            Self::Profile(name) => write!(formatter, "the profile {name}"),
            Self::Catalog(package) => write!(formatter, "the catalog's entry for {package}"),
            Self::Defaults => write!(formatter, "[defaults]"),
            Self::Table(name) => write!(formatter, "{}", name.table()),
            Self::Flag => write!(formatter, "a flag"),
            Self::Approval => write!(formatter, "your approval"),
            Self::OtherTable(name) => write!(formatter, "{}, which is for the same code", name.table()),
            Self::Ceilings => write!(formatter, "the operator's ceilings"),
            Self::Caller => write!(formatter, "the caller's environment"),
            Self::Entry => write!(formatter, "the entry's command or variables"),
            Self::ProjectFile(link) => write!(formatter, "the project's link {}", link.display()),
            Self::Pin => write!(formatter, "a pin"),
        }
    }
}
