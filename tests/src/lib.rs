//! What the end-to-end suites share. `scripts/test` runs them, as root, from a stage that holds the binaries.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

pub mod advice;
pub mod catalog;
pub mod claude;
pub mod docker;
#[cfg(target_arch = "x86_64")]
pub mod hijack;
pub mod internet;
pub mod kubernetes;
pub mod mcp;
pub mod packages;
pub mod registry;
pub mod remote;
pub mod scenarios;

mod process;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use self::process::{Outcome, Running, Shell, children, memory_holds, quote};
pub use self::world::World;

/// Root, and an ordinary user.
pub const USERS: [u32; 2] = [0, 1000];

/// Long enough for an emulated machine under load. No test passes because it ran out. A run that expects failures can
/// set a shorter one.
pub fn patience() -> Duration {
    let seconds = std::env::var("PATIENCE_SECONDS").map_or(180, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

pub fn stage() -> PathBuf {
    let stage = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    assert!(stage.join("bin/bulkhead").exists(), "these tests need their test bed: run scripts/test");
    stage
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience(), "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
