//! Reads the addresses that a server wants opened, a line each.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A diagram or a document may be in an address.
const MAX_ADDRESS: usize = 60 << 10;
/// From one start of a server. Each takes the helper's time.
const MAX_READS: usize = 200;
/// Of those that come at once.
const MAX_LINES: usize = 5;

pub struct PagePipe {
    pipe: OwnedFd,
    unfinished: Vec<u8>,
    reads: usize,
}

impl PagePipe {
    pub fn new(pipe: OwnedFd) -> Self {
        Self { pipe, unfinished: Vec::new(), reads: 0 }
    }

    /// `None` once it is no longer read.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        (self.reads < MAX_READS).then(|| self.pipe.as_fd())
    }

    pub fn read(&mut self) -> Vec<String> {
        self.reads += 1;
        let mut buffer = vec![0; 64 << 10];
        let count = rustix::io::read(&self.pipe, &mut buffer).unwrap_or(0);
        let mut lines = Vec::new();
        for &byte in &buffer[..count] {
            if byte == b'\n' {
                let line = String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned();
                // A part of an address would be another page.
                lines.push(if line.len() < MAX_ADDRESS { line } else { "an address of over 60 KiB".into() });
            } else if self.unfinished.len() < MAX_ADDRESS {
                self.unfinished.push(byte);
            }
        }
        lines.truncate(MAX_LINES);
        lines
    }
}
