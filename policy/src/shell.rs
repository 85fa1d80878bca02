//! Quoting for commands that a user pastes.

use std::path::Path;

/// `path` as one word for a shell.
pub fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}
