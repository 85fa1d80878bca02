//! One binary for all parsers, of which `PARSER` names one.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use bulkhead_egress::gate_fuzz;

// The puller has no library.
#[path = "../pull/src/layer.rs"]
mod layer;
#[path = "../pull/src/fuzz.rs"]
mod layer_fuzz;

/// `scripts/fuzz` gives each run a folder of its own there.
const SCRATCH: &str = "/tmp";

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").unwrap_or_default().as_str() {
    "configs" => bulkhead_clients::fuzz::check,
    "dns" => gate_fuzz::check_dns,
    "hello" => gate_fuzz::check_hello,
    "hook" => bulkhead_hook::fuzz::check,
    "launchers" => bulkhead_profiles::fuzz::check,
    "layers" => |bytes| layer_fuzz::check(bytes, Path::new(SCRATCH)),
    "manifests" => |bytes| bulkhead_relay::manifest_fuzz::check(bytes, Path::new(SCRATCH)),
    "relay" => bulkhead_relay::fuzz::check,
    "requests" => gate_fuzz::check_requests,
    "rules" => bulkhead_egress::fuzz::check,
    "scrubber" => gate_fuzz::check_scrubber,
    "seccomp" => bulkhead_shim::seccomp::fuzz::check,
    "urls" => bulkhead_clients::fuzz::check_urls,
    "websocket" => gate_fuzz::check_websocket,
    other => panic!("PARSER is `{other}`, and must be one of those in scripts/fuzz"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
