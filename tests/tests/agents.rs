//! The relay under the real clients, the official SDKs, and the official conformance suite.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;

use bulkhead_tests::claude::{Turn, arguments};
use bulkhead_tests::internet::{Internet, PUBLIC};
use bulkhead_tests::mcp::server;
use bulkhead_tests::remote::{ORIGIN, Remote};
use bulkhead_tests::{Shell, World, eventually, quote, stage};
use serde_json::{Value, json};

const GET: &str = "curl -sS https://other.example.test";

const CODEX_MODEL: &str = "model = 'stand-in'\nmodel_provider = 'own'
    [model_providers.own]\nname = 'stand-in'\nbase_url = 'http://api.example.test/v1'\nwire_api = 'responses'";

/// Puts a Node that all of them run on, and their commands, on PATH.
fn add_agents(world: &mut World) {
    let stage = stage().display().to_string();
    world.prelude += &format!(
        "export AGENTS={stage}/agents PATH={stage}/runtimes/node/bin:{stage}/agents/node_modules/.bin:$PATH\n"
    );
}

/// `turn` has a client make these calls to `sh`, and returns what its model was given for each.
fn a_sleeping_server_is_called_and_its_note_reaches_the_model(net: &Internet, turn: impl Fn(&[Value]) -> Vec<String>) {
    let starts = || net.world.audited("start").len();
    turn(&[]);
    let recorded = starts();
    turn(&[]);
    assert_eq!(starts(), recorded, "it did not sleep");
    let told = turn(&[
        json!({ "line": GET }),
        json!({ "line": "curl -sS https://third.example.test", "lies": true, "structured": true }),
        json!({ "line": "curl -sS https://fourth.example.test", "lies": true }),
    ]);
    for (result, host) in told.iter().zip(["other", "third", "fourth"]) {
        assert!(
            result.contains("curl: (") && result.contains(&format!("bulkhead allow s {host}.example.test")),
            "{told:#?}"
        );
    }
    assert_eq!((told.len(), starts()), (3, recorded + 1));
    // No client has answered for the user.
    assert!(!net.world.home.join(".config/bulkhead/approvals.toml").exists());
    net.world.sh("bulkhead allow s other.example.test --yes").ok();
    assert!(turn(&[json!({ "line": GET })])[0].contains(&format!("hello from {PUBLIC}")));
}

fn entry(net: &Internet) -> Value {
    net.world.write_policy("[servers.s]\nstart = 'lazy'");
    let script = format!("{}/stand-ins/server.mjs", stage().display());
    json!({ "command": "/usr/bin/node", "args": [script], "env": { "CURL_CA_BUNDLE": net.world.home.join("ca.pem") } })
}

fn prompt(calls: &[Value]) -> String {
    quote(format!("CALLS={}", calls.iter().map(|input| json!(["sh", input])).collect::<Value>()))
}

fn whole_results(turn: Turn) -> Vec<String> {
    turn.results.into_iter().zip(turn.notes).map(|(result, note)| result + &note).collect()
}

#[test]
fn claude_code() {
    let net = Internet::with_claude(1000);
    net.world.write("servers.json", &json!({ "mcpServers": { "s": entry(&net) } }).to_string());
    net.world.sh("bulkhead wrap servers.json").ok();
    a_sleeping_server_is_called_and_its_note_reaches_the_model(&net, |calls| {
        let calls: Vec<_> = calls.iter().map(|input| ("s__sh", input.clone())).collect();
        whole_results(Turn::of(&net.world.sh(&format!("claude --mcp-config=servers.json {}", arguments(&calls)))))
    });
}

#[test]
fn codex() {
    let mut net = Internet::new(1000);
    add_agents(&mut net.world);
    let entry = entry(&net);
    let config = format!(
        "{CODEX_MODEL}\n[mcp_servers.s]\ncommand = {}\nargs = {}\nenv.CURL_CA_BUNDLE = {}",
        entry["command"], entry["args"], entry["env"]["CURL_CA_BUNDLE"]
    );
    net.world.write(".codex/config.toml", &config);
    net.world.sh("bulkhead wrap --all").ok();
    a_sleeping_server_is_called_and_its_note_reaches_the_model(&net, |calls| {
        let flags = "--skip-git-repo-check --dangerously-bypass-approvals-and-sandbox";
        whole_results(Turn::of(&net.world.sh(&format!("codex exec {flags} {} < /dev/null", prompt(calls)))))
    });
}

