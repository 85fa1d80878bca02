//! Whatever the config, the edits add no capability, leave no secret, keep what they do not know, and let through no
//! system call but those that nesting takes.

#[path = "../../runtime-shim/src/seccomp/model.rs"]
mod model;

use bulkhead_shim::seccomp::{ARCHITECTURES, Filter};
use serde_json::{Value, json};
use syscalls::Sysno;

use crate::edits::{self, Host};
use crate::json::items;
use crate::policy::Policy;

const POLICIES: [&str; 4] = ["", "nesting = false", "capabilities = 'strict'", "user = 7\nwrap_claude = true"];
const CALLS: [Sysno; 10] = [
    Sysno::socket,
    Sysno::setsockopt,
    Sysno::clone,
    Sysno::clone3,
    Sysno::unshare,
    Sysno::setns,
    Sysno::mount,
    Sysno::bpf,
    Sysno::fsopen,
    Sysno::read,
];
const FOR_NESTING: [Sysno; 4] = [Sysno::clone3, Sysno::unshare, Sysno::setns, Sysno::mount];

/// The first byte chooses the policy. The rest is a config, or else stands for the seccomp profile of a plain one.
pub fn check(mut bytes: &[u8]) {
    let policy: Policy = bulkhead_settings::parse(model::pick(&mut bytes, &POLICIES), "").expect("it is valid");
    let before = serde_json::from_slice(bytes).ok().filter(Value::is_object).unwrap_or_else(|| {
        let linux = json!({ "namespaces": [{ "type": "mount" }], "seccomp": model::profile(bytes, &CALLS.map(|call| call.name())) });
        json!({ "root": { "path": "r" }, "process": { "capabilities": { "bounding": ["CAP_SYS_ADMIN"] } }, "linux": linux })
    });
    let mut after = before.clone();
    if edits::container(&mut after, &policy, &Host { hook: "/h".into(), record: "/r".into(), is_node: false }).is_err()
    {
        return;
    }
    for set in ["bounding", "effective", "permitted", "inheritable", "ambient"] {
        let [had, has] = [&before, &after].map(|config| &config["process"]["capabilities"][set]);
        assert!(has.is_array() && items(has).all(|name| name != "CAP_SYS_ADMIN" && items(had).any(|it| it == name)));
    }
    let value = |entry: &Value| entry.as_str()?.strip_prefix("ANTHROPIC_API_KEY=").map(str::len);
    assert!(items(&after["process"]["env"]).all(|entry| value(entry).unwrap_or(0) == 0), "{after}");
    let is_edited = |key: &&String| ["process", "linux", "hooks"].contains(&key.as_str());
    for key in before.as_object().into_iter().flat_map(serde_json::Map::keys).filter(|key| !is_edited(key)) {
        assert_eq!(before[key], after[key]);
    }
    if let [Some(old), Some(new)] = [&before, &after].map(|config| model::compile(&config["linux"]["seccomp"])) {
        compare(&old, &new, policy.nesting, &before);
    }
}

fn compare(old: &Filter, new: &Filter, nesting: bool, config: &Value) {
    let passes = |filter, call: Sysno, args| {
        // SECCOMP_RET_TRACE, SECCOMP_RET_LOG, and SECCOMP_RET_ALLOW.
        model::interpret(filter, ARCHITECTURES[0] as u32, call.id().cast_unsigned(), args).cast_signed() >= 0x7ff0_0000
    };
    // The kernel reads only the low word of these arguments.
    let edges = || model::EDGES.into_iter().filter(|value| *value <= u32::MAX.into());
    for args in edges().flat_map(|a| edges().flat_map(move |b| edges().map(move |c| [a, b, c, 0, 0, a]))) {
        for call in CALLS.into_iter().filter(|call| !nesting || !FOR_NESTING.contains(call)) {
            assert!(!passes(new, call, args) || passes(old, call, args), "{call} {args:?} is new in {config}");
        }
    }
    let (packet, netfilter, iptables) = ([17, 0, 0, 0, 0, 0], [16, 0, 12, 0, 0, 0], [0, 0, 64, 0, 0, 0]);
    for (call, args) in
        [(Sysno::socket, packet), (Sysno::socket, netfilter), (Sysno::setsockopt, iptables), (Sysno::fsopen, [0; 6])]
    {
        assert!(!nesting || !passes(new, call, args), "{call} {args:?} is open in {config}");
    }
}

#[test]
fn the_kept_cases_hold() {
    for case in std::fs::read_dir("../fuzz/cases/hook").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
