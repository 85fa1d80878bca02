//! Everything that reaches stderr. A server's lines start with `[name]`, Bulkhead's with `bulkhead:`, and neither can
//! hold a control character. The process of an install step sends both to its parent instead, as typed messages.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_profiles::policy::ServerName;
use bulkhead_store::{Diagnostic, DiagnosticCode};

use crate::poll::wait_for;
use crate::step_channel::{self, Message};
use crate::suspect::{START, Wall};

/// A longer line is broken. Escaped and labelled, it usually still fits one atomic write to a pipe.
const MAX_LINE: usize = 3800;
const TIME_TO_END_LINE: Duration = Duration::from_secs(1);
/// Notices that may wait for a full stderr. Further ones are dropped.
const MAX_WAITING: usize = 256;
/// How long an ended server's last lines may wait for a reader.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Writes one of Bulkhead's own messages, and waits until it is written.
pub fn say(message: &str) {
    write_notice(Diagnostic::new(DiagnosticCode::Other, message));
}

fn write_notice(diagnostic: Diagnostic) {
    match step_channel::parent() {
        Some(parent) => parent.send(&Message::Notice(diagnostic)),
        None => write(&notice(&diagnostic.to_string())),
    }
}

fn write_server_line(label: &str, line: String) {
    match step_channel::parent() {
        Some(parent) => parent.send(&Message::Printed(line)),
        None => write(&format!("{label} {line}\n")),
    }
}

/// A closed stderr is no reason to stop.
fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Every line but the first is indented, so that a line break in a file's name cannot begin another message.
fn notice(message: &str) -> String {
    let lines: Vec<String> =
        message.split('\n').map(|line| printable(line.strip_prefix("  ").unwrap_or(line))).collect();
    format!("bulkhead: {}\n", lines.join("\n  "))
}

/// Not a control character, a line or paragraph separator, or a mark that reorders text.
pub(crate) fn is_plain(character: char) -> bool {
    !character.is_control() && !matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Drops colours and cursor movements, and spells out any other character that a terminal would act on.
pub fn printable(line: &str) -> String {
    let mut result = String::with_capacity(line.len());
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' if characters.next_if_eq(&'[').is_some() => {
                // Skips the sequence's parameters, and the letter that ends it.
                characters.find(|c| !(' '..='?').contains(c));
            }
            '\t' => result.push('\t'),
            _ if !is_plain(character) => result.extend(character.escape_default()),
            _ => result.push(character),
        }
    }
    result
}

/// Writes on threads of its own, so that a full stderr holds up the server, as it would anyway, but never its supervisor.
pub(crate) struct Copier {
    notices: Notices,
    /// The server's stderr, until there is something to copy.
    unread: Option<File>,
    /// They come before the server's first line.
    warnings: Vec<Diagnostic>,
    all_done: Receiver<()>,
    start: Instant,
    /// The likeliest wall behind what the server said at its start.
    suspect: Arc<Mutex<Option<Wall>>>,
}

/// Says things about one server, from any thread, and never waits.
#[derive(Clone)]
pub(crate) struct Notices {
    name: ServerName,
    /// Its thread is started by the first notice.
    queue: Arc<Mutex<Option<SyncSender<Diagnostic>>>>,
    /// Each thread holds a clone until it is done.
    busy: Sender<()>,
}

impl Copier {
    pub fn new(name: &ServerName, server: File, warnings: &[String]) -> Self {
        let (busy, all_done) = mpsc::channel();
        let notices = Notices { name: name.clone(), queue: Arc::default(), busy };
        let warnings = warnings.iter().map(|it| notices.named(DiagnosticCode::Other, it)).collect();
        Self { notices, unread: Some(server), warnings, all_done, start: Instant::now(), suspect: Arc::default() }
    }

    pub fn print_warnings(&mut self) -> Result<()> {
        if self.warnings.is_empty() { Ok(()) } else { self.start_thread() }
    }

