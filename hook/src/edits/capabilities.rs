//! Capabilities are only ever removed. `docs/capabilities.md` has the reason for each.

use anyhow::Result;
use serde_json::Value;

use super::uid;
use crate::json::{items, list, object};
use crate::policy::{Policy, Strictness};

const KEPT_BY_DEFAULT: [&str; 8] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_FOWNER",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETGID",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

fn is_kept(capability: &str, uid: u32, policy: &Policy) -> bool {
    // Root cannot map itself into a user namespace without it.
    let is_for_root_agent = capability == "CAP_SETFCAP" && policy.nesting && uid == 0 && policy.user.unwrap_or(0) == 0;
    policy.keep_capabilities.iter().any(|kept| kept.0 == capability)
        || policy.capabilities == Strictness::Default && (KEPT_BY_DEFAULT.contains(&capability) || is_for_root_agent)
}

pub fn to_be_dropped(process: &Value, policy: &Policy) -> Vec<String> {
    let held = items(&process["capabilities"]["bounding"]).filter_map(Value::as_str);
    held.filter(|name| !is_kept(name, uid(process), policy)).map(str::to_owned).collect()
}

pub fn restrict(process: &mut Value, policy: &Policy) -> Result<()> {
    let uid = uid(process);
    if policy.capabilities == Strictness::Strict {
        process["noNewPrivileges"] = true.into();
    }
    // Every set is spelled out, as a runtime may take an absent one for "leave it as it is".
    let sets = object(process, "capabilities")?;
    for set in ["bounding", "effective", "permitted", "inheritable", "ambient"] {
        list(sets, set)?.retain(|name| name.as_str().is_some_and(|name| is_kept(name, uid, policy)));
    }
    Ok(())
}
