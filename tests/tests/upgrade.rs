//! A HOME that the first release's own programs have written.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use bulkhead_tests::advice::entry_command;
use bulkhead_tests::internet::Internet;
use bulkhead_tests::registry::Registry;
use bulkhead_tests::{Shell, World, stage};
use serde_json::{Value, json};

/// Each start adds a line to a file in the private home, and prints how many there are.
const COUNT: &str = "echo x >> ~/.count; wc -l < ~/.count";

/// Wraps `entry` and starts it with the released programs, and then puts today's in their place.
fn use_with_first_release(world: &World, entry: &Value) {
    world.write("mcp.json", &json!({ "mcpServers": { "s": entry } }).to_string());
    let released = stage().join("released");
    world
        .sh(&format!(
            "mkdir bin; cp {}/* bin; cp mcp.json plain.json; PATH=~/bin:$PATH; bulkhead wrap mcp.json",
            released.display()
        ))
        .ok();
    let first = world.sh(&format!("PATH=~/bin:$PATH; {}", entry_command("mcp.json", "s")));
    assert_eq!(first.ok(), "1");
    world
        .sh("bin/bulkhead list --pins > pins.json; cp .local/state/bulkhead/audit.jsonl .; cp $BIN/bulkhead* bin")
        .ok();
}

fn check_opens_whole(world: &World) {
    assert_eq!(world.sh("bulkhead list --pins").ok(), world.sh("cat pins.json").ok());
    assert_eq!(world.sh("bulkhead audit --json").ok(), world.sh("cat audit.jsonl").ok());
    let installs = || world.audited("install_step").len();
    let before = installs();
    assert_eq!(world.sh(&entry_command("mcp.json", "s")).ok(), "2");
    assert!(before > 0 && installs() == before);
    world.sh("bulkhead unwrap mcp.json && cmp mcp.json plain.json").ok();
}

#[test]
fn a_package_starts_with_no_install_and_has_its_home() {
    let net = Internet::with_registries(1000);
    net.publish_npm("counter", "1.0.0", COUNT, Value::Null, "");
    use_with_first_release(&net.world, &json!({ "command": "npx", "args": ["-y", "counter"] }));
    let seen = net.seen();
    check_opens_whole(&net.world);
    assert_eq!(net.seen(), seen);
}

#[test]
fn an_image_starts_with_no_registry_and_has_its_home() {
    let world = World::with(&format!(
        "mkdir -p base/bin base/root; cd base; cp {}/busybox bin; ln -s busybox bin/sh; ln -s busybox bin/wc; tar czf ../base.tar.gz .",
        stage().display()
    ));
    let registry = Registry::open(&world);
    registry.push(&world, "app", &json!({}), "base.tar.gz");
    let args = ["run", "-i", "--rm", &format!("{}/app", registry.host), "sh", "-c", COUNT];
    use_with_first_release(&world, &json!({ "command": "docker", "args": args }));
    drop(registry);
    check_opens_whole(&world);
}
