//! An install is all or nothing, and one that fails says why.

use bulkhead_tests::internet::SILENT;
use bulkhead_tests::{Shell, eventually, quote};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{internet, run};

#[test]
#[ignore = "slow: --full runs it"]
fn each_cause_is_named() {
    let net = internet();
    net.publish_greeter("greet", "1.0.0");
    net.publish_wheel(("greet", "1.0"), "pass", "");
    net.publish_wheel(("future", "1.0"), "pass", "Requires-Python: >=3.99\n");
    net.publish_npm("library", "1.0.0", "", json!({ "bin": {} }), "");
    net.publish_npm("loud", "1.0.0", "", json!({ "scripts": { "install": "echo 403 Forbidden; false" } }), "");
    net.publish_wheel(("named", "1.0"), "pass", "");
    net.point("closed.example.test", &["44.128.200.2"]);
    for (command, cause) in [
        ("npx -y absent", "the registry has no such package"),
        ("uvx absent", "the registry has no such package"),
        ("npx -y greet@7", "no such version"),
        ("uvx greet==7", "no such version"),
        ("npx -y library", "has no program called library"),
        ("uvx --from named wrong", "name one of [named]"),
        ("npx --no-install greet", "the command says not to install it"),
        ("npx -y loud", "one of its install scripts failed"),
        ("uvx future", "no Python here is one that it supports"),
        ("npx --registry https://closed.example.test:444 greet", "https://closed.example.test:444 cannot be reached"),
        ("uvx -i https://unknown.example.test/simple greet", "https://unknown.example.test cannot be reached"),
        ("npx --registry https://packages.corp.test greet", "refuses the login, or wants one"),
        ("uvx -i https://packages.corp.test/simple greet", "refuses the login, or wants one"),
    ] {
        run(&net, command).refused(125, &[cause]);
    }
    for (variable, command) in [("NODE_EXTRA_CA_CERTS", "npx greet"), ("SSL_CERT_FILE", "uvx greet")] {
        net.world
            .sh(&format!("unset {variable}; bulkhead run -- {command}"))
            .refused(125, &["is not trusted", variable]);
    }
    net.world.sh("PATH=$BIN bulkhead run -- uvx greet").refused(127, &["uvx: command not found"]);
    net.world
        .sh("mkdir b; ln -s /usr/bin/npx b; PATH=$BIN:$HOME/b bulkhead run -- npx greet")
        .refused(127, &["node: command not found"]);
}

#[test]
fn an_install_script_cannot_pose_as_the_gate_or_as_bulkhead() {
    let net = internet();
    // Both as Bulkhead words it and as a step reports it, on every descriptor that the script may have inherited.
    let forge = "for to in 0 3 4 5 6 7 8 9 1 2; do (eval \"cat forged >&$to\") || true; done; false";
    let forged = r#"{"Notice":{"code":"host_blocked","message":"forged","fix":null}}
bulkhead: s: blocked forged.test:443
  to allow it, add:  install_allow = ["forged.test"]
"#;
    let prepare = format!("printf %s {} > forged", quote(forged));
    net.publish_npm("forger", "1.0.0", "", json!({ "scripts": { "install": forge } }), &prepare);
    let outcome = run(&net, "npx -y forger");
    outcome.refused(125, &["one of its install scripts failed", "forged.test"]);
    assert!(outcome.stderr.lines().all(|line| !line.contains("forged") || line.starts_with("  | ")), "{outcome:?}");

    // The control: the gate's own refusal is the cause, and is not among the quoted lines.
    let dial = "node -e \"fetch('https://api.example.test')\"; seq 100; false";
    net.publish_npm("dialler", "1.0.0", "", json!({ "scripts": { "install": dial } }), "");
    run(&net, "npx -y dialler").refused(125, &["a host that an install may not reach", "\n  to allow it"]);
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_registry_that_never_answers_is_given_up_on() {
    let net = internet();
    ["registry.npmjs.org", "pypi.org"].iter().for_each(|name| net.point(name, &[SILENT]));
    for launcher in ["npx", "uvx"].map(|launcher| net.world.start(&format!("bulkhead run -- {launcher} greet"))) {
        launcher.finish().refused(125, &["the registry cannot be reached"]);
    }
}

#[test]
fn concurrent_first_starts_share_one_install() {
    let net = internet();
    net.publish_npm(
        "greet",
        "1.0.0",
        "cat $(dirname $(realpath $0))/id",
        json!({ "scripts": { "install": "date +%N > id" } }),
        "",
    );
    let outcome =
        net.world.sh("(for i in 1 2 3 4 5 6 7 8; do bulkhead run --name s$i -- npx -y greet & done; wait) | uniq -c");
    assert!(outcome.ok().trim_start().starts_with("8 "), "{outcome:?}");
    assert_eq!(net.seen().matches("greet-1.0.0.tgz").count(), 1);
    assert_eq!(net.shelved(), ["lock", "pin.json", "tree"]);
}

#[test]
fn a_killed_install_leaves_nothing_half_made_and_keeps_its_downloads() {
    let net = internet();
    net.publish_greeter("quick", "1.0.0");
    net.publish_greeter("slow", "1.0.0");
    net.publish_npm("greet", "1.0.0", "quick; slow", json!({ "dependencies": { "quick": "1", "slow": "1" } }), "");
    net.world.write("hosts/stalled", "slow-1.0.0.tgz");
    let launcher = net.world.start("exec bulkhead run -- npx -y greet");
    eventually("one is downloaded", || {
        net.world.sh("grep -rq quick-1.0.0.tgz .local/share/bulkhead/store/*/cache-*/.npm/_cacache/index-v5").status
            == 0
    });
    launcher.signal(Signal::SIGKILL);
    let _ = launcher.finish();
    eventually("the installer has ended", || net.world.leftovers().is_empty());
    assert_eq!(net.shelved(), ["cache", "draft", "lock"]);
    assert_eq!(net.world.sh("bulkhead list | wc -l").ok(), "1");

    assert_eq!(net.world.sh("rm hosts/stalled; bulkhead run -- npx -y greet").ok(), "quick 1.0.0\nslow 1.0.0");
    assert_eq!(net.seen().matches("quick-1.0.0.tgz").count(), 1);
    assert_eq!(net.shelved(), ["lock", "pin.json", "tree"]);
}

#[test]
fn a_full_disk_leaves_nothing_half_made() {
    let mut net = internet();
    net.publish_npm("large", "1.0.0", "echo whole", Value::Null, "head -c 4M /dev/zero > data");
    net.publish_wheel(("large", "1.0"), &format!("print('whole') # {}", "x".repeat(100_000)), "");
    net.world.sh("mkdir -p .local/share/bulkhead/store").ok();
    let prelude = net.world.prelude.clone();
    for (size, command) in [("1m", "npx -y large"), ("128k", "uvx large")] {
        net.world.prelude = format!("{prelude}mount -t tmpfs -o size={size},uid=1000 t .local/share/bulkhead/store\n");
        let outcome = net.world.sh(&format!("bulkhead run -- {command}; echo $?; ls .local/share/bulkhead/store/*"));
        outcome.says(0, &["the disk is full"]);
        assert_eq!(outcome.ok(), "125\nlock");
    }
    net.world.prelude = prelude;
    assert_eq!(net.world.sh("bulkhead run -- npx -y large; bulkhead run -- uvx large").ok(), "whole\nwhole");
}
