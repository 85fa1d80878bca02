//! What users have stored. `tests/formats` has a HOME for each version of the formats, and those files never change.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use bulkhead_tests::advice::entry_command;
use bulkhead_tests::{Outcome, Shell, World, quote, stage};
use serde_json::Value;

fn home_of_version(version: u32) -> World {
    World::with(&format!("cp -r {}/formats/{version}/. .; mkdir notes", stage().display()))
}

/// A home and a binding are found by the identity's digest, which is in the name of each home here.
#[test]
fn each_listed_command_keeps_its_plan_and_its_identity() {
    let mut world = World::with("");
    world.prelude += "mkdir /run/home; chown 1000 /run/home";
    let plans = stage().join("plans").display().to_string();
    let difference = format!("HOME=/run/home {plans}/print $BIN/bulkhead | diff -U 12 {plans}/expected.txt -");
    let outcome = world.sh(&difference);
    assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
}

#[test]
fn a_policy_its_binding_and_a_home_of_version_1_still_serve() {
    let mut world = home_of_version(1);
    // A binding is named after its policy's path.
    world.prelude += "cp .config/bulkhead/policy.toml /run";
    let flags = "--name notes --policy /run/policy.toml";
    world.run(flags, "another").refused(125, &["belongs to another command"]);
    assert_eq!(world.run(flags, "cat ~/kept; echo $LEVEL").ok(), "kept\n3");
    let explained = world.sh("TRACKER_TOKEN=made-up bulkhead explain --name every-key -- true");
    for value in ["*.example.com", "old.example.com", "8000", "512M", "1.5", "TRACKER_TOKEN", "notes"] {
        assert!(explained.ok().contains(value), "{value}: {explained:#?}");
    }
}

