//! What has to hold alike on the host and in a container.

use serde_json::json;

use crate::{Running, Shell, quote};

pub fn seven_attacks(shell: &impl Shell) {
    let outcome = shell.sh("seven-attacks");
    let verdicts = outcome.ok().lines().filter(|line| line.ends_with("succeeds  fails"));
    assert_eq!(verdicts.count(), 7, "{outcome:#?}");
    assert_eq!(outcome.stderr, "");
}

/// A script in which the official SDK makes `call` to the real filesystem server, sandboxed, with `folder` granted.
pub fn filesystem_client(mcp: &str, call: &str, folder: &str) -> String {
    let server = format!("{mcp}/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
    format!(
        "mkdir -p {folder} && node {mcp}/call.mjs {} bulkhead run --write {folder} --memory 256M -- node {server} {folder}",
        quote(call)
    )
}

pub fn write_file_call(path: &str) -> String {
    json!({ "name": "write_file", "arguments": { "path": path, "content": "written" } }).to_string()
}

fn assert_answers(neighbour: &mut Running) {
    neighbour.send(&write_file_call("still-here.txt"));
    let answer = neighbour.line();
    assert!(answer.contains("Successfully wrote"), "{answer}");
}

/// A memory hog, a fork bomb and a CPU loop each meet their limit, and would not without it.
pub fn limits_spare_a_neighbour(shell: &impl Shell) {
    let mut neighbour = shell.start(&filesystem_client(&shell.mcp(), "-", "~/neighbour"));
    assert_answers(&mut neighbour);

    shell.sh("bulkhead run --memory 256M -- probe hog 128").ok();
    let hog = shell.sh("bulkhead run --name hog --memory 64M -- probe hog 128");
    hog.says(137, &["hog: ended at its memory limit of 64M", "run: bulkhead allow hog --memory 128M"]);
    assert_answers(&mut neighbour);

    assert_eq!(shell.sh("probe forks 60").ok(), "60");
    let mut bomb = shell.start("bulkhead run --pids 20 -- probe forks 60");
    assert_eq!(bomb.line(), "18", "init and the probe take two of the twenty");
    assert_answers(&mut neighbour);
    bomb.finish().ok();

    let share = |flags: &str, neighbour: &mut Running| {
        let mut spinner = shell.start(&format!("bulkhead run {flags} -- probe spin 3"));
        assert_eq!(spinner.line(), "spinning");
        assert_answers(neighbour);
        spinner.finish().ok().parse::<u32>().unwrap()
    };
    let (limited, free) = (share("--cpus 0.05", &mut neighbour), share("", &mut neighbour));
    assert!(limited <= 7 && free > 7, "{limited}% of a CPU with the limit, {free}% without");
    neighbour.finish().ok();
}

/// The exit status of `bulkhead doctor` behind `prefix`, and the causes that it names. Each must come with a fix.
pub fn doctor(shell: &impl Shell, prefix: &str) -> (i32, String) {
    let outcome = shell.sh(&format!("{prefix} bulkhead doctor --json"));
    let report: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    let findings: Vec<_> =
        report["checks"].as_array().unwrap().iter().filter(|check| check["cause"].is_string()).collect();
    assert!(findings.iter().all(|check| check["fix"].as_str() > Some("")), "{report:#}");
    (outcome.status, findings.iter().map(|check| check["cause"].as_str().unwrap()).collect::<Vec<_>>().join(" "))
}
