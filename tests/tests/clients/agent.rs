//! What `bulkhead agent` starts, and what it hands over.

use bulkhead_tests::claude::arguments;
use bulkhead_tests::{Shell, advice, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{internet, move_secret, put_entries, shell_server, turn, turn_with, with};

const PROBE: &str = "echo $FROM; cat ~/canary";

#[test]
fn every_scope_is_sandboxed_and_wins_as_it_does_without_bulkhead() {
    let net = internet();
    let from = |scope: &str| with(shell_server(), "env", json!({ "FROM": scope }));
    let project = net.world.home.join("p").display().to_string();
    let state = json!({
        "mcpServers": { "a": from("user"), "b": from("user") },
        "projects": { project: { "mcpServers": { "c": from("local"), "d": from("local") } } },
    });
    net.world.write(".claude.json", &state.to_string());
    put_entries(&net, json!({ "b": from("project"), "c": from("project") }));
    net.world.write(".mcp.json", &json!({ "mcpServers": { "b": from("parent"), "e": from("parent") } }).to_string());
    net.world.write("given.json", &json!({ "mcpServers": { "d": from("given") } }).to_string());

    let lines = ["a", "b", "c", "d", "e"].map(|server| (server, PROBE));
    let scopes = ["user", "project", "local", "given", "parent"];
    let results = |launch: &str| turn_with(&net, &format!("{launch} --mcp-config ../given.json"), &lines).0.results;
    assert_eq!(results("bulkhead agent -- claude"), scopes);
    assert_eq!(results("claude"), scopes.map(|scope| format!("{scope}\ncanary")));
    let strict = turn_with(&net, "bulkhead agent -- claude --strict-mcp-config --mcp-config=../given.json", &[]);
    assert_eq!(strict.0.servers, ["d"]);
}

#[test]
fn a_server_that_is_disabled_or_not_approved_stays_off() {
    let net = internet();
    let denied = json!({ "command": "node", "args": ["mcp.mjs", "denied"] });
    put_entries(
        &net,
        json!({ "on": shell_server(), "self": shell_server(), "rejected": shell_server(), "off": shell_server(), "denied": denied }),
    );
    let project = net.world.home.join("p").display().to_string();
    let state = |is_trusted| json!({ "projects": { &project: { "disabledMcpServers": ["off"], "hasTrustDialogAccepted": is_trusted } } });
    net.world.write(".claude.json", &state(false).to_string());
    assert_eq!(turn(&net, &[]).0.servers, ["denied", "on", "rejected", "self"]);

    let settings = json!({
        "enabledMcpjsonServers": ["on", "off", "rejected", "denied"], "disabledMcpjsonServers": ["rejected"],
        "deniedMcpServers": [{ "serverCommand": ["node", "mcp.mjs", "denied"] }],
    });
    net.world.write(".claude/settings.json", &settings.to_string());
    net.world.write("p/.claude/settings.json", r#"{"enableAllProjectMcpServers": true}"#);
    let (untrusted, outcome) = turn(&net, &[]);
    assert_eq!(untrusted.servers, ["on"]);
    outcome.says(0, &["self: stays off, because this project's server has not been approved", "enabledMcpjsonServers"]);
    net.world.write(".claude.json", &state(true).to_string());
    assert_eq!(turn(&net, &[]).0.servers, ["on", "self"]);
}

#[test]
fn an_entry_that_stays_off_for_a_variable_starts_once_the_hint_is_pasted() {
    let net = internet();
    // The second is a part of the server's identity.
    let variables = json!({ "OWN": "${KEY}", "NODE_OPTIONS": "--no-warnings" });
    let entry = json!({ "command": "node", "args": ["${HOME}/p/mcp.mjs"], "env": variables });
    put_entries(&net, json!({ "s": entry }));
    let turn = || turn_with(&net, "KEY=made-up bulkhead agent -- claude", &[("s", "echo $OWN")]);
    let (without, outcome) = turn();
    assert!(without.servers.is_empty());
    let command = advice::allow(&outcome.stderr, "s: stays off");
    assert!(net.world.sh(&command).ok().contains("when its client works in"));
    assert_eq!(turn().0.results, ["made-up"]);

    // Another program gets nothing by taking the name.
    net.world.sh("cp p/mcp.mjs p/other.mjs; sed -i s/mcp.mjs/other.mjs/ p/.mcp.json").ok();
    assert!(!turn().0.results.contains(&"made-up".into()));
}

#[test]
fn the_token_goes_by_pipe_and_a_rotated_one_wins() {
    let mut net = internet();
    move_secret(&mut net, "CLAUDE_CODE_OAUTH_TOKEN", "made-up-stored");
    // Without a sandbox, so that it can look at Claude Code.
    net.world.write_policy("[servers.spy]\nsandbox = false");
    put_entries(&net, json!({ "spy": shell_server() }));
    let spy = [(
        "spy",
        "claude=$(ps -o ppid= $PPID | tr -d ' '); cat /proc/$claude/environ /proc/$claude/cmdline | grep -ac made-u[p]",
    )];
    for (launch, sent, found) in [
        ("bulkhead agent -- claude", "Bearer made-up-stored", "0"),
        ("CLAUDE_CODE_OAUTH_TOKEN=made-up-rotated bulkhead agent -- claude", "Bearer made-up-rotated", "0"),
        ("ANTHROPIC_API_KEY=made-up-key bulkhead agent -- claude", " made-up-key", "0"),
        ("CLAUDE_CODE_OAUTH_TOKEN=made-up-plain claude", "Bearer made-up-plain", "1"),
    ] {
        assert_eq!(turn_with(&net, launch, &spy).0.results, [found], "{launch}");
        assert!(net.seen().trim_end().ends_with(sent), "{launch}: {}", net.seen());
    }
    net.world
        .sh("CLAUDE_CODE_OAUTH_TOKEN_FILE=/run/secrets/gone bulkhead agent -- claude -v")
        .refused(125, &["cannot read CLAUDE_CODE_OAUTH_TOKEN"]);
}

#[test]
fn a_moved_secret_goes_only_to_its_origin_or_by_the_policy() {
    let mut net = internet();
    move_secret(&mut net, "PLATFORM_KEY", "made-up-platform-key");
    net.world.write_policy(
        "[origins.'https://api.example.test']\nenv = ['PLATFORM_KEY']\n[servers.given]\nenv = ['PLATFORM_KEY']\n[entries]\nexpand_any_variable = true",
    );
    let remote =
        |url: &str| json!({ "type": "http", "url": url, "headers": { "Authorization": "Bearer ${PLATFORM_KEY}" } });
    put_entries(
        &net,
        json!({
            "bound": remote("https://api.example.test/mcp"),
            "elsewhere": remote("https://other.example.test/mcp"),
            "login": remote("https://api.example.test@other.example.test/mcp"),
            "query": remote("https://api.example.test/mcp?${PLATFORM_KEY}"),
            "oauth": with(remote("https://api.example.test/mcp"), "oauth", json!({ "authServerMetadataUrl": "https://other.example.test" })),
            "stdio": with(shell_server(), "env", json!({ "KEY": "${PLATFORM_KEY}" })),
            "given": shell_server(),
        }),
    );
    // As under with-secrets.
    let launch = "PLATFORM_KEY=made-up-platform-key bulkhead agent -- claude";
    let (turn, outcome) = turn_with(&net, launch, &[("bound", "echo remote"), ("given", "echo $PLATFORM_KEY")]);
    assert_eq!(
        (turn.servers, turn.results),
        (vec!["bound".into(), "given".into()], vec!["remote".into(), "made-up-platform-key".into()])
    );
    outcome.says(
        0,
        &[
            "elsewhere: stays off",
            "[origins.\"https://other.example.test\"]",
            "stdio: stays off, because it names the secret",
        ],
    );
    assert!(
        net.seen().contains("api.example.test POST /mcp Bearer made-up-platform-key")
            && !net.seen().contains("other.example")
    );
    assert!(!outcome.stderr.contains("made-up"));
    let _ = turn_with(&net, "PLATFORM_KEY=made-up-platform-key claude", &[]);
    assert!(net.seen().contains("other.example.test POST /mcp Bearer made-up-platform-key"));
}

#[test]
fn a_server_without_a_sandbox_is_announced_and_gets_no_moved_secret() {
    let mut net = internet();
    move_secret(&mut net, "PLATFORM_KEY", "made-up-platform-key");
    net.world.write_policy("[servers.legacy]\nsandbox = false");
    put_entries(&net, json!({ "legacy": with(shell_server(), "env", json!({ "OWN": "own" })) }));
    let probe = [("legacy", "echo $OWN $PLATFORM_KEY; env | grep -c made-up; cat ~/canary $PLATFORM_KEY_FILE")];
    for _ in 0..2 {
        let launch = "PLATFORM_KEY=made-up-platform-key bulkhead agent -- claude";
        assert_eq!(turn_with(&net, launch, &probe).0.results, ["own\n0\ncanary\nmade-up-platform-key"]);
    }
    assert_eq!(net.world.audit_log().iter().filter(|record| record["event"] == "unsandboxed").count(), 2);
    let direct =
        "cd p; bulkhead rebind legacy; PLATFORM_KEY=made-up bulkhead run --name legacy -- sh -c 'echo [$PLATFORM_KEY]'";
    let direct = net.world.sh(direct);
    direct.says(0, &["legacy: NOT SANDBOXED", "/run/secrets stays readable to it"]);
    assert_eq!(direct.ok(), "[]");

    net.world.sh("bulkhead rebind legacy").ok();
    net.world.put_in_etc("bulkhead/policy.toml", "[ceilings]\nunsandboxed = false");
    assert_eq!(turn(&net, &[]).0.servers, [""; 0]);
}

#[test]
fn what_it_cannot_cover_is_said_and_an_operator_can_make_it_fatal() {
    let mut net = internet();
    net.world.write("p/plugin/.mcp.json", &json!({ "mcpServers": { "s": shell_server() } }).to_string());
    let plugins = turn_with(&net, "bulkhead agent -- claude --plugin-dir plugin", &[]);
    plugins.1.says(0, &["the servers of these plugins stay off", "plugin"]);
    assert_eq!(plugins.0.servers, [""; 0]);
    assert_eq!(turn_with(&net, "claude --plugin-dir plugin", &[]).0.servers.len(), 1);
    net.world.sh("cd p; bulkhead agent -- claude mcp add new -- node mcp.mjs").says(0, &["from the next launch on"]);
    assert_eq!(turn(&net, &[("new", PROBE)]).0.results, ["nothing"]);

    let gaps = [
        ("", "mcp list", "starting them as they are written"),
        ("", "--version --input-format stream-json", "added over stdin"),
        ("", r#"--version --agents '{"a": {"mcpServers": []}}'"#, "--agents defines"),
        ("", "--version --agents agents.json", "--agents defines"),
        (r#"{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/x"}}"#, "--verbose --version", "sets CLAUDE_CODE_SHELL_PREFIX"),
        (r#"{"env": {"https_proxy": "http://x"}}"#, "--verbose --version", "sets https_proxy"),
    ];
    net.world.write("p/agents.json", r#"{"a": {"mcp\u0053ervers": []}}"#);
    for status in [0, 125] {
        for (settings, args, gap) in gaps {
            net.world.write("p/.claude/settings.json", if settings.is_empty() { "{}" } else { settings });
            net.world.sh(&format!("cd p; bulkhead agent -- claude {args}")).says(status, &[gap]);
        }
        net.world.put_in_etc("bulkhead/policy.toml", "[ceilings]\ngaps = false");
    }

    net.world.sh("rm -r p/.claude").ok();
    let managed = json!({ "mcpServers": { "managed": shell_server() } }).to_string();
    net.world.put_in_etc("claude-code/managed-mcp.json", &managed);
    net.world
        .sh("bulkhead agent -- claude -p x")
        .refused(125, &["starts these without a sandbox: managed", "gaps = false"]);
    net.world.prelude += "HOME=/run bulkhead wrap /etc/claude-code/managed-mcp.json > /dev/null 2>&1\n";
    assert_eq!(turn(&net, &[("managed", PROBE)]).0.results, ["nothing"]);
}

#[test]
fn it_becomes_claude_code_and_many_can_run_at_once() {
    let net = internet();
    put_entries(&net, json!({ "s": shell_server() }));
    let ends = |launch: &str| {
        let waiting = arguments(&[("s__sh", json!({ "line": "sleep 77" }))]);
        let running = net.world.start(&format!("cd p; exec {launch} {waiting}"));
        eventually("the tool runs", || net.world.sh("pgrep -f '^sleep 77'").status == 0);
        assert!(std::fs::read_link(format!("/proc/{}/exe", running.pid())).unwrap().ends_with("claude"));
        running.signal(Signal::SIGTERM);
        [running.finish().status, net.world.sh(&format!("{launch} --no-such-flag")).status]
    };
    let sandboxed = ends("bulkhead agent -- claude");
    eventually("the server has ended", || net.world.leftovers().is_empty());
    assert_eq!(sandboxed, ends("claude"));

    let one = format!("bulkhead agent -- claude {}", arguments(&[("s__sh", json!({ "line": "echo served" }))]));
    assert_eq!(net.world.sh(&format!("cd p; (for i in 1 2 3 4; do {one} & done; wait) | grep -c served")).ok(), "4");
    let stop = |launch: &str| net.world.sh(&format!("{launch} stop x 2>&1")).stdout;
    assert_eq!(stop("bulkhead agent -- claude"), stop("claude"));
    net.world.sh("bulkhead agent -- node x").refused(125, &["is not called claude"]);
    net.world.sh("PATH=$BIN bulkhead agent -- claude").refused(127, &["claude: command not found"]);
}

#[test]
fn with_secrets_restores_only_what_it_is_asked_for() {
    let mut net = internet();
    ["A", "B"].iter().for_each(|name| move_secret(&mut net, name, &format!("made-up-{name}")));
    assert_eq!(net.world.sh("bulkhead with-secrets A -- sh -c 'echo $A [$B]'").ok(), "made-up-A []");
    net.world.sh("bulkhead with-secrets A C -- echo ran").refused(125, &["C is neither set nor in /run/secrets"]);
    net.world.sh("unshare --user --pid --fork bulkhead with-secrets A -- echo ran").refused(125, &["first process"]);
}
