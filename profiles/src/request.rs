//! What a command line asks for.

use std::path::PathBuf;

use bulkhead_policy::{Layer, ServerName, Untrusted};

#[derive(Default)]
pub struct Request {
    pub name: Option<ServerName>,
    pub policy: Option<PathBuf>,
    pub flags: Layer,
    /// Set if the command is that of an entry whose author is not trusted.
    pub untrusted: Option<Untrusted>,
    /// Whether the entry serves every project.
    pub is_user_level: bool,
    /// The program and its arguments.
    pub command: Vec<String>,
}
