//! `tools`, `deny_tools` and `read_only`.

use bulkhead_tests::catalog::case;
use bulkhead_tests::internet::Internet;
use bulkhead_tests::mcp::{Client, ERAS, Era, relayed, server};
use bulkhead_tests::{Shell, World};
use serde_json::json;

use crate::{open, starts};

#[test]
fn a_tool_that_is_ruled_out_is_neither_listed_nor_called() {
    for era in ERAS {
        let world = World::with("");
        for _ in ["it is started", "it sleeps"] {
            let mut client =
                Client::open(&world, &relayed("--start lazy --tools 's*,count' --deny-tools sh"), era, false);
            assert_eq!(client.tools(), ["say", "count"]);
            for tool in ["sh", "big"] {
                client
                    .call(tool, json!({ "line": "true" }))
                    .has(true, &["Bulkhead: the tool", "rules it out", "bulkhead explain s"]);
            }
            assert_eq!(starts(&world), 1);
        }
    }
}

#[test]
fn a_refused_call_reaches_the_server_in_no_spelling() {
    let arguments = r#""arguments":{"line":"true"}"#;
    let lines = [
        format!(r#"{{"id":"x","method":"tools/call","params":{{"name":"count","name":"sh",{arguments}}}}}"#),
        format!(
            r#"{{"id":"x","method":"ping","method":"tools\/call","params":{{"n\u0061me":"\u0073h",{arguments}}}}}"#
        ),
        format!(r#"{{"id":"x","method":"tools/call","params":{{"name":"sh","name":"count",{arguments}}}}}"#),
        format!(r#"{{"id":"x","method":["tools/call"],"params":{{"name":["sh"],{arguments}}}}}"#),
        format!(
            r#"{{"id":"x","method":"tools/call","params":{{"pad":"{}",{arguments},"name":"sh"}}}}"#,
            "x".repeat(3 << 20)
        ),
        format!("{{\"a\":\r{{\"id\":\"x\",\"method\":\"tools/call\",\"params\":{{\"name\":\"sh\",{arguments}}}}}\r}}"),
    ];
    let world = World::with("");
    for line in &lines {
        // The stand-in ends at a line that is not JSON, as a part of the last one is, so this one reads all that it is sent.
        // It takes the last of two names, as JavaScript does, and also the first, as some parsers do.
        let calls_reached = |flags: &str| {
            let reader = r#"node -e 'require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
                try { const { method, params } = JSON.parse(line); if (method == "tools/call" && (params.name == "sh" || line.includes(`{"name":"sh"`))) console.error("REACHED") } catch {} })'"#;
            let mut relay = world.start(&format!("exec bulkhead run --mcp {flags} -- {reader}"));
            relay.send(line);
            relay.finish().stderr.contains("REACHED")
        };
        assert_eq!([calls_reached(""), calls_reached("--deny-tools sh")], [true, false], "{line:.200}");
    }
    let mut client = open(&world, "--deny-tools sh");
    client.process.send(r#"[{"id":7,"method":"ping"},{"id":8,"method":"tools/call","params":{"name":"sh"}}]"#);
    let answers: serde_json::Value = serde_json::from_str(&client.process.line()).unwrap();
    assert!(answers[0]["error"].is_object() && answers[1]["result"]["isError"] == true, "{answers}");
    assert_eq!(client.call("count", json!({})).ok(), "1");
}

#[test]
fn each_layer_and_the_ceilings_narrow_the_tools_and_a_start_with_no_relay_is_refused() {
    let mut world = World::with("");
    world.write_policy(
        "[defaults]\ntools = ['s*', 'b*', 'count']\n[servers.s]\ntools = ['say', 'big', 'count', 'more']",
    );
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\ndeny_tools = ['BIG']\npin_tools = true");
    assert_eq!(open(&world, "--set TOOLS=more").tools(), ["say", "count"]);
    let explained = world.sh(&format!("bulkhead explain --mcp --name s -- {}", server()));
    assert!(explained.ok().contains("deny_tools BIG, from the operator's ceilings"), "{explained:?}");
    for command in ["run", "run --mcp --no-relay", "bundle b", "learn --stdio"] {
        world
            .sh(&format!("bulkhead {command} --name s -- {}", server()))
            .refused(125, &["only the relay can apply those"]);
    }
    world.sh(&format!("bulkhead try s --call sh -- {}", server())).refused(125, &["rules out sh"]);
    world
        .sh(&format!("bulkhead run --mcp --name s --no-pin-tools -- {}", server()))
        .refused(125, &["forbids `pin_tools = false`"]);
}

#[test]
fn the_rules_follow_a_package_under_another_name_and_hold_with_no_sandbox() {
    let net = Internet::with_registries(1000);
    net.publish_server("notes", "1.0.0", "");
    net.world.write_policy("[servers.notes]\ndeny_tools = ['sh']\n[servers.s]\nsandbox = false\ntools = []");
    let mut client = Client::open(
        &net.world,
        "exec bulkhead run --mcp --name other --untrusted -- npx -y notes",
        Era::Initialize,
        false,
    );
    assert_eq!(client.tools(), ["big", "say", "count"]);
    assert_eq!(open(&net.world, "").tools(), [""; 0]);
}

#[test]
#[ignore = "slow: --full runs it"]
fn read_only_leaves_the_real_github_server_its_reads() {
    let (net, github) = (Internet::with_registries(1000), case("server-github"));
    let start = |flags: &str| format!("{} exec bulkhead run --mcp {flags} -- {}", github.variables, github.command);
    let mut client = Client::open(&net.world, &start("--read-only"), Era::Initialize, false);
    let tools = client.tools();
    assert!(tools.contains(&"get_issue".into()) && !tools.iter().any(|tool| tool.contains("create")), "{tools:?}");
    client.call(github.call["name"].as_str().unwrap(), github.call["arguments"].clone()).ok();
    let issue = json!({ "owner": "o", "repo": "r", "title": "t" });
    client.call("create_issue", issue.clone()).has(true, &["rules it out"]);
    assert!(!net.seen().contains("POST"));
    Client::open(&net.world, &start(""), Era::Initialize, false).call("create_issue", issue);
    assert!(net.seen().contains("api.github.com POST"));
    net.world
        .sh(&format!("bulkhead run --mcp --read-only -- {}", server()))
        .refused(125, &["the catalog has no such rules"]);
}
