//! Cuts a stream into lines, and puts lines back into a stream. Memory does not grow with a line's length.

mod outbox;
mod scanner;

pub use self::outbox::Outbox;
pub use self::scanner::Envelope;
#[cfg(any(test, fuzzing))]
pub use self::scanner::MARK;
use self::scanner::Scanner;
use crate::rpc::Request;

/// A longer line is passed on in parts, as it comes.
pub const MAX_HELD: usize = 1 << 20;

/// The same for a line that a rule has to see whole.
const MAX_CHECKED: usize = 64 << 20;
/// Ends a line so that no parser takes it, or what follows, for a message.
const BREAK_OFF: &[u8] = b"#\n";

#[derive(Debug)]
pub enum Frame {
    /// A line, with its line break unless the stream has ended. A batch has several envelopes, and other text none.
    Whole(Vec<u8>, Vec<Envelope>),
    Part(Vec<u8>),
    /// The rest of a line that has come in parts.
    LastPart(Vec<u8>, Vec<Envelope>),
}

impl Frame {
    pub fn size(&self) -> usize {
        let (Self::Whole(bytes, _) | Self::Part(bytes) | Self::LastPart(bytes, _)) = self;
        bytes.len()
    }

    /// Only a request that is alone on a whole line keeps its parameters.
    pub fn requests(&self) -> Vec<Request> {
        let (line, envelopes): (&[u8], _) = match self {
            Self::Whole(line, envelopes) if only_message(line, envelopes).is_some() => (line, envelopes),
            Self::Whole(_, envelopes) | Self::LastPart(_, envelopes) => (&[], envelopes),
            Self::Part(_) => return Vec::new(),
        };
        envelopes.iter().filter_map(|envelope| envelope.request(line)).collect()
    }
}

/// The envelope of a line that is one message, and no batch.
pub fn only_message<'a>(line: &[u8], envelopes: &'a [Envelope]) -> Option<&'a Envelope> {
    match envelopes {
        [envelope] if !line.trim_ascii_start().starts_with(b"[") => Some(envelope),
        _ => None,
    }
}

pub struct Framer {
    line: Vec<u8>,
    scanner: Scanner,
    max_held: usize,
    is_in_parts: bool,
    pub checked: Checked,
    /// Whether the rest of the line is left out.
    is_broken_off: bool,
}

/// Which lines a rule has to see whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Checked {
    Nothing,
    /// One that cannot be held is broken off.
    Definitions,
    All,
}

impl Framer {
    pub fn for_client() -> Self {
        Self::new(false, MAX_HELD)
    }

    pub fn for_server() -> Self {
        Self::new(true, MAX_HELD)
    }

    pub fn new(marks_texts: bool, max_held: usize) -> Self {
        Self {
            line: Vec::new(),
            scanner: Scanner::new(marks_texts),
            max_held,
            is_in_parts: false,
            checked: Checked::Nothing,
            is_broken_off: false,
        }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let (segment, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            bytes = rest;
            self.line.extend_from_slice(segment);
            if self.checked != Checked::Nothing {
                // Some readers end a line there too, and would find another message inside this one.
                let (start, inner) =
                    (self.line.len() - segment.len(), segment.strip_suffix(b"\r\n").unwrap_or(segment));
                memchr::memchr_iter(b'\r', inner).for_each(|at| self.line[start + at] = b' ');
            }
            self.scanner.scan(&mut self.line);
            let has_definitions = self.checked == Checked::Definitions && self.scanner.may_have_definitions();
            let max_held = if has_definitions || self.checked == Checked::All { MAX_CHECKED } else { self.max_held };
            let is_too_long = self.is_in_parts || end.is_none() && self.line.len() > max_held;
            self.is_broken_off |= has_definitions && is_too_long;
            self.is_in_parts = is_too_long;
            if end.is_some() {
                frames.extend(self.finish());
            } else if is_too_long {
                let part = self.scanner.take_finished(&mut self.line);
                frames.extend((!self.is_broken_off).then_some(Frame::Part(part)));
            }
        }
        frames
    }

    /// Ends the line that has begun, if one has.
    pub fn finish(&mut self) -> Option<Frame> {
        let (line, envelopes) = (std::mem::take(&mut self.line), self.scanner.finish());
        if std::mem::take(&mut self.is_in_parts) {
            let is_unfinished = self.checked == Checked::Definitions && envelopes.is_empty();
            let is_broken_off = std::mem::take(&mut self.is_broken_off) || is_unfinished;
            Some(Frame::LastPart(if is_broken_off { BREAK_OFF.into() } else { line }, envelopes))
        } else if line.is_empty() {
            None
        } else {
            Some(Frame::Whole(line, envelopes))
        }
    }
}
