//! Damage to one package in the store affects no other, and `install` repairs it.

use bulkhead_tests::{Shell, advice};

use crate::{internet, run};

/// The folder of the package `a`.
const SHELF: &str = "$(ls -d .local/share/bulkhead/store/*/tree-*/package/node_modules/a | sed 's,/tree-.*,,;q')";

#[test]
#[ignore = "slow: --full runs it"]
fn a_damaged_pin_is_named_and_repaired_to_the_same_version() {
    let net = internet();
    ["a", "b"].iter().for_each(|name| net.publish_greeter(name, "1.0.0"));
    net.world.sh("bulkhead install -- npx a; bulkhead install -- npx b").ok();
    ["a", "b"].iter().for_each(|name| net.publish_greeter(name, "2.0.0"));
    for damage in [": >", "printf '\\377{' >", r#"echo '{"version": 1, "pins": []}' >"#] {
        net.world.sh(&format!("{damage} {SHELF}/pin.json")).ok();
        for command in ["list", "update b", "prune"] {
            net.world.sh(&format!("bulkhead {command}")).says(0, &["pin.json is damaged"]);
        }
        assert_eq!(run(&net, "npx b").ok(), "b 2.0.0");
        let refused = run(&net, "npx a");
        refused.refused(125, &["is damaged"]);
        net.world.sh(advice::command(&refused.stderr, "to repair it")).ok();
        assert_eq!(run(&net, "npx a").ok(), "a 1.0.0");
    }
    // As an earlier release leaves it, with no copy.
    net.world.sh(&format!("rm {SHELF}/tree-*/pin.json; : > {SHELF}/pin.json")).ok();
    run(&net, "npx a").refused(125, &["behind `bulkhead install --`"]);
    net.world.sh("bulkhead install -- npx a").says(0, &["its pin was damaged, and is now for a 2.0.0"]);
    assert_eq!(run(&net, "npx a").ok(), "a 2.0.0");

    net.world
        .sh(&format!(r#"echo '{{"version": 2}}' > {SHELF}/pin.json; bulkhead install -- npx a"#))
        .says(125, &["upgrade Bulkhead"]);
}

#[test]
fn a_damaged_tree_is_found_and_repaired() {
    let net = internet();
    net.publish_greeter("a", "1.0.0");
    net.world.sh("bulkhead install -- npx a").ok();
    net.publish_greeter("a", "2.0.0");
    for damage in [
        "sed -i s/1.0.0/1.0.1/ package/node_modules/a/run.sh",
        "rm package/node_modules/a/run.sh",
        "rm -r package/node_modules/.bin",
        "rm -r package",
        "rm checksum pin.json; : > package/node_modules/a/run.sh",
    ] {
        let installed =
            net.world.sh(&format!("(cd .local/share/bulkhead/store/*/tree-*; {damage}); bulkhead install -- npx a"));
        assert_eq!(installed.ok(), "a 1.0.0 installed", "{damage}");
        assert_eq!(
            net.world.sh("bulkhead install -- npx a; bulkhead run -- npx a").ok(),
            "a 1.0.0 was installed already\na 1.0.0"
        );
        assert_eq!(net.shelved(), ["lock", "pin.json", "tree"]);
    }
    // With no registry, an earlier release's tree is kept.
    let offline =
        net.world.sh("rm -r hosts/published .local/share/bulkhead/store/*/tree-*/checksum; bulkhead install -- npx a");
    offline.says(0, &["has not been checked for damage"]);
    assert_eq!(run(&net, "npx a").ok(), "a 1.0.0");
}
