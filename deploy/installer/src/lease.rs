//! One node at a time. A DaemonSet makes all of its first pods at once, so they take turns at a Lease. A node that has failed
//! keeps it, which stops the others.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use crate::node::Node;

/// A pod that has failed is started again within five minutes, and renews it. So this ends only once that pod is gone.
const LASTS: Duration = Duration::from_secs(15 * 60);
const FAILED_AT: &str = "bulkhead/failed-at";

pub struct Lease<'a> {
    node: &'a Node<'a>,
    revision: &'a str,
    path: String,
}

impl<'a> Lease<'a> {
    /// Waits for this node's turn.
    pub fn take(node: &'a Node<'a>, revision: &'a str) -> Result<Self> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/bulkhead", node.api.namespace);
        let (own, mut last_said) = (Self { node, revision, path }, String::new());
        loop {
            let lease = node.api.get(&own.path)?;
            let Some(obstacle) = obstacle(&lease, &node.name, revision, SystemTime::now()) else {
                if own.write(Some(&node.name), None, lease["metadata"]["resourceVersion"].as_str())? {
                    return Ok(own);
                }
                continue;
            };
            if obstacle != last_said {
                println!("waiting, because {obstacle}");
                last_said = obstacle;
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(2_000..20_000)));
        }
    }

    pub fn give_back(self) -> Result<()> {
        self.write(None, None, None).map(drop)
    }

    pub fn keep_after_failure(self) -> Result<()> {
        self.write(Some(&self.node.name), Some(self.revision), None).map(drop)
    }

    /// Returns false if the Lease is no longer at `version`.
    fn write(&self, holder: Option<&str>, failed_at: Option<&str>, version: Option<&str>) -> Result<bool> {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let mut patch = json!({
            "metadata": { "annotations": { FAILED_AT: failed_at } },
            "spec": { "holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": LASTS.as_secs() },
        });
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = json!(version);
        }
        Ok(self.node.api.patch(&self.path, &patch)?.is_some())
    }
}

fn obstacle(lease: &Value, node: &str, revision: &str, now: SystemTime) -> Option<String> {
    let holder = lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty() && *holder != node)?;
    let renewed = humantime::parse_rfc3339(lease["spec"]["renewTime"].as_str()?).ok()?;
    match lease["metadata"]["annotations"][FAILED_AT].as_str() {
        _ if renewed + LASTS < now => None,
        // The operator has changed the values since.
        Some(failed_at) if failed_at != revision => None,
        Some(_) => Some(format!("the node {holder} has failed; the log of its installer says why")),
        None => Some(format!("the node {holder} is being installed")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_stops_the_others_until_the_values_change_or_its_pod_is_gone() {
        let spec = json!({ "holderIdentity": "a", "renewTime": "1970-01-01T00:00:00.000000Z" });
        let lease = json!({ "metadata": { "annotations": { FAILED_AT: "one" } }, "spec": spec });
        let waits = |node, revision, minutes: u64| {
            obstacle(&lease, node, revision, SystemTime::UNIX_EPOCH + Duration::from_secs(minutes * 60)).is_some()
        };
        let verdicts = [waits("b", "one", 14), waits("a", "one", 1), waits("b", "two", 1), waits("b", "one", 16)];
        assert_eq!(verdicts, [true, false, false, false]);
    }
}
