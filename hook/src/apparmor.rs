//! The AppArmor profile that takes the place of the engine's default.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const NAME: &str = "bulkhead-container";
pub const FILE: &str = "/etc/apparmor.d/bulkhead-container";
pub const TEXT: &str = include_str!("../bulkhead-container.apparmor");

const DEFAULTS: [&str; 4] = ["docker-default", "cri-containerd.apparmor.d", "crio-default", "nerdctl-default"];

/// A profile that somebody chose stays, as does `unconfined`.
pub fn replace_default(process: &mut Value) {
    let is_default = |name: &str| DEFAULTS.contains(&name) || name.starts_with("containers-default-");
    if process["apparmorProfile"].as_str().is_some_and(is_default) {
        process["apparmorProfile"] = NAME.into();
    }
}

pub fn is_enabled() -> bool {
    std::fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|text| text.trim() == "Y")
}

/// `None` if the kernel's list cannot be read.
pub fn is_loaded() -> Option<bool> {
    let profiles = std::fs::read_to_string("/sys/kernel/security/apparmor/profiles").ok()?;
    Some(profiles.lines().any(|line| line.strip_prefix(NAME) == Some(" (enforce)")))
}

/// The runtime would fail too, but with no word of the cause.
pub fn check_loaded(process: &Value) -> Result<()> {
    ensure!(
        process["apparmorProfile"] != NAME || is_loaded() != Some(false),
        "the AppArmor profile {NAME} is not loaded\n  run `bulkhead-hook install`"
    );
    Ok(())
}

/// `action` is `--replace` or `--remove`.
pub fn tell_kernel(action: &str) -> Result<()> {
    let parser = crate::policy::find_program(Path::new("apparmor_parser"));
    let parser = parser.context("AppArmor is on, but apparmor_parser is missing\n  install the apparmor package")?;
    let output =
        Command::new(parser).args([action, "--skip-cache", FILE]).output().context("cannot run apparmor_parser")?;
    ensure!(
        output.status.success(),
        "apparmor_parser {action} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
