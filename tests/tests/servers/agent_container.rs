//! `examples/agent-container`, built from its Dockerfile and started by Compose, with the real Claude Code.

use bulkhead_tests::claude::{Turn, VARIABLES, prompt};
use bulkhead_tests::docker::{Container, Host};
use bulkhead_tests::internet::{Internet, PUBLIC};
use bulkhead_tests::{Shell, eventually, quote, stage};
use serde_json::json;

/// Prints the command line of each process that has a secret there, or in its environment.
const HOLDERS: &str = "for p in /proc/[0-9]*; do grep -qas 'made-up-[op]' $p/environ $p/cmdline && tr '\\0' ' ' < $p/cmdline && echo; done; true";

fn start() -> (Container, Internet) {
    let stage = stage().display().to_string();
    let variables = format!(
        "{VARIABLES} NODE_EXTRA_CA_CERTS=/etc/ca.pem PATH=/opt/node/bin:/opt/claude:/usr/local/bin:/usr/bin:/usr/sbin"
    );
    // The engine has the example's host policy under this runtime's name.
    let differences = format!(
        "services:\n  agent:\n    image: example\n    runtime: wrap-claude\n    network_mode: none\n    ports: !reset []\n    \
         environment: {}\n    volumes: [{stage}/runtimes/node:/opt/node:ro, {stage}/claude:/opt/claude:ro]",
        json!(variables.split_whitespace().collect::<Vec<_>>())
    );
    let compose = format!(
        "CLAUDE_CODE_OAUTH_TOKEN=made-up-oauth-token TRINITY_MCP_API_KEY=made-up-platform-key {stage}/compose/docker-compose \
         --file {stage}/examples/agent-container/compose.yaml --file /run/differences.yaml"
    );
    std::fs::write("/run/differences.yaml", differences).unwrap();
    let container =
        Container { id: Host.sh(&format!("{compose} up --detach --no-build && {compose} ps --quiet")).ok().into() };
    let net = Internet::inside(&container);
    net.point("platform.example.test", &[PUBLIC]);
    eventually("the agent server listens", || {
        Host.sh(&format!("docker logs {}", container.id)).stdout.contains("listening")
    });
    (container, net)
}

#[test]
fn claude_code_calls_a_sandboxed_and_a_remote_server_with_no_token_in_any_environment() {
    // No package can be fetched here, so the base image has sshd, and a `claude` that the mounted one stands before.
    let base = "FROM agent\nRUN ln -s /bin/false /usr/bin/claude";
    let build = "DOCKER_BUILDKIT=0 docker build --quiet --network none";
    Host.sh(&format!(
        "echo '{base}' | {build} -t base - && {build} --build-arg BASE=base -t example {}/examples/agent-container",
        stage().display()
    ))
    .ok();
    let (container, net) = start();
    container.sh("sh -c 'sleep 999 &' > /dev/null 2>&1").ok();

    let (holding, held) = (net.world.home.join("hosts/holding"), net.world.home.join("hosts/held"));
    let calls = prompt(&[
        ("slack__slack_list_channels", json!({})),
        ("files__read_text_file", json!({ "path": "content/notes.md" })),
        (
            "platform__sh",
            json!({ "line": format!("touch {}; timeout 100 sh -c 'until [ -e {} ]; do sleep 0.1; done'; echo remote", holding.display(), held.display()) }),
        ),
    ]);
    let request = net.world.start(&format!(
        "curl -sS -H 'Authorization: Bearer made-up-platform-key' --data {} localhost:8000",
        quote(calls)
    ));
    eventually("the turn is at its last call", || holding.exists());
    // From the host, where root can read every process's environment.
    let pids = Host.sh(&format!("docker top {} -o pid | tail -n +2 | sed 's,^ *,/proc/,' | xargs", container.id));
    let holders = Host.sh(&HOLDERS.replace("/proc/[0-9]*", pids.ok()));
    let processes = Host.sh(&format!("docker top {} -o pid,args", container.id));
    std::fs::write(held, "").unwrap();
    assert_eq!(holders.ok(), "node /app/agent-server.mjs");
    for process in ["sshd", "/opt/claude/claude", "/.package/node_modules/.bin/mcp-server-slack"] {
        assert!(processes.ok().contains(process), "{process}: {processes:?}");
    }

    let turn = Turn::of(&request.finish());
    assert!(
        turn.results[0].contains("from-the-stand-in") && turn.results[1].contains("What the agent works on"),
        "{turn:?}"
    );
    assert_eq!(turn.results[2], "remote");
    eventually("the orphan is ended", || {
        Host.sh(&format!("docker logs {}", container.id)).stdout.contains("ended the orphan")
    });
    container.sh("! pgrep --full '^sleep 999'").ok();
    for (host, token) in [
        ("api.example.test", "made-up-oauth-token"),
        ("platform.example.test", "made-up-platform-key"),
        ("slack.com", "replace-this-slack-token"),
    ] {
        let seen = net.seen();
        let with_token: Vec<&str> = seen.lines().filter(|line| line.ends_with(&format!("Bearer {token}"))).collect();
        assert!(!with_token.is_empty() && with_token.iter().all(|line| line.starts_with(host)), "{host}: {seen}");
    }
    assert!(
        container.sh("claude --version; command -v claude").ok().ends_with("(Claude Code)\n/run/bulkhead/front/claude")
    );

    Host.sh(&format!("echo made-up-rotated | $BIN/bulkhead-hook rotate {} CLAUDE_CODE_OAUTH_TOKEN", container.id)).ok();
    let before = net.seen().len();
    Turn::of(&net.world.sh("curl -sS -H 'Authorization: Bearer made-up-platform-key' --data CALLS=[] localhost:8000"));
    let seen = net.seen().split_off(before);
    assert!(seen.contains("Bearer made-up-rotated") && !seen.contains("made-up-oauth"), "{seen}");

    let unhooked = Container::of("example sleep 3600", "-e CLAUDE_CODE_OAUTH_TOKEN=made-up-oauth-token");
    assert!(unhooked.sh(HOLDERS).ok().contains("sleep 3600"));
}
