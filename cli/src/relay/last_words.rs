//! Passes a supervisor's stderr on, and keeps its last lines for the answer to a call that has failed with it.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const MAX_BYTES: usize = 4096;
/// A supervisor limits a line's length, so only a server with no sandbox comes to this. Its lines have no label.
const MAX_WITH_LONG_LINE: usize = 16 * MAX_BYTES;
const MAX_LINES: usize = 12;
/// How long the last of them may wait for a reader.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub struct LastWords {
    tail: Arc<Mutex<Vec<u8>>>,
    done: Receiver<()>,
}

/// Each line keeps its start, which says whether the server or Bulkhead has written it.
fn drop_oldest_lines(tail: &mut Vec<u8>) {
    while let Some(end) = tail.iter().position(|byte| *byte == b'\n')
        && tail.len() - (end + 1) >= MAX_BYTES
    {
        tail.drain(..=end);
    }
    if tail.len() > MAX_WITH_LONG_LINE {
        tail.drain(..tail.len() - MAX_BYTES);
    }
}

impl LastWords {
    /// On a thread of its own, so that a full stderr holds up the server, as it would anyway, but never the relay.
    pub fn copy_from(mut stderr: File) -> std::io::Result<Self> {
        let (tail, (busy, done)) = (Arc::<Mutex<Vec<u8>>>::default(), mpsc::channel());
        let kept = tail.clone();
        std::thread::Builder::new().name("stderr".into()).spawn(move || {
            let mut buffer = [0; MAX_BYTES];
            while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                let mut tail = kept.lock().unwrap_or_else(PoisonError::into_inner);
                tail.extend(&buffer[..length]);
                drop_oldest_lines(&mut tail);
                drop(tail);
                let _ = std::io::stderr().write_all(&buffer[..length]);
            }
            drop(busy);
        })?;
        Ok(Self { tail, done })
    }

    /// For when the supervisor has ended.
    pub fn finish(self) -> Vec<String> {
        let _ = self.done.recv_timeout(DRAIN_TIME);
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        let text = String::from_utf8_lossy(&tail);
        // The frames of a stack trace would crowd out its message.
        let is_frame =
            |line: &str| line.split_whitespace().take(2).any(|word| word == "at") && line.contains("    at ");
        let lines: Vec<&str> = text.lines().filter(|line| !is_frame(line) && !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(MAX_LINES)..].iter().map(|line| line.trim().to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_never_ends_takes_no_more_memory() {
        let mut tail = vec![b'x'; MAX_WITH_LONG_LINE + 1];
        drop_oldest_lines(&mut tail);
        assert_eq!(tail.len(), MAX_BYTES);
    }

    #[test]
    fn a_line_is_never_kept_without_its_label() {
        let line = format!("[s] {}bulkhead: s: forged{}\n", "x".repeat(1500), "y".repeat(1500));
        let mut tail = line.repeat(5).into_bytes();
        drop_oldest_lines(&mut tail);
        assert_eq!(tail, line.repeat(2).into_bytes());
    }
}
