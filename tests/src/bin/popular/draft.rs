//! Drafts a catalog entry from what a server was allowed in a session without the catalog.

use std::collections::BTreeSet;

use serde_json::Value;
use toml::Table;

use crate::case::Case;
use crate::desktop::Desktop;

/// Where the gate puts a secret unasked.
const USUAL_HEADERS: [&str; 8] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-api-token",
    "x-auth-token",
    "x-goog-api-key",
    "private-token",
];

pub fn entry(case: &Case, desktop: &Desktop) -> String {
    let home = &desktop.net.world.home;
    let approvals = std::fs::read_to_string(home.join(".config/bulkhead/approvals.toml")).unwrap_or_default();
    let approvals: Table = approvals.replace(home.to_str().unwrap(), "~").parse().unwrap();
    let mut entry = Table::new();
    for approval in approvals.get("approval").and_then(|it| it.as_array()).into_iter().flatten() {
        for (key, value) in approval.get("allowed").and_then(|it| it.as_table()).into_iter().flatten() {
            match (entry.get_mut(key).and_then(|it| it.as_array_mut()), value.as_array()) {
                (Some(earlier), Some(later)) => earlier.extend(later.clone()),
                _ => drop(entry.insert(key.clone(), value.clone())),
            }
        }
    }
    let (mut secrets, mut places) = (BTreeSet::new(), BTreeSet::new());
    for (name, value) in case.env.iter().filter(|(_, value)| case.expect.credential.as_ref() == Some(value)) {
        let requests: Vec<Value> = desktop.requests().into_iter().filter(|it| it.to_string().contains(value)).collect();
        // The gate puts no secret into a body.
        if requests.iter().any(|request| request["body"].to_string().contains(value)) {
            continue;
        }
        for request in &requests {
            secrets.insert(format!("{name}@{}", request["host"].as_str().unwrap()));
            places.extend(unusual_places(request, value));
        }
    }
    for (key, values) in [("env", case.env.keys().cloned().collect()), ("secret", secrets), ("secret_in", places)] {
        if !values.is_empty() {
            entry.insert(key.into(), Vec::from_iter(values).into());
        }
    }
    let lines = entry.iter().map(|(key, value)| format!("{key} = {}\n", serde_json::json!(value)));
    format!("[{}.\"{}\"]\n{}", case.registry, case.package, lines.collect::<String>())
}

fn unusual_places(request: &Value, token: &str) -> Vec<String> {
    let mut places = Vec::new();
    for (name, value) in request["headers"].as_object().unwrap() {
        if value.to_string().contains(token) && !name.starts_with(':') && !USUAL_HEADERS.contains(&name.as_str()) {
            places.push(format!("header:{name}"));
        }
    }
    for parameter in request["url"].as_str().unwrap().split(['?', '&']).skip(1) {
        places.extend(parameter.strip_suffix(&format!("={token}")).map(|name| format!("query:{name}")));
    }
    places
}
