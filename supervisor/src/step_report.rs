//! Collects what an install step has reported, within bounds: a package decides how much there is.

use std::collections::VecDeque;
use std::io::Read;

use anyhow::{Context, Result};
use bulkhead_settings::input;
use bulkhead_store::Diagnostic;

use crate::stderr::printable;
use crate::step_channel::Message;

/// How much of the end of an installer's output is kept.
const KEPT_BYTES: usize = 128 << 10;
/// For each code, so that a flood of one kind hides no other.
const MAX_NOTICES: usize = 256;
const MAX_PULLER_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct StepReport {
    /// The start of a message whose end has yet to arrive.
    unfinished: Vec<u8>,
    printed: VecDeque<String>,
    printed_bytes: usize,
    pub notices: Vec<Diagnostic>,
    pub failure: Option<Diagnostic>,
}

impl StepReport {
    /// Takes the next bytes from the step's channel.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let message = serde_json::from_slice(&self.unfinished).context("cannot read the step's report")?;
                self.unfinished.clear();
                self.add(message);
            }
        }
        Ok(())
    }

    fn add(&mut self, message: Message) {
        match message {
            Message::Printed(line) => {
                self.printed_bytes += line.len() + 1;
                self.printed.push_back(line);
                while self.printed_bytes > KEPT_BYTES
                    && let Some(oldest) = self.printed.pop_front()
                {
                    self.printed_bytes -= oldest.len() + 1;
                }
            }
            Message::Notice(notice) => {
                let alike = self.notices.iter().filter(|known| known.code == notice.code).count();
                if alike < MAX_NOTICES && !self.notices.contains(&notice) {
                    self.notices.push(notice);
                }
            }
            Message::Failed(failure) => self.failure = Some(failure),
        }
    }

    /// The end of what the installer printed.
    pub fn printed(&self) -> String {
        self.printed.iter().map(String::as_str).collect::<Vec<_>>().join("\n")
    }
}

/// The puller reads what a registry sends, so its stdout is not trusted. The message and the fix stay one line each.
pub fn puller_failure(stdout: impl Read) -> Option<Diagnostic> {
    let mut failure: Diagnostic = serde_json::from_str(&input::text(stdout, MAX_PULLER_BYTES).ok()?).ok()?;
    failure.message = printable(&failure.message);
    failure.fix = failure.fix.as_deref().map(printable);
    Some(failure)
}

#[cfg(test)]
mod tests {
    use bulkhead_store::DiagnosticCode::{HostBlocked, HostUnreachable};

    use super::*;

    fn report_of(messages: impl IntoIterator<Item = Message>) -> Result<StepReport> {
        let mut report = StepReport::default();
        for message in messages {
            for piece in (serde_json::to_string(&message)? + "\n").as_bytes().chunks(7) {
                report.receive(piece)?;
            }
        }
        Ok(report)
    }

    #[test]
    fn a_printed_line_that_looks_like_a_message_stays_a_printed_line() -> Result<()> {
        let forged = serde_json::to_string(&Message::Failed(Diagnostic::new(HostBlocked, "forged")))?;
        let line = format!("\"}}\n{forged}");
        let report = report_of([Message::Printed(line.clone())])?;
        assert_eq!((report.printed(), report.notices, report.failure), (line, Vec::new(), None));
        Ok(())
    }

    #[test]
    fn a_flood_is_bounded_and_hides_no_refusal() -> Result<()> {
        let blocked = Diagnostic::new(HostBlocked, "blocked a.test");
        let notices = (0..1000).map(|number| Diagnostic::new(HostUnreachable, &number.to_string()));
        let lines = (0..1000).map(|number| Message::Printed(format!("{number:1000}")));
        let report = report_of(notices.chain([blocked.clone()]).map(Message::Notice).chain(lines))?;
        assert_eq!((report.notices.len(), report.notices.last()), (MAX_NOTICES + 1, Some(&blocked)));
        assert!(report.printed().len() <= KEPT_BYTES && report.printed().ends_with(" 999"));
        Ok(())
    }

    #[test]
    fn the_pullers_failure_is_hostile_input() {
        let read = |text: &str| puller_failure(text.as_bytes()).map(|failure| failure.to_string());
        let with_breaks = r#"{"code": "other", "message": "a\nbulkhead: b", "fix": "c\u0007\n  d"}"#;
        assert_eq!(read(with_breaks).as_deref(), Some("a\\nbulkhead: b\n  c\\u{7}\\n  d"));
        let too_long = format!(r#"{{"code": "other", "message": "{}"}}"#, "a".repeat(1 << 20));
        for text in ["", "cause: a", r#"{"code": "unknown", "message": "a"}"#, &too_long] {
            assert_eq!(read(text), None);
        }
    }
}
