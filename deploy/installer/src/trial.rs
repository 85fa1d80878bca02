//! The proof that a node can run agents: a real pod under the hook starts a real sandbox. A DaemonSet of the chart makes
//! that pod where a label asks for it, so the installer needs no right to create pods.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::node::{Node, TRIAL};
use crate::settings::Settings;

const FROM_THE_HOOK: &str = "/run/bulkhead/bin/bulkhead";
/// The pod's status if the hook has given it no `bulkhead`.
const NO_SANDBOXES: u8 = 3;
const TIME_FOR_THE_POD: Duration = Duration::from_secs(180);

/// In the pod.
pub fn start_sandbox() -> Result<ExitCode> {
    if !Path::new(FROM_THE_HOOK).exists() {
        eprintln!("the container has no {FROM_THE_HOOK}");
        return Ok(NO_SANDBOXES.into());
    }
    // A limit that is asked for makes a missing cgroup an error. Under a ceiling for tools, only a relay can start anything.
    let mut sandbox = Command::new(FROM_THE_HOOK);
    sandbox
        .stdin(Stdio::null())
        .args(["run", "--mcp", "--start", "eager", "--name", "bulkhead-trial", "--pids", "8", "--"])
        .arg(std::env::current_exe()?)
        .arg("--version");
    Ok(if sandbox.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// In the installer.
pub fn run_on(node: &Node, settings: &Settings) -> Result<()> {
    node.change(&json!({ TRIAL: settings.revision }), &json!({}))?;
    let outcome = await_verdict(node, settings);
    node.change(&json!({ TRIAL: null }), &json!({}))?;
    outcome
}

fn await_verdict(node: &Node, settings: &Settings) -> Result<()> {
    let selectors = format!("labelSelector={TRIAL}={}&fieldSelector=spec.nodeName={}", settings.revision, node.name);
    let path = format!("/api/v1/namespaces/{}/pods?{selectors}", node.api.namespace);
    let (deadline, mut last_seen) = (Instant::now() + TIME_FOR_THE_POD, Value::Null);
    while Instant::now() < deadline {
        std::thread::sleep(Duration::from_secs(1));
        let pods = node.api.get(&path)?;
        let mut pods = pods["items"].as_array().into_iter().flatten();
        let Some(pod) = pods.find(|pod| pod["metadata"]["deletionTimestamp"].is_null()) else { continue };
        let container = &pod["status"]["containerStatuses"][0];
        // One that has no place on the node has only the condition that says why.
        last_seen = container.get("state").unwrap_or(&pod["status"]["conditions"]).clone();
        let ends = [&container["state"]["terminated"], &container["lastState"]["terminated"]];
        let Some(end) = ends.into_iter().find(|end| end.is_object()) else { continue };
        if end["exitCode"] == 0 || end["exitCode"] == NO_SANDBOXES && !settings.policies.allows_sandboxes() {
            return Ok(());
        }
        bail!("no sandbox starts on this node: {}", end["message"].as_str().unwrap_or_default().trim_end());
    }
    bail!(
        "the pod that tries a sandbox has not run, and its last state was {last_seen}\n  \
         to see why, run: kubectl events --namespace {}",
        node.api.namespace
    )
}
