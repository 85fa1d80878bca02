//! A turn of Claude Code with and without `agent`, and how `wrap` grows with a config.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bulkhead_tests::Shell;
use bulkhead_tests::catalog::case;
use bulkhead_tests::claude::{Turn, arguments};
use bulkhead_tests::internet::Internet;
use serde_json::{Map, Value, json};

use crate::{command, interleaved, output};

const ROUNDS: usize = 9;
const SERVERS: [&str; 10] = [
    "server-github",
    "server-slack",
    "server-memory",
    "server-everything",
    "server-sequential-thinking",
    "server-google-maps",
    "server-brave-search",
    "notion-mcp-server",
    "mcp-server-fetch",
    "mcp-server-time",
];

pub fn report(home: &Path) -> Result<()> {
    wrap(home)?;
    let net = Internet::with_claude(0);
    let entry = |name: &str| {
        let case = case(name);
        let words: Vec<&str> = case.command.split(' ').collect();
        let variables = case.variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        let variables: Map<_, _> = variables.map(|(name, value)| (name.to_owned(), value.into())).collect();
        (
            name.trim_start_matches("server-").to_owned(),
            json!({ "command": words[0], "args": words[1..], "env": variables }),
        )
    };
    net.world.write("ten.json", &json!({ "mcpServers": Map::from_iter(SERVERS.map(entry)) }).to_string());
    let turn = |launch: &&str| {
        let (arguments, start) = (arguments(&[("slack__slack_list_channels", json!({}))]), Instant::now());
        let turn = Turn::of(&net.world.sh(&format!("{launch} --mcp-config=ten.json {arguments}")));
        ensure!(turn.servers.len() == SERVERS.len() && turn.results[0].contains("from-the-stand-in"), "{turn:?}");
        Ok(start.elapsed().as_secs_f64())
    };
    for command in SERVERS.map(|name| case(name).command) {
        net.world.sh(&format!("bulkhead install -- {command}; {command} < /dev/null; true")).ok();
    }
    let contenders = ["claude", "bulkhead agent -- claude"];
    contenders.iter().try_for_each(|launch| turn(launch).map(drop))?;
    let medians = interleaved(&contenders, ROUNDS, turn)?;
    let alone = interleaved(&[()], ROUNDS, |()| {
        let start = Instant::now();
        Turn::of(&net.world.sh(&format!("claude {}", arguments(&[]))));
        Ok(start.elapsed().as_secs_f64())
    })?;
    println!("A turn with one tool call and ten warm servers: medians of {ROUNDS} interleaved rounds");
    println!("  with no server and no call, Claude Code takes {:.2} s", alone[0]);
    println!(
        "  plain {:.2} s, under agent {:.2} s, which is {:.2} times as long",
        medians[0],
        medians[1],
        medians[1] / medians[0]
    );
    Ok(())
}

fn wrap(home: &Path) -> Result<()> {
    let sizes = [10, 100, 1000, 10_000];
    let entry = json!({ "command": "npx", "args": ["-y", "package", "/usr/share"], "env": { "KEY": "${KEY}" } });
    let medians = interleaved(&sizes, 2 * ROUNDS + 1, |size| {
        let entries: Value = (0..*size).map(|index| (format!("s{index}"), entry.clone())).collect();
        std::fs::write(home.join("config.json"), serde_json::to_string_pretty(&json!({ "mcpServers": entries }))?)?;
        let start = Instant::now();
        output(command(home, "bulkhead wrap config.json"))?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    })?;
    println!("`wrap` on one config: medians of {} interleaved rounds", 2 * ROUNDS + 1);
    for (index, size) in sizes.iter().enumerate() {
        println!(
            "  {size:>6} entries{:>9.1} ms   {:.1} times the line above",
            medians[index],
            medians[index] / medians[index.saturating_sub(1)]
        );
    }
    Ok(())
}
