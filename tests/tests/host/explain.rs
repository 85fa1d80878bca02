//! `explain` and the debug log say where each grant comes from, and show no secret.

use bulkhead_tests::{Shell, World};
use serde_json::{Value, json};

const FLAGS: &str = "--name s --write notes --env HELD --secret KEY@api.example.test --set STATED=made-up-stated";
const SECRETS: &str = "KEY=made-up-injected HELD=made-up-held";

fn world() -> World {
    let mut world = World::with("mkdir notes docs");
    world.write_policy("[defaults]\nread = ['~/docs']\n[servers.s]\nallow = ['a.example.test']");
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\ndeny = ['10.0.0.0/8']");
    world
}

#[test]
fn each_grant_has_its_source_in_text_and_in_json() {
    let world = world();
    let text = world.sh(&format!("{SECRETS} bulkhead explain {FLAGS} -- true"));
    for line in ["/docs, from [defaults]", "/notes, from a flag", "allow a.example.test, from [servers.s]"] {
        assert!(text.ok().contains(line), "{line}: {text:#?}");
    }
    let outcome = world.sh(&format!("{SECRETS} bulkhead explain --json {FLAGS} -- true"));
    let all: Value = serde_json::from_str(outcome.ok()).unwrap();
    for grant in [
        json!({ "kind": "read", "value": world.home.join("docs"), "source": { "kind": "defaults" } }),
        json!({ "kind": "allow", "value": "a.example.test", "source": { "kind": "table", "name": "s" } }),
        json!({ "kind": "deny", "value": "10.0.0.0/8", "source": { "kind": "ceilings" } }),
        json!({ "kind": "secret", "value": "KEY@api.example.test", "source": { "kind": "flag" } }),
        json!({ "kind": "env", "value": "HELD", "source": { "kind": "flag" } }),
    ] {
        assert!(all["sandbox"]["grants"].as_array().unwrap().contains(&grant), "{grant}: {all:#}");
    }
    assert!(!outcome.stdout.contains("made-up"), "{all:#}");

    let refused = world.sh("bulkhead explain --json --read /proc -- true");
    let error = &serde_json::from_str::<Value>(&refused.stdout).unwrap()["error"];
    assert_eq!((refused.status, &error["code"]), (125, &json!("never_granted")));
    assert!(error["message"].is_string() && error["fix"].is_string(), "{error}");
}

#[test]
fn the_log_explains_each_choice_and_holds_no_secret() {
    let world = world();
    let command = format!("{FLAGS} -- echo --token=made-up-argument postgres://me:made-up@db.test/x");
    assert_eq!(world.sh(&format!("{SECRETS} bulkhead run {command}")).stderr, "");
    for start in ["bulkhead -v run", "bulkhead run -v", "BULKHEAD_LOG=debug bulkhead run"] {
        let outcome = world.sh(&format!("{SECRETS} {start} {command}"));
        outcome.says(0, &["the policy is", "its identity is", "the profile base runs", "/notes, from a flag"]);
        assert!(!outcome.stderr.contains("made-up") && outcome.ok().starts_with("--token"), "{outcome:#?}");
    }
    let one_part = world.sh("BULKHEAD_LOG=bulkhead_policy=debug bulkhead run -- true");
    assert!(one_part.stderr.contains("from [defaults]") && !one_part.stderr.contains("identity"), "{one_part:#?}");
    let hostile = world.sh("mkdir \"$(printf 'a\\033[2J\\nb')\"; bulkhead -v run --read a*b -- true");
    assert!(
        hostile.stderr.lines().all(|line| line.starts_with("bulkhead: ") && !line.contains('\x1b')),
        "{hostile:#?}"
    );
}
