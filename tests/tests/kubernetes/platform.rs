//! `examples/agent-container` as its manifest and its values say, with the real Claude Code and real servers from npx.

use bulkhead_tests::claude::{Turn, VARIABLES, prompt};
use bulkhead_tests::internet::{Internet, PUBLIC};
use bulkhead_tests::kubernetes::{Cluster, Container, apply, await_output, mount, start};
use bulkhead_tests::{Shell, quote, stage};
use serde_json::{Value, json};

use crate::{await_rollout, upgrade};

fn set_tokens(oauth: &str, slack: &str) {
    let tokens = json!({ "CLAUDE_CODE_OAUTH_TOKEN": oauth, "TRINITY_MCP_API_KEY": "made-up-platform-key", "SLACK_BOT_TOKEN": slack });
    apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "agent" }, "stringData": tokens }));
}

/// The Deployment's pod. No image can be built here, so it mounts what the Dockerfile adds.
fn example_pod(name: &str) -> Value {
    let (stage, example) =
        (stage().display().to_string(), stage().join("examples/agent-container").display().to_string());
    let read =
        Cluster.sh(&format!("kubectl create --dry-run=client --output json --filename {example}/kubernetes.yaml"));
    let deployment: Value = serde_json::from_str(read.ok()).unwrap();
    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": deployment["spec"]["template"]["spec"] });
    mount(&mut pod, &example, "/app");
    mount(&mut pod, &format!("{stage}/runtimes/node"), "/opt/node");
    mount(&mut pod, &format!("{stage}/claude"), "/opt/claude");
    let variables = format!(
        "{VARIABLES} HOME=/home/developer NODE_EXTRA_CA_CERTS=/etc/ca.pem PATH=/opt/node/bin:/opt/claude:/usr/local/bin:/usr/bin:/usr/sbin"
    );
    let container = &mut pod["spec"]["containers"][0];
    let variables = variables.split_whitespace().filter_map(|it| it.split_once('='));
    container["env"] = variables.map(|(name, value)| json!({ "name": name, "value": value })).collect();
    // Slack's token comes from the Secret here.
    let begin = "sudo install -d -o 1000 /run/sshd $HOME; cd; cp -rT /app/home .; sed -i /TOKEN/d .env
                 sed -i 's/\"SLACK_BOT_TOKEN\": \"[^\"]*\", //' .mcp.json; printf '[servers.slack]\nsecret = [\"SLACK_BOT_TOKEN@slack.com\"]' >> .config/bulkhead/policy.toml
                 sudo chown 0 /run/sshd; exec sh /app/startup.sh";
    (container["image"], container["command"]) = (json!("bed.test/agent:1"), json!(["sh", "-c", begin]));
    pod
}

/// In a thread of its own, since that enters the pod's network.
fn with_pod(name: &str, pod: &Value, test: impl FnOnce(&Container, &Internet) + Send) {
    let agent = start(name, pod);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let net = Internet::in_network_of(&agent.pid());
            net.point("platform.example.test", &[PUBLIC]);
            test(&agent, &net);
        });
    });
    Cluster.sh(&format!("kubectl delete pod {name}")).ok();
}

/// Also returns what the stand-in hosts have seen during it.
fn turn(net: &Internet, calls: &[(&str, Value)]) -> (Turn, String) {
    let before = net.seen().len();
    let request = format!(
        "curl -sS -H 'Authorization: Bearer made-up-platform-key' --data {} localhost:8000",
        quote(prompt(calls))
    );
    (Turn::of(&net.world.sh(&request)), net.seen().split_off(before))
}

#[test]
fn a_turn_uses_real_servers_then_rotated_tokens_and_in_a_new_pod_no_registry() {
    let (chart, example) = (stage().join("chart"), stage().join("examples/agent-container"));
    Cluster
        .sh(&format!(
            "helm upgrade bulkhead {} --namespace bulkhead --values {}/values.yaml",
            chart.display(),
            example.display()
        ))
        .ok();
    await_rollout();
    set_tokens("made-up-oauth-first", "xoxb-made-up-first");
    let read = ("files__read_text_file", json!({ "path": "content/notes.md" }));
    let calls = [("slack__slack_list_channels", json!({})), read.clone()];
    let exported = "/opt/exported";

    with_pod("first", &example_pod("first"), |agent, net| {
        let (first, seen) = turn(net, &calls);
        assert!(
            first.results[0].contains("from-the-stand-in") && first.results[1].contains("What the agent works on"),
            "{first:?}"
        );
        for part in ["registry.npmjs.org GET", "Bearer made-up-oauth-first", "Bearer xoxb-made-up-first"] {
            assert!(seen.contains(part), "{part}: {seen}");
        }

        set_tokens("made-up-oauth-second", "xoxb-made-up-second");
        await_output(agent, "cat /run/secrets/SLACK_BOT_TOKEN", "second");
        let (_, seen) = turn(net, &calls);
        assert!(
            seen.contains("Bearer made-up-oauth-second")
                && seen.contains("Bearer xoxb-made-up-second")
                && !seen.contains("-first"),
            "{seen}"
        );

        assert!(agent.sh("bulkhead export /tmp/exported").ok().contains("until their first call: files, slack"));
        Cluster
            .sh(&format!(
                "mkdir {exported}; kubectl exec first -- tar cC /tmp/exported . | tar x --no-same-owner -C {exported}"
            ))
            .ok();
    });

    set_tokens("made-up-oauth-third", "xoxb-made-up-third");
    let mut pod = example_pod("second");
    mount(&mut pod, exported, "/var/lib/bulkhead");
    with_pod("second", &pod, |agent, net| {
        let (turn, seen) = turn(net, &[read]);
        assert!(
            turn.servers == ["files", "platform", "slack"] && turn.results[0].contains("What the agent works on"),
            "{turn:?}"
        );
        assert!(!seen.contains("registry") && !net.queries().iter().any(|name| name.contains("registry")), "{seen}");
        assert_eq!(agent.sh("bulkhead audit --event start,install | awk '{ print $3, $4 }'").ok(), "files start");
    });
    Cluster.sh(&format!("rm -r {exported}")).ok();
    upgrade(&json!({}));
}
