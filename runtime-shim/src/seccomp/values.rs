//! Says "any value but these" in a form that every OCI runtime reads alike.
//!
//! A denial cannot be layered over an allowance: runc drops one that equals the default action, and libseccomp lets an
//! unconditional allowance win. So the allowed values are listed, as bit patterns. The patterns look at the low 32 bits
//! only, as the kernel does for an `int`, so setting high bits gets nothing past them.

use std::ops::RangeInclusive;

/// Matches a number when `number & mask == value`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pattern {
    pub mask: u32,
    pub value: u32,
}

impl Pattern {
    pub fn exactly(value: u32) -> Self {
        Self { mask: u32::MAX, value }
    }
}

/// Patterns that together match the numbers in `range` but those in `except`, and no others.
pub fn all_in(range: RangeInclusive<u32>, except: &[u32]) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    let mut pending = vec![Pattern { mask: 0, value: 0 }];
    while let Some(block @ Pattern { mask, value }) = pending.pop() {
        let last = value | !mask;
        if last < *range.start() || value > *range.end() {
            continue;
        }
        if range.contains(&value) && range.contains(&last) && !except.iter().any(|number| number & mask == value) {
            patterns.push(block);
        } else if mask != u32::MAX {
            let next_bit = 1 << (u32::BITS - 1 - mask.count_ones());
            pending.extend([value | next_bit, value].map(|value| Pattern { mask: mask | next_bit, value }));
        }
    }
    patterns
}
