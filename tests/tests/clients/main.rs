//! Clients' configs, and the real Claude Code under `bulkhead agent`.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod filter;
mod hostile_entries;
mod own_words;
mod quirks;
mod wrap;

use bulkhead_tests::claude::{Turn, arguments};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Outcome, Shell, stage};
use serde_json::{Value, json};

/// Has a repository in `p`, with a server in it that runs any line of shell, and a canary in HOME.
fn internet() -> Internet {
    let net = Internet::with_claude(1000);
    net.world.sh(&format!("git init -q p; cp {}/stand-ins/mcp.mjs p/; echo canary > canary", stage().display())).ok();
    net
}

fn shell_server() -> Value {
    json!({ "command": "node", "args": ["mcp.mjs"] })
}

fn with(mut entry: Value, key: &str, value: Value) -> Value {
    entry[key] = value;
    entry
}

/// Gives the repository these entries, all approved.
fn put_entries(net: &Internet, entries: Value) {
    net.world.write("p/.mcp.json", &json!({ "mcpServers": entries }).to_string());
    net.world.write(".claude/settings.json", r#"{"enableAllProjectMcpServers": true}"#);
}

/// A turn in the repository, in which each of `lines` goes to the server of that name. `launch` ends in `claude`.
fn turn_with(net: &Internet, launch: &str, lines: &[(&str, &str)]) -> (Turn, Outcome) {
    let tools: Vec<String> = lines.iter().map(|(server, _)| format!("{server}__sh")).collect();
    let calls: Vec<(&str, Value)> =
        tools.iter().zip(lines).map(|(tool, (_, line))| (tool.as_str(), json!({ "line": line }))).collect();
    let outcome = net.world.sh(&format!("cd p; {launch} {}", arguments(&calls)));
    (Turn::of(&outcome), outcome)
}

fn turn(net: &Internet, lines: &[(&str, &str)]) -> (Turn, Outcome) {
    turn_with(net, "bulkhead agent -- claude", lines)
}

/// As the hook leaves it.
fn move_secret(net: &mut Internet, name: &str, value: &str) {
    net.world.prelude += &format!(
        "mkdir -p /run/secrets; printf {value} > /run/secrets/{name}; unset {name}; export {name}_FILE=/run/secrets/{name}\n"
    );
}
