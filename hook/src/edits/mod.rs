//! The edits to a container's config: small, pure, and each harmless to repeat.

pub mod environment;

mod capabilities;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::json::{add_once, items, list, object};
use crate::owner::Owner;
use crate::policy::Policy;
use crate::secrets::Secrets;
use crate::{apparmor, seccomp};

const DEFAULT_OWNER: u32 = 1000;

/// What the edits depend on, beside the policy.
pub struct Host {
    /// Whether the container is a pod's.
    pub is_node: bool,
    pub hook: PathBuf,
    pub record: PathBuf,
}

pub struct Edited {
    pub rootfs: PathBuf,
    pub owner: Owner,
    pub secrets: Secrets,
}

pub fn container(config: &mut Value, policy: &Policy, host: &Host) -> Result<Edited> {
    let rootfs = config["root"]["path"].as_str().context("config.json has no `root.path`")?.into();
    ensure!(config["linux"].is_object() && config["process"].is_object(), "config.json needs `linux` and `process`");
    refuse_unconfinable(config, host.is_node)?;

    let dropped = capabilities::to_be_dropped(&config["process"], policy);
    let secrets = process(&mut config["process"], policy)?;
    seccomp::withdraw_allowances(&mut config["linux"], &dropped)?;
    protect_proc(&mut config["linux"])?;
    if policy.nesting {
        seccomp::allow_nesting(&mut config["linux"])?;
    }
    for stage in ["prestart", "poststop"] {
        // With an environment of its own, the hook inherits none.
        let hook =
            json!({ "path": host.hook, "args": ["bulkhead-hook", stage, host.record], "env": ["PATH=/usr/bin"] });
        add_once(list(object(config, "hooks")?, stage)?, hook);
    }
    let owner = policy.user.or(Some(uid(&config["process"])).filter(|uid| *uid != 0)).unwrap_or(DEFAULT_OWNER);
    Ok(Edited { rootfs, owner: Owner::of(owner, &config["linux"])?, secrets })
}

/// For the container's first process, and for each that `exec` adds. Returns the secrets that it took out.
pub fn process(process: &mut Value, policy: &Policy) -> Result<Secrets> {
    capabilities::restrict(process, policy)?;
    if policy.nesting {
        apparmor::replace_default(process);
        environment::extend_path(process, crate::mounts::BINARIES)?;
    }
    if policy.wrap_claude {
        environment::lead_path(process, crate::mounts::FRONT)?;
    }
    environment::take_secrets(process, &policy.secrets)
}

/// The engine's own defaults, which `--security-opt systempaths=unconfined` would take away.
fn protect_proc(linux: &mut Value) -> Result<()> {
    for path in ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"] {
        add_once(list(linux, "readonlyPaths")?, path.into());
    }
    Ok(())
}

fn refuse_unconfinable(config: &Value, is_in_pod: bool) -> Result<()> {
    let fix = if is_in_pod {
        "remove `securityContext.privileged`, or name only the pod's other containers in its annotation bulkhead/agents"
    } else {
        "remove --privileged"
    };
    let allows_all =
        |rule: &Value| rule["allow"] == true && rule["type"].as_str().is_none_or(|kind| matches!(kind, "" | "a"));
    ensure!(
        !items(&config["linux"]["resources"]["devices"]).any(allows_all),
        "a privileged container has the host's devices, and cannot be confined\n  {fix}"
    );
    let has_namespace = |kind: &str| items(&config["linux"]["namespaces"]).any(|namespace| namespace["type"] == kind);
    ensure!(has_namespace("mount"), "the container has no mount namespace\n  add one to `linux.namespaces`");
    ensure!(
        is_in_pod || !has_namespace("user"),
        "a container in a user namespace is not supported\n  start it with --userns=host"
    );
    Ok(())
}

fn uid(process: &Value) -> u32 {
    process["user"]["uid"].as_u64().and_then(|uid| uid.try_into().ok()).unwrap_or(0)
}
