//! What a pod gets under the hook, and what it gets without.

use bulkhead_tests::kubernetes::{Cluster, Container, apply, await_output, container, pod, start};
use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::{Shell, stage};
use serde_json::{Value, json};

use crate::{NET_ADMIN, NET_RAW, assert_is_agent, has_capability, upgrade};

#[test]
fn an_agent_is_hardened_its_probe_works_and_its_pause_container_is_left_alone() {
    let mut spec = pod("usual");
    let probe = ["sh", "-c", "test -z \"$ANTHROPIC_API_KEY\" && bulkhead run --name probe -- true"];
    spec["spec"]["containers"][0]["readinessProbe"] =
        json!({ "exec": { "command": probe }, "periodSeconds": 5, "timeoutSeconds": 20 });
    assert_is_agent(&start("usual", &spec));
    let configs = "jq -r 'select(.annotations[\"io.kubernetes.cri.sandbox-name\"] == \"usual\") | \"\\(.annotations[\"io.kubernetes.cri.container-type\"]) \\(.hooks != null)\"' \
                   /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json | sort";
    assert_eq!(Cluster.sh(configs).ok(), "container true\nsandbox false");

    let records = "grep -ls usual /run/bulkhead-hook/*/record | wc -l";
    assert_eq!(Cluster.sh(records).ok(), "1");
    Cluster.sh("kubectl delete pod usual").ok();
    await_output(&Cluster, records, "0");

    let mut plain = pod("plain");
    plain["spec"]["runtimeClassName"] = Value::Null;
    let control = start("plain", &plain);
    control.sh("test ! -e /run/bulkhead").ok();
    assert!(has_capability(&control, NET_RAW) && control.sh("echo $ANTHROPIC_API_KEY").ok() == "made-up-key");
}

#[test]
fn a_pod_names_its_agents_only_where_the_operator_allows_that() {
    let mut spec = pod("mesh");
    spec["metadata"]["annotations"] = json!({ "bulkhead/agents": "agent" });
    let mut sidecar = container("sidecar");
    sidecar["securityContext"] = json!({ "capabilities": { "add": ["NET_ADMIN"] } });
    let mut init = sidecar.clone();
    (init["name"], init["command"]) = (json!("init"), json!(["sh", "-c", "test $ANTHROPIC_API_KEY = made-up-key"]));
    spec["spec"]["initContainers"] = json!([init]);
    spec["spec"]["containers"][0]["securityContext"] = sidecar["securityContext"].clone();
    spec["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    apply(&spec);
    await_output(&Cluster, "kubectl describe pod mesh", "set `pods_name_agents = true`");

    Cluster.sh("kubectl delete pod mesh").ok();
    upgrade(&json!({ "hostPolicy": "pods_name_agents = true" }));
    let (agent, sidecar) = (start("mesh", &spec), Container { pod: "mesh".into(), name: "sidecar" });
    assert_is_agent(&agent);
    assert_eq!([has_capability(&agent, NET_ADMIN), has_capability(&sidecar, NET_ADMIN)], [false, true]);
    assert_eq!(sidecar.sh("! test -e /run/bulkhead && echo $ANTHROPIC_API_KEY").ok(), "made-up-key");
    upgrade(&json!({}));
}

#[test]
fn an_agent_works_in_a_user_namespace() {
    let mut spec = pod("remapped");
    spec["spec"]["hostUsers"] = json!(false);
    let agent = start("remapped", &spec);
    assert_ne!(agent.sh("awk '{ print $2 }' /proc/self/uid_map").ok(), "0");
    assert_is_agent(&agent);
}

#[test]
fn an_agent_works_under_the_restricted_standard() {
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "strict", "labels": labels } }));
    await_output(&Cluster, "kubectl get serviceaccounts --namespace strict", "default");
    let mut spec = pod("restricted");
    spec["metadata"]["namespace"] = json!("strict");
    spec["spec"]["containers"][0]["securityContext"] =
        json!({ "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    assert_is_agent(&start("restricted --namespace strict", &spec));
}

#[test]
fn a_secret_volume_beside_a_moved_secret_follows_its_rotation_and_stays_read_only() {
    let secret = |value| json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "tokens" }, "stringData": { "TRACKER_TOKEN": value } });
    apply(&secret("made-up-first"));
    let mut spec = pod("rotated");
    spec["spec"]["automountServiceAccountToken"] = json!(false);
    spec["spec"]["volumes"] = json!([{ "name": "tokens", "secret": { "secretName": "tokens" } }]);
    spec["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "tokens", "mountPath": "/run/secrets", "readOnly": true }]);
    let agent = start("rotated", &spec);
    assert_eq!(agent.sh("cat /run/secrets/TRACKER_TOKEN $ANTHROPIC_API_KEY_FILE").ok(), "made-up-firstmade-up-key");
    agent.sh("! test -w /run/secrets").ok();

    apply(&secret("made-up-second"));
    await_output(&agent, "cat /run/secrets/TRACKER_TOKEN", "made-up-second");
    let held = agent.sh("bulkhead run --name s --env TRACKER_TOKEN -- printenv TRACKER_TOKEN");
    assert_eq!(held.ok(), "made-up-second");
}

