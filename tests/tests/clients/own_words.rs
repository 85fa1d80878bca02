//! What an entry names is granted, so that its server works with no question.

use bulkhead_tests::advice::entry_command;
use bulkhead_tests::internet::{Internet, PRIVATE};
use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::{Shell, World, stage};
use serde_json::{Value, json};

const CONFIG: &str = ".cursor/mcp.json";

/// Returns what `wrap` has printed.
fn wrap(world: &World, variables: Value) -> String {
    let entry = json!({ "command": "node", "args": [stage().join("stand-ins/server.mjs")], "env": variables });
    world.write(CONFIG, &json!({ "mcpServers": { "s": entry } }).to_string());
    world.sh("bulkhead wrap --all").ok().to_owned()
}

fn open(world: &World) -> Client {
    Client::open(world, &entry_command(CONFIG, "s"), Era::Initialize, false)
}

#[test]
fn a_host_is_reached_at_a_private_address_too_and_no_other_host_is() {
    let net = Internet::new(1000);
    net.point("wiki.corp.test", &[PRIVATE]);
    let printed = wrap(&net.world, json!({ "WIKI_URL": "https://me:made-up@wiki.corp.test/api" }));
    assert!(printed.contains("--allow private:wiki.corp.test") && !printed.contains("made-up"), "{printed}");
    let mut client = open(&net.world);
    client.sh("curl -sS https://wiki.corp.test").has(false, &[PRIVATE]);
    client.sh("curl -sS https://api.example.test").has(true, &["bulkhead allow s api.example.test"]);
}

#[test]
fn a_file_that_does_not_exist_yet_is_saved_where_the_user_looks_for_it() {
    let world = World::with("mkdir docs; echo canary > docs/other");
    let path = |name: &str| world.home.join(name);
    wrap(&world, json!({ "MEMORY_FILE": path("docs/memory.json"), "DB_PATH": path("new/deep/app.db") }));
    world.sh("bulkhead explain s > /dev/null && test ! -e new -a ! -e docs/memory.json").ok();
    let mut client = open(&world);
    client.sh("echo one > $MEMORY_FILE && echo two > $DB_PATH.draft && mv $DB_PATH.draft $DB_PATH").ok();
    assert_eq!(world.sh("cat docs/memory.json new/deep/app.db").ok(), "one\ntwo");
    client.sh("cat ~/docs/other").has(true, &["--read"]);
}

#[test]
fn a_file_can_be_replaced_once_its_folder_is_granted_too() {
    let world = World::with("mkdir -p docs/deep");
    let replace = "sh -c 'test -s docs/deep/a && cat docs/deep/a; echo new > docs/deep/b; mv docs/deep/b docs/deep/a'";
    for earlier in ["", "new"] {
        assert_eq!(
            world.sh(&format!("bulkhead run --create-file docs/deep/a --write docs -- {replace}")).ok(),
            earlier
        );
    }
}

#[test]
fn nothing_is_made_where_no_grant_may_lead() {
    let world = World::with("mkdir -p .config/bulkhead; git init -q app; ln -s ../outside app/link");
    world.sh("bulkhead run --create-folder .config/bulkhead/new -- true").refused(125, &["cannot be given"]);
    for flag in ["--create-file", "--socket"] {
        world
            .sh(&format!("SSH_AUTH_SOCK=~/later.sock bulkhead run {flag} later.sock -- true"))
            .refused(125, &["cannot be given"]);
    }
    assert_eq!(world.sh("cd app; bulkhead run --create-folder link/new -- true").status, 125);
    world.sh("test ! -e outside -a ! -e .config/bulkhead/new").ok();
    world.sh("cd app; bulkhead run --create-folder plain/new -- true && test -d plain/new").ok();
}

#[test]
fn wrap_grants_nothing_that_the_policy_hides_or_that_would_keep_the_server_from_starting() {
    let world = World::with("mkdir private; echo canary > private/a");
    world.write_policy("[servers.s]\nhide = [\"~/private\"]\nlisten = [8123]\n");
    let printed = wrap(&world, json!({ "NOTES": world.home.join("private"), "BASE_URL": "http://localhost:8123" }));
    assert!(printed.contains("is under `hide`") && printed.contains("a port that the server listens on"), "{printed}");
    assert!(!open(&world).sh("cat $NOTES/a").text.contains("canary"));
}

#[test]
fn the_file_of_an_injected_secret_stays_hidden() {
    let net = Internet::new(1000);
    net.world.sh("printf made-up-token > value").ok();
    wrap(&net.world, json!({ "API_FILE": net.world.home.join("value") }));
    open(&net.world).sh("cat ~/value").has(false, &["made-up"]);
    net.world.write_policy("[servers.s]\nallow = [\"api.example.test\"]\nsecret = [\"API@api.example.test\"]\n");
    assert!(!open(&net.world).sh("cat ~/value").text.contains("made-up"));
}