    /// Becomes readable when it is time to wake the copier. `None` once it is awake.
    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.unread.as_ref().map(AsFd::as_fd)
    }

    /// Only for when [`Self::wake_fd`] is readable, or the server has ended. One that never wrote costs no thread.
    /// If no thread can be started, the copier stays asleep, and this can be called again.
    pub fn wake(&mut self) {
        let has_not_written = self.unread.as_ref().is_some_and(|server| rustix::io::ioctl_fionread(server) == Ok(0));
        if has_not_written && self.warnings.is_empty() {
            self.unread = None;
        }
        let _ = self.start_thread();
    }

    fn start_thread(&mut self) -> Result<()> {
        let Some(server) = &self.unread else { return Ok(()) };
        let (server, warnings) = (server.try_clone()?, self.warnings.clone());
        let (label, suspect, start) = (format!("[{}]", self.notices.name), self.suspect.clone(), self.start);
        let note = move |line: &str| {
            if start.elapsed() < START
                && let Ok(mut so_far) = suspect.lock()
            {
                *so_far = [*so_far, Wall::behind(line)].into_iter().flatten().min();
            }
        };
        let copy = move || {
            for warning in warnings {
                write_notice(warning);
            }
            copy_lines(server, &label, note);
        };
        self.notices.spawn(copy).context("cannot start the thread that copies stderr")?;
        self.unread = None;
        Ok(())
    }

    pub fn notices(&self) -> &Notices {
        &self.notices
    }

    /// `final_notice` comes after all that the server has said.
    pub fn finish(mut self, final_notice: impl FnOnce(Option<Wall>) -> Option<String>) {
        self.wake();
        let name = self.notices.name.clone();
        drop(self.notices);
        let is_drained = self.all_done.recv_timeout(DRAIN_TIME) == Err(RecvTimeoutError::Disconnected);
        if is_drained && let Some(message) = final_notice(self.suspect.lock().ok().and_then(|wall| *wall)) {
            let (busy, done) = mpsc::channel();
            Notices { name, queue: Arc::default(), busy }.say(&message);
            let _ = done.recv_timeout(DRAIN_TIME);
        }
    }
}

impl Notices {
    fn spawn(&self, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let busy = self.busy.clone();
        let work = move || {
            work();
            drop(busy);
        };
        std::thread::Builder::new().spawn(work).map(drop)
    }

    fn named(&self, code: DiagnosticCode, message: &str) -> Diagnostic {
        Diagnostic::new(code, &format!("{}: {message}", self.name))
    }

    pub fn say(&self, message: &str) {
        self.report(DiagnosticCode::Other, message);
    }

    /// As [`Self::say`], with a code that an install acts on.
    pub fn report(&self, code: DiagnosticCode, message: &str) {
        let Ok(mut queue) = self.queue.lock() else { return };
        if queue.is_none() {
            let (sender, waiting) = mpsc::sync_channel(MAX_WAITING);
            let write_all = move || {
                for notice in waiting {
                    write_notice(notice);
                }
            };
            if self.spawn(write_all).is_ok() {
                *queue = Some(sender);
            }
        }
        if let Some(queue) = &*queue {
            let _ = queue.try_send(self.named(code, message));
        }
    }
}

fn copy_lines(server: File, label: &str, note: impl Fn(&str)) {
    let (mut server, mut line) = (BufReader::new(server), Vec::new());
    while read_line(&mut server, &mut line) {
        let text = printable(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']));
        note(&text);
        write_server_line(label, text);
        line.clear();
    }
}

/// A line that stays unfinished, such as a prompt, counts as ended. Returns whether there was anything.
fn read_line(server: &mut BufReader<File>, line: &mut Vec<u8>) -> bool {
    while !line.ends_with(b"\n") && line.len() < MAX_LINE {
        let is_silent =
            || wait_for(&[((), Some(server.get_ref().as_fd()))], Some(TIME_TO_END_LINE)).is_ok_and(|it| it.is_empty());
        if !line.is_empty() && server.buffer().is_empty() && is_silent() {
            break;
        }
        let Ok(bytes @ [_, ..]) = server.fill_buf() else { break };
        let to_line_end = bytes.iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |at| at + 1);
        let count = to_line_end.min(MAX_LINE - line.len());
        line.extend_from_slice(&bytes[..count]);
        server.consume(count);
    }
    !line.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        assert_eq!(printable("\x1b[1;31mred\x1b[0m\tgrün"), "red\tgrün");
        assert_eq!(printable("a\rb\x1b]0;t\x07\u{9b}2J\u{202e}"), r"a\rb\u{1b}]0;t\u{7}\u{9b}2J\u{202e}");
    }

    #[test]
    fn a_line_break_in_a_name_begins_no_new_message() {
        assert_eq!(notice("/a\nbulkhead: fine\n  fix"), "bulkhead: /a\n  bulkhead: fine\n  fix\n");
    }
}
