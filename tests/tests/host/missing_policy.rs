//! A policy that should exist and cannot be found stops the start.

use bulkhead_tests::advice::{self, entry_command};
use bulkhead_tests::{Shell, World};

const POLICY: &str = "[defaults]\nset = { MODE = 'strict' }";

#[test]
fn a_dangling_link_on_the_way_to_a_policy_or_a_profile_is_no_absent_file() {
    for link in [".config/bulkhead", ".config/bulkhead/profiles", ".config"] {
        let world = World::with(&format!("mkdir -p $(dirname {link}); ln -s ~/unmounted {link}"));
        world.run("", "echo ran").refused(125, &["is a link to", "which does not exist"]);
        assert_eq!(world.sh("mkdir unmounted; bulkhead run -- echo ran").ok(), "ran");
    }
    let mut world = World::with("");
    world.put_in_etc("other", "");
    world.prelude += "rm -rf /etc/bulkhead; ln -s /unmounted /etc/bulkhead";
    world.run("", "echo ran").refused(125, &["/etc/bulkhead is a link to /unmounted"]);
}

#[test]
fn a_client_that_passes_no_xdg_variable_gets_the_moved_policy() {
    for is_written_first in [true, false] {
        let world = World::with("");
        world.write("a.json", r#"{"mcpServers": {"s": {"command": "printenv", "args": ["MODE"]}}}"#);
        if is_written_first {
            world.write("moved/bulkhead/policy.toml", POLICY);
        }
        world.sh("XDG_CONFIG_HOME=~/moved bulkhead wrap a.json").says(0, &["is now a link"]);
        world.write("moved/bulkhead/policy.toml", POLICY);
        assert_eq!(world.sh(&entry_command("a.json", "s")).ok(), "strict");
    }
}

#[test]
fn a_policy_that_was_used_and_is_not_found_stops_the_start() {
    let world = World::with("");
    world.write("moved/bulkhead/policy.toml", POLICY);
    assert_eq!(world.sh("XDG_CONFIG_HOME=~/moved bulkhead run -- printenv MODE").ok(), "strict");
    let elsewhere = world.run("", "echo $MODE");
    elsewhere.refused(125, &["XDG_CONFIG_HOME differs"]);
    world.sh(advice::command(&elsewhere.stderr, "your policy")).ok();
    assert_eq!(world.run("", "echo $MODE").ok(), "strict");

    let gone = world.sh("rm moved/bulkhead/policy.toml; XDG_CONFIG_HOME=~/moved bulkhead run -- echo ran");
    gone.refused(125, &["is gone"]);
    world.sh(advice::command(&gone.stderr, "is gone")).ok();
    assert_eq!(world.run("", "echo ran").ok(), "ran");
}

#[test]
fn doctor_names_a_table_that_matches_no_entry() {
    let world = World::with("");
    world.write_policy("[servers.githb]\n[servers.notes]\n[servers.used]");
    world.write(".cursor/mcp.json", r#"{"mcpServers": {"github": {"command": "x"}, "notes": {"command": "x"}}}"#);
    let check = "bulkhead run --name used -- true; bulkhead doctor --json | jq -r '.checks[-1] | .cause, .message'";
    let told = world.sh(check);
    assert!(told.ok().starts_with("unused_tables") && told.ok().ends_with("names: [servers.githb]"), "{told:#?}");
}
