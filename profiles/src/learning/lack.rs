//! What a server has tried in vain. The server chose all of it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::plan::Sandbox;

pub struct Circumstances<'a> {
    pub sandbox: &'a Sandbox,
    /// If it did, it can do without the calls that it probed for. A missing host or file is often hidden in an answer.
    pub worked: bool,
    /// The paths that the user or the model gave the server.
    pub named: &'a [PathBuf],
    /// Whether the user has asked for secret files to be proposed too.
    pub with_secrets: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissingPermission {
    /// The rule for it.
    Host(String),
    /// It only asked whether the path is there.
    Look(String),
    Read(String),
    Write(String),
    /// It only asked whether it could write there.
    WriteCheck(String),
    /// It tried to make this, and the caller has none that could be granted.
    Folder(String),
    /// It wrote to a private folder that stands where the caller has this one.
    Diverted(String),
    WritableCode,
    /// It has started npm in the folder of its own code, which it cannot change.
    NpmInOwnCode,
    Syscall(String),
    Memory,
    Tasks,
    /// The caller has a Unix socket at this path.
    Socket(String),
    /// The caller's PATH has a program of this name, and the server has found none, or the system's.
    Program(String),
    /// It listens on this port, to which nothing outside is forwarded.
    Listen(u16),
    /// Its home has outgrown its limit, with this many bytes.
    Disk(u64),
    Lost(LostWrite),
    /// What the gate has refused for a reason that no further rule would change, in the gate's words.
    Refused(String),
}

/// A file or an empty folder in a private place, which its user would look for outside.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LostWrite {
    /// As the server names it.
    pub path: PathBuf,
    /// `None` if it is in the server's private `/tmp`.
    pub real_path: Option<PathBuf>,
    pub is_folder: bool,
}