#[test]
fn a_privileged_agent_is_refused_in_the_pods_own_words() {
    let mut spec = pod("privileged");
    spec["spec"]["containers"][0]["securityContext"] = json!({ "privileged": true });
    apply(&spec);
    await_output(&Cluster, "kubectl describe pod privileged", "remove `securityContext.privileged`");
}

#[test]
fn the_operators_files_reach_an_agent_read_only_and_differ_by_namespace() {
    let ceiling = |memory| format!("[ceilings]\nmemory = '{memory}'");
    let servers = "[servers.s]\nset = { FROM = 'the operator' }";
    let default = json!({ "policy.toml": ceiling("500M"), "servers.toml": servers });
    upgrade(
        &json!({ "agents": { "default": default, "namespaces": { "small": { "policy.toml": ceiling("100M") } } } }),
    );
    Cluster.sh("kubectl create namespace small").ok();
    await_output(&Cluster, "kubectl get serviceaccounts --namespace small", "default");
    let mut spec = pod("bounded");
    let usual = start("bounded", &spec);
    spec["metadata"]["namespace"] = json!("small");
    let small = start("bounded --namespace small", &spec);
    let run = "bulkhead run --name s --memory 300M -- printenv FROM";
    assert_eq!(usual.sh(run).ok(), "the operator");
    small.sh(run).says(125, &["above the ceiling of 100M"]);
    usual.sh("sudo test -w /etc && ! sudo test -w /etc/bulkhead/policy.toml").ok();

    upgrade(&json!({ "agents": { "default": { "policy.toml": ceiling("200M"), "servers.toml": servers } } }));
    usual.sh(run).says(125, &["above the ceiling of 200M"]);
    // An agent whose namespace has gone from the values keeps what it had.
    small.sh(run).says(125, &["above the ceiling of 100M"]);

    // The node's trial has to pass under these too.
    upgrade(&json!({ "agents": { "default": { "policy.toml": "[ceilings]\ndeny_tools = ['delete_*']" } } }));
    usual.sh(run).says(125, &["rules for its tools"]);
    upgrade(&json!({}));
}

#[test]
fn with_no_node_install_a_sandbox_starts_and_says_what_it_lacks() {
    let example = stage().join("examples/kubernetes/no-node-install.yaml");
    let spec = Cluster.sh(&format!("kubectl create --dry-run=client --output json --filename {}", example.display()));
    let mut spec: Value = serde_json::from_str(&spec.ok().replace("your-agent:1", "bed.test/agent:1")).unwrap();
    spec["spec"]["terminationGracePeriodSeconds"] = json!(1);
    let agent = start("agent", &spec);
    let attacks = agent.sh("seven-attacks | grep -c 'succeeds  fails'");
    assert_eq!(attacks.ok(), "7");
    let server = "mkdir ~/notes; exec bulkhead run --mcp --write ~/notes -- /opt/mcp/node_modules/.bin/mcp-server-filesystem ~/notes";
    let mut client = Client::open(&agent, server, Era::Initialize, false);
    client.call("write_file", json!({ "path": "/home/agent/notes/a.txt", "content": "written" })).ok();
    assert_eq!(agent.sh("cat ~/notes/a.txt").ok(), "written");
    agent.sh("bulkhead run --memory 64M -- true").refused(125, &["limits were asked for"]);
    agent.sh("bulkhead run -- true").says(0, &["running without the default limits", "`runtimeClassName: bulkhead`"]);

    // The control, which also shows that a hint names the pod's field.
    spec["metadata"]["name"] = json!("masked");
    spec["spec"]["containers"][0]["securityContext"]["procMount"] = json!("Default");
    let refusal = start("masked", &spec).sh("bulkhead run -- true");
    refusal.says(125, &["/proc are masked", "give the pod `runtimeClassName: bulkhead`"]);
    assert!(!refusal.stderr.contains("Docker"), "{refusal:?}");
    Cluster.sh("kubectl delete pod agent masked").ok();
}
