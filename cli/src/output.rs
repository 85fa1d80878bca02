//! What commands print. Much of it comes from a package or a server, so none of it can act on a terminal.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use bulkhead_supervisor::stderr::printable;
use bulkhead_supervisor::{exit_status_for, stderr};

pub fn print(text: &str) -> Result<()> {
    let text: String = text.lines().map(|line| printable(line) + "\n").collect();
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

/// Its strings keep every character, and those that could act on a terminal are escaped.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    let mut text = String::new();
    for character in format!("{value:#}").chars() {
        if character.is_ascii() && character != '\x7f' {
            text.push(character);
        } else {
            text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    print(&text)
}

pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    bulkhead_stats::columns(
        &rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect::<Vec<_>>(),
        N,
    )
}

/// Returns the exit status for it.
pub fn report_failure(error: &anyhow::Error) -> u8 {
    stderr::say(&format!("{error:#}"));
    exit_status_for(error)
}
