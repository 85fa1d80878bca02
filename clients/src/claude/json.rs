//! Reads the JSON that Claude Code keeps in files or takes as a flag's value.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::file;

pub fn read_json(path: &Path) -> Result<Value> {
    let text = file::read(path)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not valid JSON", path.display()))
}

/// A file that is absent is null.
pub fn read_if_present(path: &Path) -> Result<Value> {
    if path.exists() { read_json(path) } else { Ok(Value::Null) }
}

/// The value of a flag that takes either.
pub fn json_or_file(flag: &str, value: &str) -> Result<Value> {
    if value.trim_start().starts_with('{') {
        serde_json::from_str(value).with_context(|| format!("the value of {flag} is not valid JSON"))
    } else {
        read_json(value.as_ref())
    }
}