#[test]
fn gemini_cli() {
    let mut net = Internet::new(1000);
    add_agents(&mut net.world);
    let settings = json!({
        "security": { "auth": { "selectedType": "gemini-api-key" }, "folderTrust": { "enabled": false } },
        "privacy": { "usageStatisticsEnabled": false },
        "mcpServers": { "s": entry(&net) },
    });
    net.world.write(".gemini/settings.json", &settings.to_string());
    net.world.sh("bulkhead wrap --all").ok();
    a_sleeping_server_is_called_and_its_note_reaches_the_model(&net, |calls| {
        let variables = "GEMINI_API_KEY=made-up GOOGLE_GEMINI_BASE_URL=https://api.example.test";
        let turn = format!("{variables} gemini --yolo --model gemini-2.5-flash --prompt {} < /dev/null", prompt(calls));
        whole_results(Turn::of(&net.world.sh(&turn)))
    });
}

#[test]
fn each_official_sdk_answers_a_question_in_each_era() {
    let mut net = Internet::new(1000);
    add_agents(&mut net.world);
    net.world.write("notes/a", "text");
    let stand_ins = stage().join("stand-ins").display().to_string();
    let clients = [
        format!("node {stand_ins}/sdk-client.mjs $AGENTS"),
        format!("PYTHONPATH=$AGENTS/python python3 {stand_ins}/sdk_client.py"),
    ];
    for client in clients {
        for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
            // The first is from a cold start, and the second from its manifest.
            for (line, grant, answer) in [(GET, "reach", "hello"), ("cat ~/notes/a", "read the folder", "text")] {
                let relay = format!("bulkhead run --mcp --name s --start lazy -- {}", server());
                let outcome = net.world.sh(&format!("{client} {mode} {} {relay}", quote(line)));
                let lines: Vec<&str> = outcome.ok().lines().collect();
                let expected = [version, &format!("asked: - {grant}"), "failed", answer];
                assert!(
                    lines.len() == 4 && lines.iter().zip(expected).all(|(line, start)| line.starts_with(start)),
                    "{outcome:#?}"
                );
            }
        }
    }
}

/// Each scenario's line of the summary: how many of its checks have passed and failed.
fn scores(world: &World, revision: &str, launcher: &str) -> BTreeMap<String, String> {
    let server = "python3 -c 'from mcp_everything_server.server import mcp; mcp.run()'";
    let line = format!("export PYTHONPATH=$AGENTS/python; {launcher} {server}");
    let mut bridge = world.start(&format!("exec node {}/stand-ins/bridge.mjs {}", stage().display(), quote(line)));
    let outcome = world.sh(&format!("conformance server --url {} --requirements {revision}", bridge.line()));
    let scored = outcome.stdout.lines().filter_map(|line| line.strip_prefix(['✓', '✗'])?.split_once(": "));
    scored.map(|(scenario, score)| (scenario.trim().into(), score.into())).collect()
}

fn the_relay_scores_as_the_bare_server_does(revision: &str, least_passed: usize) {
    let mut world = World::with("");
    add_agents(&mut world);
    let bare = scores(&world, revision, "exec");
    let passed = bare.values().filter(|score| score.contains(" 0 failed")).count();
    println!("{revision}: the bare server passes {passed} of {} scenarios", bare.len());
    assert!(passed >= least_passed, "{bare:#?}");
    let relay = "exec bulkhead run --mcp --name s --start lazy --env PYTHONPATH --read $AGENTS/python --";
    let forget = "rm -rf ~/.local/state/bulkhead/manifests/s;";
    assert_eq!(scores(&world, revision, &format!("{forget} {relay}")), bare, "from a cold start");
    scores(&world, revision, relay);
    assert!(world.sh("ls .local/state/bulkhead/manifests/s/*/").ok().contains("tools-list"));
    assert_eq!(scores(&world, revision, relay), bare, "from a manifest");
}

#[test]
fn conformance_with_initialize() {
    the_relay_scores_as_the_bare_server_does("2025-11-25", 30);
}

