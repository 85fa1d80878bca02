//! What `helm uninstall` does before it deletes the chart's objects.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::api::Api;
use crate::host::{self, on_node};
use crate::node::{INSTALLED, Node, READY, TRIAL};
use crate::policies;
use crate::programs::Versions;
use crate::settings::Settings;

/// The hook has a folder there for each container that it has started, pause containers too.
const RECORDS: &str = "/run/bulkhead-hook";
/// To start, or to end.
const TIME_FOR_A_POD: Duration = Duration::from_secs(10);
/// Helm waits five minutes.
const TIME_FOR_ALL_NODES: Duration = Duration::from_secs(270);

pub fn uninstall(settings: &Settings) -> Result<()> {
    let api = Api::connect()?;
    let node = Node::own(&api)?;
    let is_in_use = || on_node(|| Ok(!host::names_in(RECORDS.as_ref()).is_empty()));
    node.change(&json!({ TRIAL: null }), &json!({}))?;
    // A trial's pod may still be ending.
    let deadline = Instant::now() + TIME_FOR_A_POD;
    while is_in_use()? && Instant::now() < deadline {
        std::thread::sleep(Duration::from_secs(1));
    }
    if node.is_ready() && !is_in_use()? {
        node.change(&json!({ READY: null }), &json!({ INSTALLED: null }))?;
        // A pod may have been sent here just before.
        std::thread::sleep(TIME_FOR_A_POD);
    }
    if is_in_use()? {
        // A kubelet that starts again ends the pods whose selector no longer fits.
        if node.is_ready() {
            node.change(&json!({ READY: "true" }), &json!({}))?;
        }
        println!("pods still run under the hook, and need it for their probes and their end, so it stays");
        return Ok(());
    }
    let (versions, flags) = (Versions(&settings.folder), node.engine_flags(settings)?);
    on_node(|| {
        if versions.hook().exists() {
            // With no restart, so that all nodes can do this at once. No pod asks the engine for the handler any more.
            print!("{}", host::run(&versions.hook(), ["uninstall".to_owned()].iter().chain(&flags))?);
        }
        policies::remove(policies::FOLDER.as_ref())?;
        versions.remove_all()
    })
}

pub fn uninstall_all() -> Result<()> {
    let api = Api::connect()?;
    let path = format!("/apis/apps/v1/namespaces/{}/daemonsets/bulkhead", api.namespace);
    let template = json!({ "spec": { "initContainers": [{ "name": "install", "args": ["uninstall"] }] } });
    let patch = json!({ "spec": { "template": template, "updateStrategy": { "rollingUpdate": { "maxUnavailable": "100%" } } } });
    let changed = api.patch(&path, &patch)?.context("the DaemonSet is being changed\n  try again")?;
    let deadline = Instant::now() + TIME_FOR_ALL_NODES;
    while Instant::now() < deadline {
        std::thread::sleep(Duration::from_secs(1));
        let status = api.get(&path)?["status"].take();
        let count = |field: &str| status[field].as_u64().unwrap_or(0);
        if Some(count("observedGeneration")) >= changed["metadata"]["generation"].as_u64()
            && [count("updatedNumberScheduled"), count("numberReady")] == [count("desiredNumberScheduled"); 2]
        {
            return delete_runtime_class(&api);
        }
    }
    bail!(
        "the nodes whose pods in {} are not ready have not finished, and the others are uninstalled\n  \
         mend or delete those nodes, and run `helm uninstall` again\n  \
         or add --no-hooks, which leaves those nodes, the RuntimeClass bulkhead and the policy bulkhead-namespaces as they are",
        api.namespace
    )
}

/// It stays while a node has agents, since a kubelet restarts no container without it. So does the limit on who may use it.
fn delete_runtime_class(api: &Api) -> Result<()> {
    if api.get(&format!("/api/v1/nodes?labelSelector={READY}&limit=1"))?["items"][0].is_object() {
        println!(
            "Bulkhead and its RuntimeClass stay for the nodes that have agents: kubectl get nodes --selector {READY}"
        );
        println!("Once those agents are gone, install and uninstall the chart once more.");
        return Ok(());
    }
    api.delete("/apis/node.k8s.io/v1/runtimeclasses/bulkhead")?;
    for kind in ["validatingadmissionpolicybindings", "validatingadmissionpolicies"] {
        api.delete(&format!("/apis/admissionregistration.k8s.io/v1/{kind}/bulkhead-namespaces"))?;
    }
    Ok(())
}
