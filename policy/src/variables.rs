//! The variables that a server is to get, while it is being decided.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use crate::builtin::VARIABLES;
use crate::environment::{ENTRY_PREFIX, Environment};
use crate::source::{Source, Sourced};

/// Where a variable's value comes from. It holds no value of the caller's, which may be a secret.
#[derive(Clone, PartialEq)]
pub enum Variable {
    /// From the caller's environment.
    Passed,
    /// From the caller's environment too, where it has [`ENTRY_PREFIX`] before its name.
    Carried,
    /// From the file to which the hook has moved it, or which `NAME_FILE` names.
    Moved(PathBuf),
    Set(String),
    /// As `docker run -e` gives it. Unlike the policy's, it counts for nothing outside the sandbox.
    Inline(String),
    /// From its line in this file.
    InFile(PathBuf),
    /// A preset's value, in which `{home}`, `{shared}` and `{code}` are yet to be replaced.
    Template(String),
}

impl Variable {
    /// Its value, unless that is in a file or is yet to be filled in.
    pub fn value<'a>(&'a self, name: &str, environment: &'a Environment) -> Option<&'a OsStr> {
        match self {
            Self::Passed => environment.get(name),
            Self::Carried => environment.get(&format!("{ENTRY_PREFIX}{name}")),
            Self::Set(value) | Self::Inline(value) => Some(value.as_ref()),
            Self::InFile(_) | Self::Moved(_) | Self::Template(_) => None,
        }
    }
}

/// With their values, so it has no `Debug`, and does not outlast the decision.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, (Sourced<Variable>, Option<OsString>)>);

impl Variables {
    pub(crate) fn insert(&mut self, name: &str, variable: Sourced<Variable>, environment: &Environment) {
        let value = variable.value.value(name, environment).map(OsStr::to_owned);
        self.0.insert(name.to_owned(), (variable, value));
    }

    pub(crate) fn insert_from_file(&mut self, name: &str, file: PathBuf, value: &str) {
        self.0.insert(name.to_owned(), (Source::Entry.gives(Variable::InFile(file)), Some(value.into())));
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&str, &Variable) -> bool) {
        self.0.retain(|name, (variable, _)| keeps(name, &variable.value));
    }

    pub(crate) fn without_values(self) -> BTreeMap<String, Sourced<Variable>> {
        self.0.into_iter().map(|(name, (variable, _))| (name, variable)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Variable)> {
        self.0.iter().map(|(name, (variable, _))| (name, &variable.value))
    }

    pub fn get(&self, name: &str) -> Option<&Variable> {
        Some(&self.0.get(name)?.0.value)
    }

    pub fn source(&self, name: &str) -> Option<&Source> {
        Some(&self.0.get(name)?.0.source)
    }

    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name)?.1.as_deref()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.value(name)?.to_str()
    }

    /// Whether the server will have a value for it.
    pub(crate) fn gives(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Variable::Moved(_) | Variable::Template(_))) || self.value(name).is_some()
    }

    /// Those such as `NODE_OPTIONS`, which decide which code runs, with their values.
    pub fn that_load_code(&self) -> impl Iterator<Item = (&String, &OsStr)> {
        let names = self.0.keys().filter(|name| VARIABLES.loads_code(name));
        names.filter_map(|name| Some((name, self.value(name)?)))
    }
}
