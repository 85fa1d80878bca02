//! `bulkhead run --mcp`, and the commands that go with it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod call_log;
mod commands;
#[cfg(target_arch = "x86_64")]
mod confinement;
mod first_start;
mod helpers;
mod hostile;
mod live_grants;
mod notes;
mod pins;
mod questions;
mod real_servers;
mod remote;
mod remote_login;
mod sign_in;
mod sleeping;
mod streams;
mod tool_rules;

use bulkhead_tests::World;
use bulkhead_tests::internet::Internet;
use bulkhead_tests::mcp::{Client, Era, relayed};

const GET: &str = "curl -sS --max-time 60";
const HELLO: &str = "hello from 44.128.200.1";

fn internet() -> Internet {
    Internet::new(1000)
}

/// A client that shows no forms.
#[track_caller]
fn open(world: &World, flags: &str) -> Client {
    Client::open(world, &relayed(flags), Era::Initialize, false)
}

/// How many sandboxes have been started.
fn starts(world: &World) -> usize {
    world.audited("start").len()
}

fn json_of(world: &World, command: &str) -> serde_json::Value {
    serde_json::from_str(bulkhead_tests::Shell::sh(world, command).ok()).unwrap()
}
