//! What the chart's values say. They are part of the pod's template, so a pod never has one version's programs and another's policies.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bulkhead_settings::input;
use serde::Deserialize;

use crate::policies::Policies;

const FILE: &str = "/settings/settings.json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The chart's digest of the image and of all that follows.
    pub revision: String,
    /// Where the programs go on a node.
    pub folder: PathBuf,
    /// Empty for the one that the node reports.
    pub engine: String,
    /// Empty for the engine's usual file.
    pub engine_config: String,
    pub policies: Policies,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let text = input::file(FILE, input::LARGE).with_context(|| format!("cannot read {FILE}"))?;
        serde_json::from_str(&text).context("the chart's values do not suit this image\n  use both from one release")
    }
}

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set\n  run this from the Helm chart"))
}
