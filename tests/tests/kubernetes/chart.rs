//! The chart's install, upgrade, rollback and uninstall.

use bulkhead_tests::kubernetes::{Cluster, Container, apply, await_output, pod, start};
use bulkhead_tests::{Shell, quote, stage};
use serde_json::{Value, json};

use crate::{NODES_POD, assert_is_agent, await_rollout, begin_upgrade, upgrade};

const READY_NODES: &str = "kubectl get nodes --selector bulkhead/ready=true --output name";
const CONFIG_IS_AS_BEFORE: &str = "cmp /etc/containerd/config.toml /run/cluster/config-before-the-install.toml";

fn on_node(script: &str) -> String {
    Cluster.sh(script).ok().into()
}

fn restarts() -> String {
    on_node("wc -l < /run/cluster/restarts")
}

fn current() -> String {
    on_node("readlink /opt/bulkhead/current")
}

#[track_caller]
fn await_installer(phrase: &str) -> String {
    await_output(&Cluster, &format!("kubectl logs {NODES_POD} --container install --tail 50"), phrase)
}

/// The same programs with a byte more, as the image with the tag `tag`.
fn add_image(tag: &str) -> Value {
    on_node(&format!(
        "set -e; cd $(mktemp -d -p {0}); cp {0}/bin/bulkhead* .; echo {tag} >> bulkhead-hook
         COMPRESSION=-1 {0}/bed/make-installer-image . localhost/bulkhead-installer:{tag} $PWD/image.tar
         ctr --namespace k8s.io images import image.tar; rm -r $PWD",
        stage().display()
    ));
    json!({ "tag": tag })
}

/// An agent that keeps one server, starts others one after another, and has a probe that starts one too.
fn busy_agent(name: &str) -> Container {
    let mut spec = pod(name);
    let probe = json!({ "command": ["bulkhead", "run", "--name", "probe", "--", "true"] });
    spec["spec"]["containers"][0]["readinessProbe"] =
        json!({ "exec": probe, "periodSeconds": 3, "timeoutSeconds": 30 });
    let work = "sleep 9999 | bulkhead run --name kept -- cat &
                while sleep 0.3 && ! rm /tmp/end 2> /dev/null; do bulkhead run --name short --memory 64M -- true; echo $? >> /tmp/statuses; done";
    spec["spec"]["containers"][0]["command"] = json!(["sh", "-c", work]);
    start(name, &spec)
}

#[track_caller]
fn assert_has_not_noticed(agent: &Container) {
    assert_eq!(agent.sh("sort -u /tmp/statuses; bulkhead stats kept | grep -c '^kept'").ok(), "0\n1");
    assert_is_agent(agent);
}

#[test]
fn only_the_init_container_has_privileges_and_it_can_label_only_its_own_node() {
    assert_eq!(on_node(READY_NODES), "node/node");
    let serve = "$(pgrep --full '^/usr/bin/bulkhead-hook serve')";
    let status = on_node(&format!(
        "grep -E '^(Uid|CapEff|NoNewPrivs)' /proc/{serve}/status | cut -f 2; ls /proc/{serve}/root/run"
    ));
    assert_eq!(status, "65533\n0000000000000000\n1\nbulkhead-node");
    await_output(&Cluster, "kubectl get pods --namespace bulkhead --selector bulkhead/trial 2>&1", "No resources");

    apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "other" } }));
    let own_pod = on_node(&format!("kubectl get pods {NODES_POD} --output jsonpath='{{.items[0].metadata.name}}'"));
    let bound = format!("--namespace bulkhead --bound-object-kind Pod --bound-object-name {own_pod}");
    let token = on_node(&format!("kubectl create token bulkhead {bound}"));
    let as_installer = |words: &str| Cluster.sh(&format!("kubectl --token {token} {words} --dry-run=server"));
    as_installer("label node node bulkhead/more=true").ok();
    as_installer("label node other bulkhead/ready=true").says(1, &["only the node that it runs on"]);
    for change in [
        "label node node team=a",
        "label node node kubernetes.io/os-",
        "annotate node node a=b",
        "taint node node a=b:NoSchedule",
    ] {
        as_installer(change).says(1, &["start with bulkhead/"]);
    }
    as_installer("run p --image x --namespace bulkhead").says(1, &["forbidden"]);
    on_node("kubectl delete node other");
}

#[test]
fn the_runtime_class_can_be_kept_to_some_namespaces() {
    let create = |class: &str| {
        let mut spec = pod("asks");
        spec["spec"]["runtimeClassName"] = json!(class);
        format!("printf %s {} | kubectl create --dry-run=server --filename - 2>&1", quote(spec.to_string()))
    };
    await_output(&Cluster, &create("bulkhead-trial"), "only for Bulkhead's installer");
    upgrade(&json!({ "namespaces": ["agents"] }));
    await_output(&Cluster, &create("bulkhead"), "add it to `namespaces`");
    upgrade(&json!({ "namespaces": ["agents", "default"] }));
    await_output(&Cluster, &create("bulkhead"), "created");
    upgrade(&json!({}));
}

