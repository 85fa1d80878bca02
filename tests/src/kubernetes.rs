//! Pods of the cluster that `tests/bed/with-cluster` starts.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::docker::Host;
use crate::{Shell, patience, quote};

/// The cluster's one node, as root, also from a thread that has entered a pod's network.
pub struct Cluster;

impl Shell for Cluster {
    fn command(&self, script: &str) -> Command {
        Host.command(&format!("exec nsenter --target 1 --net sh -c {}", quote(script)))
    }

    fn mcp(&self) -> String {
        Host.mcp()
    }
}

pub struct Container {
    /// With `--namespace` after it, if it is in another than the default one.
    pub pod: String,
    pub name: &'static str,
}

impl Shell for Container {
    fn command(&self, script: &str) -> Command {
        Cluster.command(&format!(
            "exec kubectl exec -i {} --container {} -- sh -c {}",
            self.pod,
            self.name,
            quote(script)
        ))
    }

    fn mcp(&self) -> String {
        "/opt/mcp".into()
    }
}

impl Container {
    /// Of its first process, on the node.
    pub fn pid(&self) -> String {
        let id = Cluster.sh(&format!(
            "kubectl get pod {} --output jsonpath='{{.status.containerStatuses[0].containerID}}'",
            self.pod
        ));
        let id = id.ok().trim_start_matches("containerd://");
        Cluster.sh(&format!("cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/init.pid")).ok().into()
    }
}

#[track_caller]
pub fn apply(object: &Value) {
    Cluster.sh(&format!("printf %s {} | kubectl apply --filename -", quote(object.to_string()))).ok();
}

pub fn container(name: &str) -> Value {
    json!({ "name": name, "image": "bed.test/agent:1", "env": [{ "name": "ANTHROPIC_API_KEY", "value": "made-up-key" }] })
}

/// One that asks for the hook, and has the container `agent`.
pub fn pod(name: &str) -> Value {
    let context = json!({ "seccompProfile": { "type": "RuntimeDefault" } });
    let spec = json!({ "runtimeClassName": "bulkhead", "terminationGracePeriodSeconds": 1, "securityContext": context, "containers": [container("agent")] });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
}

/// Gives the pod's first container a path of the node, read-only.
pub fn mount(pod: &mut Value, source: &str, destination: &str) {
    let add = |list: &mut Value, item| *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    let name = format!("v{}", pod["spec"]["volumes"].as_array().map_or(0, Vec::len));
    add(&mut pod["spec"]["volumes"], json!({ "name": name, "hostPath": { "path": source } }));
    add(
        &mut pod["spec"]["containers"][0]["volumeMounts"],
        json!({ "name": name, "mountPath": destination, "readOnly": true }),
    );
}

#[track_caller]
pub fn start(name: &str, pod: &Value) -> Container {
    apply(pod);
    let wait = format!("kubectl wait --for condition=Ready pod/{name} --timeout 100s");
    Cluster.sh(&format!("{wait} || {{ kubectl describe pod {name}; kubectl logs {name}; false; }}")).ok();
    Container { pod: name.into(), name: "agent" }
}

/// Returns the output that has `phrase`. It asks less often than `eventually`, since kubectl is slow.
#[track_caller]
pub fn await_output(shell: &impl Shell, script: &str, phrase: &str) -> String {
    let deadline = Instant::now() + patience();
    loop {
        let outcome = shell.sh(script);
        if outcome.stdout.contains(phrase) {
            return outcome.stdout;
        }
        assert!(Instant::now() < deadline, "no {phrase:?} in {outcome:#?}");
        std::thread::sleep(Duration::from_secs(1));
    }
}
