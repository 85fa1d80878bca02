//! Servers of the catalog, and the real Claude Code.

use bulkhead_tests::claude::{Turn, arguments};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::{Shell, quote};
use serde_json::json;

use crate::starts;

const FILESYSTEM: &str = "npx -y @modelcontextprotocol/server-filesystem";

#[test]
#[ignore = "slow: --full runs it"]
fn the_filesystem_server_writes_into_the_project_that_its_client_names_as_a_root() {
    let net = Internet::with_registries(1000);
    net.world.sh("mkdir app given").ok();
    let call = quote(
        json!({ "name": "write_file", "arguments": { "path": net.world.home.join("app/new"), "content": "text" } })
            .to_string(),
    );
    let write = |flags: &str, pause: u32| {
        net.world.sh(&format!(
            "cd app; PAUSE={pause} ROOTS=$PWD node {}/call.mjs {call} bulkhead run {flags} -- {FILESYSTEM} ~/given",
            net.world.mcp()
        ))
    };
    write("", 2000).says(0, &["but in its private home"]);
    let told = write("--mcp --no-catalog --write ~/given", 2000);
    assert!(told.status == 1 && told.stdout.contains("--project write"), "{told:#?}");
    // With a manifest, the call is there before the server has asked for the roots.
    for pause in [2000, 0] {
        write("--mcp", pause).ok();
        assert_eq!(net.world.sh("cat app/new && rm app/new").ok(), "text");
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_catalog_server_is_observed_from_the_start_after_a_failed_call() {
    let net = Internet::with_registries(1000);
    net.world.sh("git init -q notes").ok();
    let status = || {
        let mut client =
            Client::open(&net.world, "exec bulkhead run --mcp -- uvx mcp-server-git", Era::Initialize, false);
        client.call("git_status", json!({ "repo_path": net.world.home.join("notes") }))
    };
    assert!(!status().has(true, &[]).text.contains("Bulkhead"));
    net.world.sh(&status().has(true, &["bulkhead allow mcp-server-git --read"]).command()).ok();
    status().has(false, &["No commits yet"]);
}

#[test]
fn claude_code_calls_a_sleeping_server_and_its_model_reads_the_note() {
    let net = Internet::with_claude(1000);
    let entry =
        |name: &str| json!({ "command": "npx", "args": ["-y", format!("@modelcontextprotocol/server-{name}")] });
    let entries = json!({ "mcpServers": { "slack": entry("slack"), "memory": entry("memory") } });
    net.world.write("servers.json", &entries.to_string());
    net.world
        .write_policy("[servers.slack]\ncatalog = false\nset = { SLACK_BOT_TOKEN = 'made-up', SLACK_TEAM_ID = 'T' }");
    net.world.sh("for name in slack memory; do bulkhead install --name $name -- npx -y @modelcontextprotocol/server-$name; done").ok();
    let turn = || {
        let arguments = arguments(&[("slack__slack_list_channels", json!({}))]);
        let turn = Turn::of(&net.world.sh(&format!("bulkhead agent -- claude --mcp-config=servers.json {arguments}")));
        assert_eq!(turn.servers, ["memory", "slack"]);
        turn.results[0].clone() + &turn.notes[0]
    };
    turn();
    let (before, told) = (starts(&net.world), turn());
    assert!(
        told.contains("Bulkhead: the server \"slack\"") && told.contains("bulkhead allow slack slack.com"),
        "{told}"
    );
    assert_eq!(starts(&net.world), before + 1);
    net.world.sh("bulkhead allow slack slack.com --yes").ok();
    assert!(turn().contains("from-the-stand-in"));
}
