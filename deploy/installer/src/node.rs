//! This node's object in the cluster, and the labels that Bulkhead puts on it.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::api::Api;
use crate::settings::{Settings, variable};

/// The RuntimeClass sends agents only to nodes that have this label.
pub const READY: &str = "bulkhead/ready";
/// While a node has this label, it gets the pod that tries a sandbox.
pub const TRIAL: &str = "bulkhead/trial";
/// An annotation: what has last passed its trial there.
pub const INSTALLED: &str = "bulkhead/installed";

pub struct Node<'a> {
    pub api: &'a Api,
    pub name: String,
    /// As it was at the start.
    object: Value,
}

impl<'a> Node<'a> {
    pub fn own(api: &'a Api) -> Result<Self> {
        let name = variable("NODE_NAME")?;
        Ok(Self { object: api.get(&format!("/api/v1/nodes/{name}"))?, api, name })
    }

    pub fn is_ready(&self) -> bool {
        self.object["metadata"]["labels"][READY] == "true"
    }

    pub fn has_passed(&self, installed: &str) -> bool {
        self.is_ready() && self.object["metadata"]["annotations"][INSTALLED] == installed
    }

    /// A value of `null` removes its key.
    pub fn change(&self, labels: &Value, annotations: &Value) -> Result<()> {
        let patch = json!({ "metadata": { "labels": labels, "annotations": annotations } });
        self.api.patch(&format!("/api/v1/nodes/{}", self.name), &patch).map(drop)
    }

    /// What `bulkhead-hook install` and `uninstall` need to find the engine's file.
    pub fn engine_flags(&self, settings: &Settings) -> Result<Vec<String>> {
        let reported = self.object["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap_or_default();
        let engine = match reported.split_once("://") {
            _ if !settings.engine.is_empty() => &settings.engine,
            Some(("containerd", version)) if version.contains("k3s") => "k3s",
            Some((engine @ ("containerd" | "cri-o"), _)) => engine,
            _ => bail!(
                "this node's engine is {reported:?}, which Bulkhead does not know\n  leave the node out with `nodeSelector`"
            ),
        };
        let mut flags = vec![format!("--engine={engine}")];
        if !settings.engine_config.is_empty() {
            flags.push(format!("--config={}", settings.engine_config));
        }
        Ok(flags)
    }
}
