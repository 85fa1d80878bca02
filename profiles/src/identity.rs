//! A server's identity: whatever decides which code runs.

use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::builtin::{SYSTEM, name_matches};
use crate::discover::Invocation;
use crate::policy::Settings;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub digest: String,
    /// For people. It leaves out inline code, other arguments and variables' values, which may hold secrets.
    pub summary: String,
}

impl Identity {
    pub(crate) fn of(invocation: &Invocation, settings: &Settings) -> Self {
        let mut parts: Vec<Vec<u8>> = invocation.decisive.iter().map(|part| part.clone().into_bytes()).collect();
        let mut summary = invocation.summary.clone();
        let loads_code = |name: &&str| SYSTEM.code_variables.iter().any(|pattern| name_matches(pattern, name));
        for name in settings.variables.keys().map(String::as_str).filter(loads_code) {
            let Some(value) = settings.variable(name) else { continue };
            // No argument can hold a NUL, so none can pose as a variable.
            parts.push([b"\0", name.as_bytes(), b"=", &value.into_vec()].concat());
            summary += &format!(", with {name}");
        }
        Self { digest: digest(parts), summary }
    }
}

/// 128 bits of SHA-256, in hex. Stored homes and bindings are named by it, so it must never change.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
