use serde_json::{Value, json};

use super::{Host, container};
use crate::json::items;
use crate::policy::Policy;

fn allow(names: &[&str]) -> Value {
    json!({ "names": names, "action": "SCMP_ACT_ALLOW" })
}

fn config(capabilities: &[&str], syscalls: &[Value]) -> Value {
    json!({
        "root": { "path": "rootfs" },
        "process": { "user": { "uid": 0 }, "env": ["PATH=/bin"], "capabilities": { "bounding": capabilities } },
        "linux": {
            "namespaces": [{ "type": "mount" }],
            "seccomp": { "defaultAction": "SCMP_ACT_ERRNO", "syscalls": syscalls },
        },
    })
}

fn edited(mut config: Value, policy: &str) -> Value {
    let policy: Policy = bulkhead_settings::parse(policy, "test").unwrap();
    let host = Host { hook: "/h".into(), record: "/r".into(), is_node: false };
    container(&mut config, &policy, &host).unwrap();
    config
}

fn rules<'a>(config: &'a Value, call: &'a str, action: &'a str) -> Vec<&'a Value> {
    let all = items(&config["linux"]["seccomp"]["syscalls"]);
    all.filter(|rule| rule["action"] == action && items(&rule["names"]).any(|name| name == call)).collect()
}

fn allows(config: &Value, call: &str) -> bool {
    !rules(config, call, "SCMP_ACT_ALLOW").is_empty()
}

#[test]
fn editing_twice_changes_no_more_than_the_order_of_rules() {
    let mut original = config(&["CAP_SYS_ADMIN", "CAP_CHOWN"], &[allow(&["socket", "setsockopt", "clone", "clone3"])]);
    original["process"]["env"] = json!(["ANTHROPIC_API_KEY=a", "PATH=/bin"]);
    let sorted = |mut config: Value| {
        config["linux"]["seccomp"]["syscalls"].as_array_mut().unwrap().sort_by_key(ToString::to_string);
        config
    };
    let once = edited(original, "");
    assert_eq!(sorted(edited(once.clone(), "")), sorted(once));
}

#[test]
fn capabilities_are_only_ever_removed() {
    let bounding =
        |held: &[&str], policy| edited(config(held, &[]), policy)["process"]["capabilities"]["bounding"].clone();
    let held = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_SETFCAP", "CAP_NET_ADMIN", "CAP_FROM_THE_FUTURE"];
    assert_eq!(bounding(&held, ""), json!(["CAP_CHOWN", "CAP_SETFCAP"]));
    assert_eq!(bounding(&held, "user = 1000"), json!(["CAP_CHOWN"]));
    assert_eq!(bounding(&held, "capabilities = 'strict'"), json!([]));
    let keep = "capabilities = 'strict'\nkeep_capabilities = ['dac_override', 'KILL']";
    assert_eq!(bounding(&held, keep), json!(["CAP_DAC_OVERRIDE"]));
}

#[test]
fn allowances_leave_with_their_capability_but_threads_still_start() {
    let original = config(&["CAP_SYS_ADMIN"], &[allow(&["read", "bpf", "clone", "clone3", "mount", "fsopen"])]);
    let closed = edited(original.clone(), "nesting = false");
    assert_eq!(["read", "bpf", "mount", "clone3"].map(|call| allows(&closed, call)), [true, false, false, false]);
    assert_eq!(rules(&closed, "clone", "SCMP_ACT_ALLOW")[0]["args"][0]["value"], 0x7e02_0000);
    assert_eq!(rules(&closed, "clone3", "SCMP_ACT_ERRNO")[0]["errnoRet"], 38);

    let nesting = edited(original, "");
    assert_eq!(["bpf", "fsopen", "mount", "clone3"].map(|call| allows(&nesting, call)), [false, false, true, true]);
}

#[test]
fn an_operators_denials_stay() {
    let deny = |name: &str, errno: u32| json!({ "names": [name], "action": "SCMP_ACT_ERRNO", "errnoRet": errno });
    let result = edited(config(&[], &[deny("clone3", 38), deny("unshare", 1), deny("setns", 1)]), "");
    for call in ["clone3", "unshare", "setns"] {
        assert!(!allows(&result, call) && rules(&result, call, "SCMP_ACT_ERRNO").len() == 1, "{call}");
    }
    assert!(allows(&result, "mount"));
}

#[test]
fn narrowing_a_call_never_widens_it() {
    let condition = json!([{ "index": 0, "value": 10, "op": "SCMP_CMP_LT" }]);
    let result =
        edited(config(&[], &[json!({ "names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": condition })]), "");
    let families: Vec<_> =
        rules(&result, "socket", "SCMP_ACT_ALLOW").iter().map(|rule| &rule["args"][0]["valueTwo"]).collect();
    assert_eq!(families, [1, 2]);
    assert!(!allows(&result, "setsockopt"));
}

/// In libseccomp, a rule with no condition replaces those that have one.
#[test]
fn no_rule_that_lets_every_socket_through_stays() {
    for (default, action) in [("LOG", "ALLOW"), ("ALLOW", "LOG"), ("ALLOW", "TRACE"), ("ERRNO", "TRACE")] {
        let action = format!("SCMP_ACT_{action}");
        let mut before = config(&[], &[json!({ "names": ["socket", "setsockopt"], "action": action })]);
        before["linux"]["seccomp"]["defaultAction"] = format!("SCMP_ACT_{default}").into();
        let after = edited(before, "");
        for left in ["socket", "setsockopt"].map(|call| rules(&after, call, &action)) {
            assert!(!left.is_empty() && left.iter().all(|rule| rule["args"][0].is_object()), "{default} {action}");
        }
    }
}

#[test]
fn only_the_engines_default_apparmor_profile_is_replaced() {
    let profile = |name: &str, policy| {
        let mut original = config(&[], &[]);
        original["process"]["apparmorProfile"] = name.into();
        edited(original, policy)["process"]["apparmorProfile"].clone()
    };
    assert_eq!(profile("docker-default", ""), "bulkhead-container");
    assert_eq!(profile("docker-default", "nesting = false"), "docker-default");
    assert_eq!(profile("our-own", ""), "our-own");
}

#[test]
fn every_copy_of_a_secret_leaves_and_lookalikes_stay() {
    let mut original = config(&[], &[]);
    original["process"]["env"] =
        json!(["ANTHROPIC_API_KEY=old", "ANTHROPIC_API_KEY_2=x", "ANTHROPIC_API_KEY=new", "TRINITY_MCP_API_KEY="]);
    let expected =
        ["ANTHROPIC_API_KEY_2=x", "ANTHROPIC_API_KEY_FILE=/run/secrets/ANTHROPIC_API_KEY", "TRINITY_MCP_API_KEY="];
    assert_eq!(edited(original, "")["process"]["env"], json!(expected));
}
