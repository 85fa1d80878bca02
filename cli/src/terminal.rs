//! Asks the person at the terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use bulkhead_supervisor::stderr::printable;

pub fn is_at_hand() -> bool {
    std::io::stdin().is_terminal()
}

/// The answer, in lower case.
pub fn ask(prompt: &str) -> Result<String> {
    write!(std::io::stderr(), "{} ", printable(prompt))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}

pub fn confirm(question: &str) -> Result<bool> {
    Ok(["y", "yes"].contains(&ask(&format!("{question} [y/N]"))?.as_str()))
}