#[test]
fn a_node_waits_while_another_is_being_installed() {
    let lease = |holder: &str| {
        let spec = format!(
            "{{\\\"holderIdentity\\\": \\\"{holder}\\\", \\\"renewTime\\\": \\\"$(date -u +%FT%T.000000Z)\\\"}}"
        );
        on_node(&format!(
            "kubectl patch lease bulkhead --namespace bulkhead --type merge --patch \"{{\\\"spec\\\": {spec}}}\""
        ))
    };
    lease("other");
    begin_upgrade(&json!({ "hostPolicy": "wrap_claude = true" }));
    await_installer("the node other is being installed");
    assert_eq!(on_node("cat /etc/bulkhead/host.toml"), "");
    lease("");
    await_rollout();
    assert_eq!(on_node("cat /etc/bulkhead/host.toml"), "wrap_claude = true");
    upgrade(&json!({}));
}

#[test]
fn a_node_whose_engine_has_lost_the_hook_repairs_itself() {
    on_node("cp /run/cluster/config-before-the-install.toml /etc/containerd/config.toml; systemctl restart containerd");
    on_node(&format!("kubectl delete pods {NODES_POD}"));
    await_installer("done: restart containerd");
    await_rollout();
    assert_is_agent(&start("repaired", &pod("repaired")));
}

#[test]
fn a_busy_agent_outlives_upgrades_failed_ones_a_rollback_and_a_restart_of_containerd() {
    let (agent, first, restarts_before) = (busy_agent("lasting"), current(), restarts());
    let good = json!({ "image": add_image("second"), "hostPolicy": "user = 1000" });
    upgrade(&good);
    let second = current();
    assert_ne!(second, first);
    assert_is_agent(&start("later", &pod("later")));

    let mut bad = json!({ "image": add_image("third") });
    let failures = [
        ("nestnig = true", json!({}), "did you mean `nesting`"),
        ("", json!({ "policy.toml": "[ceilings]\nmemory = 'much'" }), "agents/default/policy.toml"),
        // These are valid, and no sandbox starts under them.
        ("", json!({ "policy.toml": "[ceilings]\npids = 4" }), "the node is back at"),
    ];
    for (host, files, phrase) in failures {
        (bad["hostPolicy"], bad["agents"]) = (json!(host), json!({ "default": files }));
        begin_upgrade(&bad);
        await_installer(phrase);
        assert_eq!([current(), on_node("cat /etc/bulkhead/host.toml")], [second.as_str(), "user = 1000"]);
        assert_eq!(on_node(&format!("test ! -e /etc/bulkhead/agents/default && {READY_NODES}")), "node/node");
        let holder = "kubectl get lease bulkhead --namespace bulkhead --output jsonpath='{.spec.holderIdentity}'";
        assert_eq!(on_node(holder), "node");
    }
    on_node(
        "helm rollback bulkhead $(($(helm history bulkhead --namespace bulkhead --output json | jq '.[-1].revision') - 3)) --namespace bulkhead",
    );
    await_rollout();
    assert_eq!(current(), second);

    // The programs that the agent has mounted are removed by now.
    bad = json!({ "image": bad["image"] });
    upgrade(&bad);
    on_node(&format!("test ! -e /opt/bulkhead/{first}"));
    assert_eq!(restarts(), restarts_before);
    on_node("systemctl restart containerd");
    await_output(&agent, "echo back", "back");
    assert_has_not_noticed(&agent);

    on_node("kubectl delete pod lasting later --timeout 60s");
    await_output(&Cluster, "grep -Els 'lasting|later' /run/bulkhead-*/*/* || echo none", "none");
    upgrade(&json!({}));
}

#[test]
fn an_uninstall_spares_a_node_with_agents_and_leaves_nothing_on_one_without() {
    let agent = busy_agent("staying");
    on_node("helm uninstall bulkhead --namespace bulkhead --wait");
    let objects = "kubectl get runtimeclasses,validatingadmissionpolicies --output name | cut -d / -f 2";
    assert_eq!(on_node(objects), "bulkhead\nbulkhead-namespaces");
    assert_has_not_noticed(&agent);
    agent.sh("touch /tmp/end").ok();
    let state = "kubectl get pod staying --output jsonpath='{.status.containerStatuses[0].restartCount} {.status.containerStatuses[0].ready}'";
    await_output(&Cluster, state, "1 true");
    assert_is_agent(&agent);
    on_node("kubectl delete pods --all --all-namespaces --timeout 60s");
    await_output(&Cluster, "ls /run/bulkhead-hook /run/bulkhead-node | wc -l", "3");

    upgrade(&json!({}));
    on_node("helm uninstall bulkhead --namespace bulkhead --wait");
    assert_eq!(on_node(&format!("{CONFIG_IS_AS_BEFORE} && ls /opt && test ! -e /etc/bulkhead && {READY_NODES}")), "");

    assert_eq!(on_node(objects), "");

    // A first install after which containerd does not come back.
    on_node("echo bulkhead-hook > /run/cluster/broken");
    begin_upgrade(&json!({}));
    await_installer("containerd runs again");
    let restarts_before = restarts();
    await_installer("to try the same values again, delete this pod");
    assert_eq!(
        [restarts(), on_node(&format!("{CONFIG_IS_AS_BEFORE} && {READY_NODES}"))],
        [restarts_before.as_str(), ""]
    );
    on_node(&format!(": > /run/cluster/broken; kubectl delete pods {NODES_POD}"));
    await_rollout();
    assert_is_agent(&start("again", &pod("again")));
}
