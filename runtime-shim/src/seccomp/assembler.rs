//! Writes classic BPF from its last instruction to its first. Jumps only go forward, so every target already exists.

use std::collections::HashMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// An instruction, counted from the end of the program.
#[derive(Clone, Copy, PartialEq)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    reversed: Vec<sock_filter>,
    returns: HashMap<u32, Label>,
}

impl Assembler {
    /// Leaves room for the two long jumps that one branch may need.
    const SHORT_JUMP: usize = u8::MAX as usize - 2;

    #[expect(clippy::cast_possible_truncation, reason = "opcodes have 16 bits, and `near` keeps jumps within 8")]
    fn push(&mut self, code: u32, k: u32, if_true: usize, if_false: usize) -> Label {
        self.reversed.push(sock_filter { code: code as u16, jt: if_true as u8, jf: if_false as u8, k });
        Label(self.reversed.len())
    }

    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - target.0
    }

    /// `target`, or a new jump to it if it is further than `reach`.
    fn near(&mut self, target: Label, reach: usize) -> Label {
        match self.distance(target) {
            distance if distance <= reach => target,
            distance => self.push(BPF_JMP | BPF_JA, u32::try_from(distance).unwrap_or(u32::MAX), 0, 0),
        }
    }

    pub fn give(&mut self, action: u32) -> Label {
        match self.returns.get(&action) {
            Some(&label) if self.distance(label) <= Self::SHORT_JUMP => label,
            _ => {
                let label = self.push(BPF_RET | BPF_K, action, 0, 0);
                self.returns.insert(action, label);
                label
            }
        }
    }

    pub fn branch(&mut self, test: u32, operand: u32, if_true: Label, if_false: Label) -> Label {
        let if_true = self.near(if_true, Self::SHORT_JUMP);
        let if_false = self.near(if_false, Self::SHORT_JUMP);
        self.push(BPF_JMP | test | BPF_K, operand, self.distance(if_true), self.distance(if_false))
    }

    /// Loads the word at `offset` of `seccomp_data`, keeps the bits in `mask`, and goes on at `next`.
    pub fn load(&mut self, offset: u32, mask: u32, next: Label) -> Label {
        self.near(next, 0);
        if mask != u32::MAX {
            self.push(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0);
        }
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
    }

    /// The program starts at the instruction that was written last.
    pub fn finish(mut self) -> Vec<sock_filter> {
        self.reversed.reverse();
        self.reversed
    }
}
