//! A seccomp profile's rules, as JSON values.

use anyhow::{Result, ensure};
use bulkhead_shim::seccomp::values::Pattern;
use serde_json::{Value, json};

use crate::json::{add_once, items, list};

const MAX_RULES: usize = 4096;
/// Each becomes dozens.
const MAX_NARROWED: usize = 256;

pub const EPERM: u32 = 1;

/// The values that some of a call's arguments have, by their index.
pub type Case = [(u64, Pattern)];

pub struct Profile<'a> {
    rules: &'a mut Vec<Value>,
    pub allows_by_default: bool,
}

/// A container can be its own tracer.
fn lets_through(action: &Value) -> bool {
    ["SCMP_ACT_ALLOW", "SCMP_ACT_LOG", "SCMP_ACT_TRACE"].iter().any(|name| action == name)
}

pub fn is_allowance(rule: &Value) -> bool {
    lets_through(&rule["action"])
}

pub fn names(rule: &Value) -> impl Iterator<Item = &str> {
    items(&rule["names"]).filter_map(Value::as_str)
}

pub fn conditions(rule: &Value) -> &[Value] {
    rule["args"].as_array().map_or(&[], Vec::as_slice)
}

pub fn comparisons(case: &Case) -> Vec<Value> {
    let comparison = |(index, Pattern { mask, value }): &(u64, Pattern)| json!({ "index": index, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value });
    case.iter().map(comparison).collect()
}

pub fn allowance(call: &str, case: &Case) -> Value {
    json!({ "names": [call], "action": "SCMP_ACT_ALLOW", "args": comparisons(case) })
}

pub fn denial(call: &str, case: &Case, errno: u32) -> Value {
    json!({ "names": [call], "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": comparisons(case) })
}

/// Whether an argument meets a condition. One that is not understood is not met.
pub fn holds(condition: &Value, argument: u64) -> bool {
    let value = condition["value"].as_u64().unwrap_or(0);
    match condition["op"].as_str().unwrap_or_default() {
        "SCMP_CMP_EQ" => argument == value,
        "SCMP_CMP_NE" => argument != value,
        "SCMP_CMP_LT" => argument < value,
        "SCMP_CMP_LE" => argument <= value,
        "SCMP_CMP_GT" => argument > value,
        "SCMP_CMP_GE" => argument >= value,
        "SCMP_CMP_MASKED_EQ" => argument & value == condition["valueTwo"].as_u64().unwrap_or(0) & value,
        _ => false,
    }
}

impl<'a> Profile<'a> {
    pub fn new(seccomp: &'a mut Value) -> Result<Self> {
        let allows_by_default = lets_through(&seccomp["defaultAction"]);
        let rules = list(seccomp, "syscalls")?;
        ensure!(rules.iter().all(Value::is_object), "each entry of `linux.seccomp.syscalls` must be a JSON object");
        ensure!(rules.len() <= MAX_RULES, "the seccomp profile has more than {MAX_RULES} rules\n  join their `names`");
        let narrowed = rules.iter().filter(|rule| names(rule).any(|name| ["socket", "setsockopt"].contains(&name)));
        ensure!(
            narrowed.map(|rule| conditions(rule).len().max(1)).sum::<usize>() <= MAX_NARROWED,
            "the seccomp profile has more than {MAX_NARROWED} conditions for sockets\n  give it fewer"
        );
        Ok(Self { rules, allows_by_default })
    }

    /// Whether a rule denies `call`, for any arguments.
    pub fn denies(&self, call: &str) -> bool {
        self.rules.iter().any(|rule| !is_allowance(rule) && names(rule).any(|name| name == call))
    }

    pub fn add(&mut self, rule: Value) {
        add_once(self.rules, rule);
    }

    /// Removes `call` from the rules that `chosen` picks, and returns those rules as they were for it alone.
    pub fn take(&mut self, call: &str, chosen: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut taken = Vec::new();
        for rule in self.rules.iter_mut().filter(|rule| names(rule).any(|name| name == call) && chosen(rule)) {
            let others: Value = names(rule).filter(|name| *name != call).collect();
            rule["names"] = json!([call]);
            taken.push(rule.clone());
            rule["names"] = others;
        }
        self.rules.retain(|rule| names(rule).next().is_some());
        taken
    }
}
