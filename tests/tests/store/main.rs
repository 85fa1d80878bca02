//! Launchers, the store and the catalog, with the real npm, uv, bun and deno, against a stand-in registry.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod ahead;
mod catalog;
mod damage;
mod differential;
mod failures;
mod grants;
mod hostile;
mod javascript;
mod npm_sources;
mod pins;
mod preinstalled;
mod python;
mod release_age;
mod uv_sources;
mod verify;
mod version_managers;
mod wrappers;

use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Outcome, Shell};

fn internet() -> Internet {
    Internet::with_registries(1000)
}

fn run(net: &Internet, command: &str) -> Outcome {
    net.world.sh(&format!("bulkhead run -- {command}"))
}

fn identity(net: &Internet, flags_and_command: &str) -> String {
    let home = net.world.sh(&format!("bulkhead explain --name s {flags_and_command} | grep '^home'"));
    home.ok().rsplit('-').next().unwrap().to_owned()
}
