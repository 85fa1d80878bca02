//! What a command line asks for.

use std::path::PathBuf;

use bulkhead_policy::{Layer, Permission, ServerName, Untrusted};

#[derive(Default)]
pub struct Request {
    pub name: Option<ServerName>,
    pub policy: Option<PathBuf>,
    pub flags: Layer,
    /// Set if the command is that of an entry whose author is not trusted.
    pub untrusted: Option<Untrusted>,
    /// Whether the entry serves every project.
    pub is_user_level: bool,
    /// Whether the command has `--mcp`.
    pub serves_mcp: bool,
    /// What the user has allowed for as long as the server's relay runs.
    pub for_session: Vec<Permission>,
    /// Set if the server is started only to list its tools. It then has no network, writes nothing of the user's, and gets a
    /// home of its own.
    pub preview: Option<Preview>,
    /// The program and its arguments.
    pub command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Preview {
    Pinned,
    /// The version that an update has installed, and not pinned yet.
    Candidate,
}
