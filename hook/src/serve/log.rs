//! A container's audit events as lines of JSON on stdout. What it has sent stands under `record`, and nowhere else.

use std::io::Write;
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use crate::published::Container;

/// A node rotates its logs, so a container that could write without limit could push its earlier lines out.
const BYTES_AT_ONCE: f64 = 512.0 * 1024.0;
const BYTES_A_SECOND: f64 = 2048.0;

pub struct Log {
    /// The fields that each line has.
    sender: Value,
    allowance: f64,
    last_line: Instant,
}

impl Log {
    pub fn new(Container { id, member, .. }: &Container) -> Self {
        let mut sender = json!({ "version": 1, "time": null, "container_id": id });
        if let Some(member) = member {
            (sender["namespace"], sender["pod"]) = (json!(member.namespace), json!(member.pod));
            sender["container"] = json!(member.container);
        }
        Self { sender, allowance: BYTES_AT_ONCE, last_line: Instant::now() }
    }

    /// Returns whether it was printed.
    pub fn print(&mut self, record: Value) -> bool {
        let mut line = self.sender.clone();
        line["time"] = json!(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        line["record"] = record;
        let line = in_ascii(&line) + "\n";
        self.take_allowance(line.len(), Instant::now()) && std::io::stdout().lock().write_all(line.as_bytes()).is_ok()
    }

    fn take_allowance(&mut self, bytes: usize, now: Instant) -> bool {
        let earned = (now - self.last_line).as_secs_f64() * BYTES_A_SECOND;
        (self.allowance, self.last_line) = ((self.allowance + earned).min(BYTES_AT_ONCE), now);
        if self.allowance < bytes as f64 {
            return false;
        }
        self.allowance -= bytes as f64;
        true
    }
}

/// So that no character acts on a terminal, or ends a line for some reader.
fn in_ascii(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_line_is_plain_and_says_the_same() {
        let value = json!("a\n\u{9b}2J\u{2028}\u{1f600}");
        assert_eq!(in_ascii(&value), r#""a\n\u009b2J\u2028\ud83d\ude00""#);
        assert_eq!(serde_json::from_str::<Value>(&in_ascii(&value)).ok(), Some(value));
    }

    #[test]
    fn the_allowance_comes_back_with_time_up_to_its_limit() {
        let mut log = Log::new(&Container { id: "c".into(), member: None, cgroups: Vec::new() });
        let start = log.last_line;
        let attempts = [(512 << 10, 0), (1, 0), (2048, 1), (513 << 10, 9999)];
        let verdicts = attempts.map(|(bytes, second)| log.take_allowance(bytes, start + Duration::from_secs(second)));
        assert_eq!(verdicts, [true, false, true, false]);
    }
}
