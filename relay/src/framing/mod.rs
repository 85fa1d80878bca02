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
        envelopes.iter().filter_map(|it| Some(Request::new(it.id.clone()?, it.method.clone()?, line))).collect()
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
}

impl Framer {
    pub fn for_client() -> Self {
        Self::new(false, MAX_HELD)
    }

    pub fn for_server() -> Self {
        Self::new(true, MAX_HELD)
    }

    pub fn new(marks_texts: bool, max_held: usize) -> Self {
        Self { line: Vec::new(), scanner: Scanner::new(marks_texts), max_held, is_in_parts: false }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let (segment, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            bytes = rest;
            self.line.extend_from_slice(segment);
            self.scanner.scan(&mut self.line);
            if end.is_some() {
                frames.extend(self.finish());
            } else if self.is_in_parts || self.line.len() > self.max_held {
                self.is_in_parts = true;
                frames.push(Frame::Part(self.scanner.take_finished(&mut self.line)));
            }
        }
        frames
    }

    /// Ends the line that has begun, if one has.
    pub fn finish(&mut self) -> Option<Frame> {
        let (line, envelopes) = (std::mem::take(&mut self.line), self.scanner.finish());
        if std::mem::take(&mut self.is_in_parts) {
            Some(Frame::LastPart(line, envelopes))
        } else if line.is_empty() {
            None
        } else {
            Some(Frame::Whole(line, envelopes))
        }
    }
}
