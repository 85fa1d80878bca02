//! Fixes that work when they are pasted.

use std::path::Path;

use crate::names::ServerName;

/// `path` as one word for a shell.
pub fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

/// Says how one server gets a further grant or limit.
#[derive(Clone, Default)]
pub struct Advice {
    /// For an entry that is not trusted, whose flags Bulkhead writes: its table in the policy, and that file.
    table: Option<String>,
}

impl Advice {
    pub(crate) fn for_untrusted(name: &ServerName, policy: &Path) -> Self {
        Self { table: Some(format!("{} in {}", name.table(), policy.display())) }
    }

    /// `key` is `read` or `write`.
    pub fn grant(&self, key: &str, path: &Path) -> String {
        match &self.table {
            Some(table) => format!("add to {table}:  {key} = [{}]", serde_json::Value::from(path.to_string_lossy())),
            None => format!("add to its flags: --{key} {}", word(path)),
        }
    }

    /// For a key that takes `true`.
    pub fn turn_on(&self, key: &str) -> String {
        match &self.table {
            Some(table) => format!("add to {table}:  {key} = true"),
            None => format!("add to its flags: --{}", key.replace('_', "-")),
        }
    }

    pub fn limit(&self, key: &str, value: &str) -> String {
        match &self.table {
            Some(table) => format!("set in {table}:  {key} = \"{value}\""),
            None => format!("add to its flags: --{key} {value}"),
        }
    }

    pub fn set(&self, name: &str, value: &str) -> String {
        match &self.table {
            Some(table) => format!("add to {table}:  set.{name} = {}", serde_json::Value::from(value)),
            None => format!("add to its flags: --set {}", word(format!("{name}={value}").as_ref())),
        }
    }
}
