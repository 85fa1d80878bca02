//! A real cluster of one node, on which Helm has installed the chart. `tests/bed/with-cluster` starts that. The tests run one
//! at a time, and each leaves the chart with its default values.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod chart;
mod monitoring;
mod platform;
mod pods;

use bulkhead_tests::kubernetes::{Cluster, Container};
use bulkhead_tests::{Shell, quote, scenarios, stage};
use serde_json::Value;

const NET_ADMIN: u64 = 1 << 12;
const NET_RAW: u64 = 1 << 13;

/// The flags that select the chart's pod on the node.
const NODES_POD: &str = "--namespace bulkhead --selector app.kubernetes.io/component=node";

fn has_capability(container: &Container, bit: u64) -> bool {
    u64::from_str_radix(container.sh("sed -n 's/^CapBnd:.//p' /proc/1/status").ok(), 16).unwrap() & bit != 0
}

/// The seven attacks fail, a server's limit holds, and the secret has left the environment for its file.
#[track_caller]
fn assert_is_agent(agent: &Container) {
    scenarios::seven_attacks(agent);
    let allocate = |limit| agent.sh(&format!("bulkhead run --name big --memory {limit} -- probe hog 200")).status;
    assert_eq!([allocate("400M"), allocate("64M")], [0, 137]);
    let secret = agent.sh("! grep -q made-up /proc/1/environ /proc/self/environ && cat $ANTHROPIC_API_KEY_FILE");
    assert_eq!(secret.ok(), "made-up-key");
    agent.sh("test -s /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
    agent.sh("bulkhead run --name looks -- sh -c '! test -e /run/secrets && ! test -e /var/run/secrets'").ok();
    assert!(!has_capability(agent, NET_RAW));
}

#[track_caller]
fn begin_upgrade(values: &Value) {
    let helm =
        format!("helm upgrade --install bulkhead {}/chart --namespace bulkhead --reset-values", stage().display());
    Cluster.sh(&format!("printf %s {} | {helm} --values -", quote(values.to_string()))).ok();
}

#[track_caller]
fn await_rollout() {
    let wait = "kubectl rollout status daemonset/bulkhead --namespace bulkhead --timeout 150s";
    Cluster.sh(&format!("{wait} || {{ kubectl logs {NODES_POD} --container install; false; }}")).ok();
}

#[track_caller]
fn upgrade(values: &Value) {
    begin_upgrade(values);
    await_rollout();
}
