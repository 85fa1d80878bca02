//! A first start that dies or stalls on a refusal still gets a session.

use bulkhead_tests::mcp::{Client, Era, relayed};
use bulkhead_tests::{Shell, World};
use serde_json::json;

use crate::{GET, internet};

const TOOL: &str = "bulkhead_why_not_running";

#[test]
#[ignore = "slow: --full runs it"]
fn one_that_dies_or_stalls_is_started_once_the_user_has_said_yes() {
    for more in ["", "--set STALLS=1"] {
        let net = internet();
        net.world.write("notes/a", "text");
        let script =
            relayed(&format!("--start lazy {more} --set 'START={GET} https://api.example.test && cat ~/notes/a'"));
        let mut client = Client::start(&net.world, &script, Era::Discover, true);
        assert_eq!(client.handshake()["error"]["code"], -32601);
        assert!(client.fall_back()["result"].is_object());
        assert_eq!(client.tools(), [TOOL]);
        client.call("any", json!({})).has(true, &["reach \"api.example.test\", when it started"]);
        client.decisions.extend(["always", "always"]);
        client.call(TOOL, json!({})).has(true, &["The user now lets it reach"]);
        // That takes it to the next thing that it lacks.
        client.sh("true").has(true, &["The user now lets it read the folder"]);
        assert_eq!(client.sh("echo running").ok(), "running");
        client.await_other("notifications/tools/list_changed");
        assert_eq!(client.tools().len(), 4);
        client.call(TOOL, json!({})).has(false, &["has its own tools"]);
        assert_eq!(Client::open(&net.world, &script, Era::Initialize, true).tools().len(), 4);
    }
}

#[test]
fn the_model_is_told_that_it_runs_only_once_it_does() {
    let net = internet();
    net.world.write("notes/a", "text");
    let script = relayed(&format!("--set 'START={GET} https://api.example.test && sleep 1 && cat ~/notes/a'"));
    let mut client = Client::open(&net.world, &script, Era::Initialize, false);
    for lacking in ["api.example.test", "--read"] {
        net.world.sh(&client.call(TOOL, json!({})).has(true, &[lacking]).command()).ok();
    }
    client.call(TOOL, json!({})).has(false, &["has its own tools"]);
    assert_eq!(client.tools().len(), 4);
}

#[test]
fn a_command_in_a_terminal_does_the_same() {
    let world = World::with("mkdir notes; echo text > notes/a");
    let mut client = Client::open(&world, &relayed("--set 'START=cat ~/notes/a'"), Era::Initialize, false);
    let refused = client.call(TOOL, json!({}));
    refused.has(true, &["ended with status 3", "cannot start: cat:"]);
    world.sh(&refused.command()).ok();
    client.await_other("notifications/tools/list_changed");
    client.sh("true").ok();
}

#[test]
fn one_that_dies_with_no_refusal_fails_as_it_would_with_no_relay() {
    let world = World::with("");
    let mut client =
        Client::start(&world, &relayed("--set 'START=sleep 1; echo no token; false'"), Era::Initialize, false);
    assert!(client.handshake()["error"]["message"].as_str().unwrap().contains("cannot start: no token"));
    assert_eq!(client.process.await_end().status, 3);
    world.sh("bulkhead run --mcp -- no-such-program").refused(127, &["no-such-program"]);
}

#[test]
fn so_is_one_that_lives_on_and_answers_with_an_error() {
    for method in ["initialize", "tools/list"] {
        let net = internet();
        let script = relayed(&format!("--set FAILS={method} --set 'START={GET} https://api.example.test'"));
        let mut client = Client::open(&net.world, &script, Era::Initialize, true);
        assert_eq!(client.tools(), [TOOL]);
        client.decisions.push_back("always");
        client.call(TOOL, json!({})).has(true, &[&format!("answered {method} with the error"), "now lets it reach"]);
        client.await_other("notifications/tools/list_changed");
        assert_eq!(client.tools().len(), 4);
        client.sh("true").ok();
    }
}
