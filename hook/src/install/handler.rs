//! The lines that register the hook with containerd or CRI-O. They stand between two comments at the end of the engine's
//! file, so that nothing else in it is ever rewritten.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::RUNTIME;
use crate::pod::{AGENTS, CRI_O_ROOT};

const BEGIN: &str = "\n# Written by `bulkhead-hook install`, up to the next comment.\n";
const END: &str = "# End of Bulkhead's lines.\n";
const RUNC: &str = "runtime_type = \"io.containerd.runc.v2\"\n";

pub fn without_own_lines(text: &str) -> Result<String> {
    let Some((before, rest)) = text.split_once(BEGIN) else { return Ok(text.into()) };
    let (_, after) =
        rest.split_once(END).context("the comment that ends Bulkhead's lines is gone\n  remove those lines by hand")?;
    let line_end = if after.is_empty() || before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    Ok(format!("{before}{line_end}{after}"))
}

/// They take the place of earlier ones.
pub fn with_own_lines(text: &str, lines: &str) -> Result<String> {
    let block = format!("{BEGIN}{lines}{END}");
    Ok(if text.contains(&block) { text.into() } else { without_own_lines(text)? + &block })
}

pub fn for_cri_o(hook: &Path, monitor: Option<&Path>) -> String {
    let (path, monitor) =
        (json!(hook), monitor.map(|it| format!("monitor_path = {}\n", json!(it))).unwrap_or_default());
    format!(
        "[crio.runtime.runtimes.{RUNTIME}]\nruntime_path = {path}\nruntime_type = \"oci\"\nruntime_root = \"/run{CRI_O_ROOT}\"\n{monitor}"
    )
}

/// Whether the default runtime has systemd make its cgroups, as the kubelet then does too.
pub fn uses_systemd(config: &Value) -> bool {
    ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"].iter().any(|plugin| {
        let settings = &config["plugins"][plugin]["containerd"];
        let default = settings["default_runtime_name"].as_str().unwrap_or("runc");
        settings["runtimes"][default]["options"]["SystemdCgroup"] == true
    })
}

/// `config` is all else that containerd reads from that file.
pub fn for_containerd(config: &Value, hook: &Path, uses_systemd: bool) -> Result<String> {
    let is_empty = config.as_object().is_none_or(|keys| keys.is_empty());
    let mut disabled = config["disabled_plugins"].as_array().into_iter().flatten();
    ensure!(
        !disabled.any(|name| name == "cri" || name == "io.containerd.grpc.v1.cri"),
        "it turns off the plugin that Kubernetes needs\n  for Docker, leave out --engine"
    );
    let plugin = match config["version"].as_u64() {
        None if is_empty => "io.containerd.grpc.v1.cri",
        Some(2) => "io.containerd.grpc.v1.cri",
        Some(3..) => "io.containerd.cri.v1.runtime",
        _ => bail!(
            "it is in version 1 of containerd's format\n  move it to version 2, which `containerd config dump` prints"
        ),
    };
    let (table, settings) =
        (format!("plugins.\"{plugin}\".containerd.runtimes"), &config["plugins"][plugin]["containerd"]);
    let default = settings["default_runtime_name"].as_str().unwrap_or("runc");
    let mut lines = String::from(if is_empty { "version = 2\n" } else { "" });
    // Up to version 1.7, the first runtime that a file names takes the place of the built-in one.
    if settings["runtimes"].is_null() && default == "runc" {
        lines += &format!("[{table}.runc]\n{RUNC}");
    }

    lines += &format!("[{table}.{RUNTIME}]\n{RUNC}pod_annotations = [\"{AGENTS}\"]\n");
    Ok(lines + &format!("[{table}.{RUNTIME}.options]\nBinaryName = {}\nSystemdCgroup = {uses_systemd}\n", json!(hook)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn installed(text: &str) -> Result<String> {
        let config = bulkhead_settings::parse(&without_own_lines(text)?, "config.toml")?;
        with_own_lines(text, &for_containerd(&config, "/opt/hook".as_ref(), uses_systemd(&config))?)
    }

    #[test]
    fn each_format_gets_its_own_table_and_is_restored_to_the_byte() {
        let systemd = "version = 3\r\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\r\nSystemdCgroup = true # why";
        for (text, plugin, uses_systemd) in
            [("", "grpc.v1.cri", false), ("version = 2\n", "grpc.v1.cri", false), (systemd, "cri.v1.runtime", true)]
        {
            let new = installed(text).unwrap();
            let config: Value = bulkhead_settings::parse(&new, "config.toml").unwrap();
            let runtimes = &config["plugins"][format!("io.containerd.{plugin}")]["containerd"]["runtimes"];
            assert_eq!(
                runtimes[RUNTIME]["options"],
                json!({ "BinaryName": "/opt/hook", "SystemdCgroup": uses_systemd })
            );
            assert!(runtimes["runc"].is_object());
            assert_eq!([installed(&new).unwrap(), without_own_lines(&new).unwrap()], [new.as_str(), text]);
        }
    }

    #[test]
    fn lines_that_were_added_later_stay() {
        let new = installed("version = 2").unwrap() + "[debug]\n";
        assert_eq!(
            [installed(&new).unwrap(), without_own_lines(&new).unwrap()],
            [new.as_str(), "version = 2\n[debug]\n"]
        );
    }

    #[test]
    fn a_file_that_is_not_for_kubernetes_is_refused() {
        assert!(installed("disabled_plugins = ['cri']").is_err() && installed("root = '/a'").is_err());
    }
}
