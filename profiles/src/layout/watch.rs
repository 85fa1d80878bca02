//! The paths that the supervisor watches.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::view::View;
use crate::facts::{Facts, Role};

/// What the supervisor looks out for, since a mount cannot guard a name, only the file that has it now.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Watch {
    /// A new file at one of these paths has to be protected again.
    pub guarded: BTreeSet<PathBuf>,
    /// A new file that matches one of these is reported. A final `*` stands for the rest of a name.
    pub reported: BTreeSet<PathBuf>,
}

pub fn watch(facts: &Facts, view: &View) -> Watch {
    let matters = |(role, pattern): &&(Role, PathBuf)| match role {
        _ if view.areas.contains_key(pattern) => false,
        Role::Secret => view.shows(pattern),
        Role::RunsLater | Role::NestedGitDir(_) => view.lets_write(pattern),
    };
    let reported = facts.protections.patterns.iter().filter(matters).map(|(_, pattern)| pattern.clone());
    Watch { guarded: view.guarded.clone(), reported: reported.collect() }
}
