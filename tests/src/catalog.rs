//! For each server of the catalog: the entry from its own README, and a tool call that proves it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// Makes what the entries expect to find in HOME: a repository with a note, and a login to Google.
pub const HOME: &str = r#"mkdir -p project .google_workspace_mcp/credentials
echo from-the-stand-in > project/note.txt
echo '{"token": "made-up-token", "scopes": ["https://www.googleapis.com/auth/gmail.readonly"]}' \
    > .google_workspace_mcp/credentials/user@example.com.json"#;

#[derive(Deserialize)]
pub struct Case {
    pub package: String,
    /// As a shell takes them before a command.
    pub variables: String,
    pub command: String,
    pub call: Value,
    /// Part of the result.
    pub expect: String,
    pub sends_token: bool,
    pub replies: BTreeMap<String, Value>,
}

pub fn cases() -> Vec<Case> {
    serde_json::from_str(include_str!("../stand-ins/catalog.json")).unwrap()
}

pub fn case(package: &str) -> Case {
    cases().into_iter().find(|case| case.package.ends_with(package)).unwrap()
}

impl Case {
    /// A script in which the official SDK makes `call` to the server, with no flag of Bulkhead's.
    pub fn client(&self, mcp: &str, call: &str) -> String {
        self.client_with("", mcp, call)
    }

    pub fn client_with(&self, flags: &str, mcp: &str, call: &str) -> String {
        let call = crate::quote(call);
        format!("{} node {mcp}/call.mjs {call} bulkhead run {flags} -- {}", self.variables, self.command)
    }
}