#[test]
fn wrapped_entries_of_version_1_still_start_and_unwrap_to_the_byte() {
    let world = home_of_version(1);
    for file in ["wrapped/mcp.json", "wrapped/filtered.json"] {
        assert_eq!(world.sh(&entry_command(file, "s")).ok(), "value");
    }
    world
        .sh("cd wrapped; set -e; bulkhead wrap --check mcp.json config.toml; bulkhead unwrap mcp.json config.toml
              cmp mcp.json ../plain/mcp.json; cmp config.toml ../plain/config.toml")
        .ok();
}

#[test]
fn pins_of_version_1_are_found_and_read_whole() {
    let world = home_of_version(1);
    assert_eq!(world.sh("bulkhead list --pins").ok(), world.sh("cat pins.json").ok());
    let pins: Value = serde_json::from_str(world.sh("cat pins.json").ok()).unwrap();
    assert_eq!(pins["pins"].as_array().unwrap().len(), 2);
    // A shelf is named after its order, and a launch finds its pin by that name.
    let shelves = "ls .local/share/bulkhead/store";
    let before = world.sh(shelves).ok().to_owned();
    world.sh("bulkhead install -- npx -y greet").says(125, &["greet"]);
    assert_eq!(world.sh(shelves).ok(), before);
}

#[test]
fn an_audit_log_of_version_1_is_read_whole() {
    let world = home_of_version(1);
    let stored = world.sh("cat .local/state/bulkhead/audit.jsonl").ok().to_owned();
    assert_eq!(world.sh("bulkhead audit --json").ok(), stored);
    assert_eq!(world.sh("bulkhead audit").ok().lines().count(), stored.lines().count());
}

/// What is stored there has the path of the HOME in which it was made.
fn home_of_version_2() -> World {
    let mut world = home_of_version(2);
    world.prelude += &format!("mount --mkdir --bind {} /run/home\n", world.home.display());
    world
}

fn in_version_2(world: &World, command: &str) -> Outcome {
    world.sh(&format!("cd /run/home; env -i HOME=/run/home PATH=$BIN:/usr/bin sh -c {}", quote(command)))
}

const COUNTER: &str = "bulkhead run --mcp --name counter --set FILE=/run/home/docs/a -- sh /run/home/server.sh";

#[test]
fn approvals_manifests_and_approved_definitions_of_version_2_still_hold() {
    let world = home_of_version_2();
    let explained = in_version_2(&world, &COUNTER.replace(" run ", " explain "));
    for granted in ["tracker.example.com", "write /run/home/notes"] {
        assert!(explained.ok().contains(granted), "{granted}: {explained:#?}");
    }
    let asleep = in_version_2(&world, &format!("head -n 3 session.jsonl | {COUNTER}"));
    assert!(asleep.ok().contains("\"Counts.\"") && !asleep.stderr.contains("started"), "{asleep:#?}");
    let awake = in_version_2(&world, &format!("{COUNTER} < session.jsonl"));
    assert!(awake.ok().contains("\"Counts.\"") && awake.stderr.contains("started"), "{awake:#?}");
    assert!(in_version_2(&world, "bulkhead review").ok().contains("+ description: Counts, and has changed."));
}

#[test]
fn an_exported_manifest_of_version_2_lets_a_new_users_server_sleep() {
    let mut world = home_of_version_2();
    let is_started = |world: &World| {
        let listed = in_version_2(world, &format!("rm -r .local; head -n 3 session.jsonl | {COUNTER}"));
        assert!(listed.ok().contains("\"Counts"), "{listed:#?}");
        world.audited("start").len() == 1
    };
    assert!(is_started(&world), "the control");
    world.prelude += "mount -t tmpfs t /var/lib; mount --mkdir --bind -o ro /run/home/exported /var/lib/bulkhead\n";
    assert!(!is_started(&world));
}

#[test]
fn the_logs_of_version_2_are_read_whole() {
    let world = home_of_version_2();
    for log in ["audit", "calls"] {
        let stored = world.sh(&format!("cat .local/state/bulkhead/{log}.jsonl")).ok().to_owned();
        assert_eq!(in_version_2(&world, &format!("bulkhead {log} --json")).ok(), stored);
        let as_text = in_version_2(&world, &format!("bulkhead {log} | grep -c counter"));
        assert_eq!(as_text.ok(), stored.lines().count().to_string());
    }
}

#[test]
fn wrapped_entries_of_version_2_still_start_and_unwrap_to_the_byte() {
    let world = home_of_version_2();
    let served = in_version_2(&world, &format!("{} < session.jsonl", entry_command("wrapped/mcp.json", "counter")));
    assert!(served.ok().contains(r#""isError":false"#), "{served:#?}");
    in_version_2(&world, "set -e; bulkhead unwrap wrapped/mcp.json; cmp wrapped/mcp.json plain/mcp.json").ok();
}

#[test]
fn the_schema_has_the_keys_that_the_policy_has() {
    let world = home_of_version(1);
    let schema = stage().join("policy.schema.json").display().to_string();
    for (table, pointer) in [("", ".properties"), ("[defaults]", r#".["$defs"].entry.properties"#)] {
        world.write("bad.toml", &format!("{table}\nzzz = 1"));
        let known = world
            .sh("bulkhead run --policy bad.toml -- true 2>&1 | sed -n 's/.*are: //p' | tr -d , | xargs -n 1 | sort");
        assert_eq!(known.ok(), world.sh(&format!("jq -r '{pointer} | keys[]' {schema} | sort")).ok());
    }
    let validate = |file: &str| {
        let script = "import json, jsonschema, sys, tomllib
jsonschema.validate(tomllib.load(open(sys.argv[1], \"rb\")), json.load(open(sys.argv[2])))";
        world.sh(&format!("python3 -c '{script}' {file} {schema}"))
    };
    validate(".config/bulkhead/policy.toml").ok();
    validate(&format!("{}/examples/policy.toml", stage().display())).ok();
    validate("bad.toml").says(1, &["'zzz' was unexpected"]);
}

#[test]
fn the_default_limit_ends_a_new_home_but_not_one_that_was_larger() {
    let mut world = World::with("");
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\ndisk = '1G'");
    world.run("--disk 2G", "true").refused(125, &["above the ceiling of 1G"]);
    world.prelude.clear();
    // It reserves the blocks, and writes none.
    let grow = "fallocate -l 11G .large && sleep 0.3 && echo alive";
    world.run("--name new", grow).says(137, &["its disk limit is 10G"]);
    world.run("--name new", grow).refused(125, &["its disk limit is 10G"]);
    world.sh("mv .local/share/bulkhead/homes/new-* large").ok();
    let home =
        world.sh(&format!("bulkhead explain --name old -- sh -c {} | sed -n 's/^home.* kept in //p'", quote(grow)));
    world.sh(&format!("mv large {}", home.ok())).ok();
    assert_eq!(world.run("--name old", grow).ok(), "alive");
}
