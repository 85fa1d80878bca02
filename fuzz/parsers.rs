//! One binary for all parsers, of which `PARSER` names one.
#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").unwrap_or_default().as_str() {
    "configs" => bulkhead_clients::fuzz::check,
    "hook" => bulkhead_hook::fuzz::check,
    "launchers" => bulkhead_profiles::fuzz::check,
    "relay" => bulkhead_relay::fuzz::check,
    "rules" => bulkhead_egress::fuzz::check,
    "seccomp" => bulkhead_shim::seccomp::fuzz::check,
    other => panic!("PARSER is `{other}`, and must be configs, hook, launchers, relay, rules or seccomp"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
