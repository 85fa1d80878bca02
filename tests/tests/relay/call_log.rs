//! `bulkhead calls`, and the counts in `stats`.

use bulkhead_tests::{Shell, World, eventually};
use serde_json::{Value, json};

use crate::{GET, internet, json_of, open};

/// Once there are `count` of them.
fn logged(world: &World, filters: &str, count: usize) -> Vec<Value> {
    let all = || world.sh(&format!("bulkhead calls --json {filters}")).stdout;
    eventually("the calls are logged", || all().lines().count() >= count);
    all().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_call_is_logged_with_its_outcome_and_its_hosts_and_without_its_content() {
    let net = internet();
    let mut client = open(&net.world, "--allow api.example.test --deny-tools say");
    client.sh(&format!("sleep 0.2; {GET} https://api.example.test/private-word")).ok();
    client.sh(&format!("{GET} https://other.example.test")).has(true, &[]);
    client.call("say", json!({}));
    client.call("big", json!({ "bytes": 3_000_000 }));
    let id = client.send("tools/call", json!({ "name": "sh", "arguments": { "line": "sleep 100" } }));
    client.process.send(&json!({ "method": "notifications/cancelled", "params": { "requestId": id } }).to_string());

    let calls = logged(&net.world, "", 5);
    let gist: Vec<Value> =
        calls.iter().map(|it| json!([it["tool"], it["outcome"], it["reached"], it["refused"]])).collect();
    let expected = json!([
        ["sh", "ok", ["api.example.test"], []],
        ["sh", "error", [], ["other.example.test"]],
        ["say", "refused", [], []],
        ["big", "ok", [], []],
        ["sh", "cancelled", [], []],
    ]);
    assert_eq!(Value::from(gist), expected);
    assert!(calls[0]["seconds"].as_f64() > Some(0.2) && calls[3]["answer_bytes"].as_u64() > Some(3_000_000));
    assert!(!json!(calls).to_string().contains("private-word"));
    let counts = ["--tool 's*'", "--outcome error,refused", "--host 'other.*'", "s --since 1h", "t"];
    assert_eq!(counts.map(|filters| logged(&net.world, filters, 0).len()), [4, 2, 1, 5, 0]);
    assert!(net.world.sh("bulkhead calls").ok().lines().next().unwrap().ends_with("out; reached api.example.test"));

    assert_eq!(
        json_of(&net.world, "bulkhead stats --json")["servers"][0]["tools"]["sh"],
        json!({ "calls": 3, "errors": 1 })
    );
    let metrics = net.world.sh("bulkhead stats --prometheus");
    assert!(
        metrics.ok().lines().any(|it| it.starts_with("bulkhead_tool_errors_total{") && it.ends_with("tool=\"say\"} 1"))
    );

    let mut follower = net.world.start("exec bulkhead calls --follow --tool count");
    client.call("count", json!({}));
    assert!(follower.line().contains("  s  count  ok  "));
}

#[test]
fn the_policy_can_ask_for_content_and_a_call_that_the_server_dies_on_is_logged() {
    let world = World::with("");
    let mut client = open(&world, "--log-content");
    client.sh("echo hello").ok();
    client.sh("kill -9 $PPID").has(true, &["before it answered"]);
    let calls = logged(&world, "", 2);
    assert_eq!([&calls[0]["arguments"]["line"], &calls[0]["result"]["content"][0]["text"]], ["echo hello", "hello"]);
    assert_eq!(calls[1]["outcome"], "unanswered");
}

#[test]
fn a_log_that_takes_nothing_holds_up_no_call_and_a_full_one_is_replaced() {
    let world = World::with("mkdir -p .local/state/bulkhead; cd .local/state/bulkhead; mkfifo calls.jsonl");
    let mut client = open(&world, "");
    for count in 1..3000 {
        assert_eq!(client.call("count", json!({})).ok(), count.to_string());
    }
    client.process.finish().ok();

    world.sh("cd .local/state/bulkhead; rm calls.jsonl; yes '{}' | head -c 9000000 > calls.jsonl").ok();
    let mut client = open(&world, "");
    client.call("count", json!({}));
    client.process.finish().ok();
    assert_eq!(world.sh("cd .local/state/bulkhead; ls calls*").ok(), "calls.1.jsonl");
}
