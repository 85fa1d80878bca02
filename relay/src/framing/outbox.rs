//! The bytes that wait for one peer to read them.

use std::collections::VecDeque;

/// No message is ever put inside another: while a line is passing in parts, whole ones wait behind it.
#[derive(Default)]
pub struct Outbox {
    ready: VecDeque<Vec<u8>>,
    /// How much of the first has been written.
    written: usize,
    /// `Some` while a line is passing in parts.
    waiting: Option<Vec<Vec<u8>>>,
    bytes: usize,
    /// Whether the last line lacks its line break, because its writer has ended.
    is_cut_off: bool,
}

impl Outbox {
    pub(crate) fn push(&mut self, line: Vec<u8>) {
        self.bytes += line.len();
        match &mut self.waiting {
            Some(waiting) => waiting.push(line),
            None => self.begin_line(line),
        }
    }

    pub(crate) fn push_part(&mut self, part: Vec<u8>, is_last: bool) {
        self.bytes += part.len();
        if self.waiting.is_none() {
            self.waiting = Some(Vec::new());
            self.begin_line(part);
        } else {
            self.append(part);
        }
        if is_last {
            for line in self.waiting.take().unwrap_or_default() {
                self.begin_line(line);
            }
        }
    }

    fn begin_line(&mut self, bytes: Vec<u8>) {
        if self.is_cut_off {
            self.bytes += 1;
            self.append(b"\n".into());
        }
        self.append(bytes);
    }

    fn append(&mut self, bytes: Vec<u8>) {
        if let Some(last) = bytes.last() {
            self.is_cut_off = *last != b'\n';
            self.ready.push_back(bytes);
        }
    }

    /// The next bytes to write.
    pub fn front(&self) -> Option<&[u8]> {
        self.ready.front().map(|bytes| &bytes[self.written..])
    }

    /// `count` bytes of [`Self::front`] have been written.
    pub fn consume(&mut self, count: usize) {
        self.bytes -= count;
        self.written += count;
        if self.front().is_some_and(<[u8]>::is_empty) {
            self.ready.pop_front();
            self.written = 0;
        }
    }

    /// For a peer that takes no more.
    pub fn discard(&mut self) {
        while let Some(count) = self.front().map(<[u8]>::len) {
            self.consume(count);
        }
    }

    /// Not counting those that wait behind a line in parts, which must be able to end however many they are.
    pub(crate) fn ready_bytes(&self) -> usize {
        self.bytes - self.waiting.iter().flatten().map(Vec::len).sum::<usize>()
    }

    pub(crate) fn all_bytes(&self) -> usize {
        self.bytes
    }
}