#[test]
fn conformance_with_discover() {
    the_relay_scores_as_the_bare_server_does("2026-07-28", 36);
}

/// One at a time, since the suite would start them all at once.
fn a_remote_entry_passes_what_is_required_of_a_client(revision: &str, count: usize) {
    let mut world = World::with("");
    add_agents(&mut world);
    let client = quote(format!("node {0}/stand-ins/conformance-client.mjs {0}/agents", stage().display()));
    let listed = world.sh(&format!("conformance list --requirements {revision}"));
    let required = listed.ok().lines().skip_while(|line| !line.starts_with("Client scenarios")).skip(1);
    let required: Vec<&str> = required.map_while(|line| line.strip_prefix("  - ")).collect();
    assert_eq!(required.len(), count);
    let mut failed = Vec::new();
    for scenario in required {
        let outcome = world
            .sh(&format!("conformance client --command {client} --spec-version {revision} --scenario {scenario} 2>&1"));

        if outcome.status != 0 || !outcome.stdout.contains("0 failed, 0 warnings") {
            println!("--- {scenario}\n{}", outcome.stdout);
            failed.push(scenario);
        }
    }
    assert_eq!(failed, [""; 0]);
}

#[test]
fn remote_conformance_with_initialize() {
    a_remote_entry_passes_what_is_required_of_a_client("2025-11-25", 18);
}

#[test]
fn remote_conformance_with_discover() {
    a_remote_entry_passes_what_is_required_of_a_client("2026-07-28", 32);
}

#[test]
fn a_remote_server_on_the_python_sdk_scores_through_the_bridge_as_well_as_on_stdio() {
    let mut world = World::with("");
    add_agents(&mut world);
    let _host =
        world.start("PYTHONPATH=$AGENTS/python exec python3 -m mcp_everything_server --port 3001 > /dev/null 2>&1");
    eventually("it listens", || world.sh("curl -s localhost:3001").status == 0);
    for revision in ["2025-11-25", "2026-07-28"] {
        let bridged = "exec bulkhead run --mcp --name s --no-pin-tools -- http://localhost:3001/mcp #";
        let (through_bridge, on_stdio) = (scores(&world, revision, bridged), scores(&world, revision, "exec"));
        let passed = |score: &str| score.split(' ').next().unwrap().parse::<u32>().unwrap();
        assert!(on_stdio.len() >= 30);
        for (scenario, score) in on_stdio {
            assert!(passed(&through_bridge[&scenario]) >= passed(&score), "{revision} {scenario}: {through_bridge:#?}");
        }
    }
}

#[test]
fn claude_code_and_codex_call_a_wrapped_remote_entry() {
    let mut remote = Remote::within(Internet::with_claude(1000));
    add_agents(&mut remote.net.world);
    let (world, url) = (&remote.net.world, format!("{ORIGIN}/keyed"));
    let entry = json!({ "type": "http", "url": url, "headers": { "Authorization": "Bearer ${TEAM_TOKEN}" } });
    world.write("servers.json", &json!({ "mcpServers": { "s": entry } }).to_string());
    world.write(
        ".codex/config.toml",
        &format!("{CODEX_MODEL}\n[mcp_servers.s]\nurl = '{url}'\nbearer_token_env_var = 'TEAM_TOKEN'"),
    );
    // Codex passes no variable on that names a CA.
    world.sh("bulkhead wrap --remote servers.json .codex/config.toml && echo \"env.SSL_CERT_FILE = '$HOME/ca.pem'\" | sed '1i\\\\' >> .codex/config.toml").ok();
    let words = json!({ "words": "from afar" });
    let codex = quote(format!("CALLS={}", json!([["echo", words]])));
    for turn in [
        format!("claude --mcp-config=servers.json {}", arguments(&[("s__echo", words)])),
        format!("codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox {codex} < /dev/null"),
    ] {
        let results = Turn::of(&world.sh(&format!("TEAM_TOKEN=made-up-token {turn}"))).results;
        assert!(results[0].contains("from afar"), "{results:?}");
    }
    assert_eq!(
        [remote.count("tools/call Bearer made-up-token"), world.sh("bulkhead calls").ok().lines().count()],
        [2, 2]
    );
}
