//! The addresses and sockets that lead out of any sandbox. Bulkhead never proposes one.

use std::path::Path;

use bulkhead_egress::Rule;

use crate::builtin::LEARNING;

pub const SPECIAL_ADDRESS: &str = "is a special address, such as those where clouds hand out credentials";
pub const ENGINE_PORT: &str = "is a container engine's port, which leads out of any sandbox";
pub const ENGINE_SOCKET: &str = "may be a container engine's or an agent's socket, which leads out of any sandbox";

pub fn is_metadata_service(rule: &Rule) -> bool {
    rule.is_for_a_special_address() || rule.domain().is_some_and(|name| name.to_string() == "metadata.google.internal")
}

/// HOME's own name says nothing of a socket in it, and may well be `/home/agent`.
pub fn is_engine_socket(path: &Path, home: &Path) -> bool {
    let text = path.strip_prefix(home).unwrap_or(path).to_string_lossy().to_lowercase();
    LEARNING.engine_names.iter().any(|name| text.contains(name))
}
