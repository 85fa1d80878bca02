//! `wrap` and `install --all` install ahead, and an install gets what the plain launcher's has.

use bulkhead_tests::Shell;
use serde_json::{Value, json};

use crate::{internet, run};

#[test]
#[ignore = "slow: --full runs it"]
fn wrap_installs_in_a_terminal_and_otherwise_names_the_command_that_does() {
    let net = internet();
    for name in ["one", "off"] {
        net.publish_npm(name, "1.0.0", "touch ~/started", Value::Null, "");
    }
    let npx = |package: &str| json!({ "command": "npx", "args": ["-y", package] });
    let entries = json!({
        "one": npx("one"), "memory": npx("@modelcontextprotocol/server-memory"), "typo": npx("absent"),
        "off": { "command": "npx", "args": ["-y", "off"], "disabled": true }, "local": { "command": "true" },
    });
    net.world.write(".cursor/mcp.json", &json!({ "mcpServers": entries }).to_string());
    net.world.sh("bulkhead wrap --all").says(0, &["run: bulkhead install --all"]);
    assert_eq!(net.seen(), "");

    let installed = net.world.sh("bulkhead install --all | tr -s ' ' | cut -d ' ' -f 1-3; exit 0");
    assert_eq!(
        installed.ok().lines().skip(1).map(str::trim).collect::<Vec<_>>(),
        ["one will ask", "memory ready", "typo cannot work", "local will ask"]
    );
    net.world
        .sh("bulkhead install --config .cursor/mcp.json")
        .says(1, &["typo: cannot install absent", "check the name"]);
    assert!(!net.seen().contains("/off") && net.world.sh("find . -name started").ok().is_empty());

    let on_terminal = net.world.sh("rm -r .local/share; script -qec 'bulkhead wrap --all' /dev/null; bulkhead list");
    assert!(
        ["[####", "cannot work", "1.0.0"].iter().all(|phrase| on_terminal.ok().contains(phrase)),
        "{on_terminal:?}"
    );
}

#[test]
fn an_install_script_gets_the_variables_that_skip_a_download_and_no_other() {
    let net = internet();
    let install = json!({ "scripts": { "install": "env > seen; test -n \"$TOOL_SKIP_DOWNLOAD\"" } });
    net.publish_npm("tool", "1.0.0", "cat /.package/node_modules/tool/seen", install, "");
    run(&net, "npx -y tool").refused(125, &["one of its install scripts failed"]);
    let flags = "--set TOOL_SKIP_DOWNLOAD=1 --set SKIP_DOWNLOAD_TOKEN=made-up --env KEY";
    let seen = net.world.sh(&format!("KEY=made-up OTHER_SKIP_INSTALL=true bulkhead run {flags} -- npx -y tool"));
    assert!(seen.ok().contains("OTHER_SKIP_INSTALL=true") && !seen.ok().contains("made-up"), "{seen:?}");
}

#[test]
fn an_optional_dependency_whose_script_fails_is_left_out_as_npx_leaves_it_out() {
    let net = internet();
    let with_script = |script: &str| json!({ "scripts": { "install": script } });
    net.publish_npm("broken", "1.0.0", "", with_script("false"), "");
    net.publish_npm("built", "1.0.0", "", with_script("touch done"), "");
    let mut manifest = with_script("touch done");
    manifest["optionalDependencies"] = json!({ "broken": "1", "built": "1" });
    net.publish_npm("app", "1.0.0", "cd $(dirname $(readlink -f $0))/..; ls -d */ */done", manifest, "");
    let outcome = run(&net, "npx -y app");
    outcome.says(0, &["the optional broken"]);
    assert_eq!(outcome.ok(), net.world.sh("npx -y app").ok());
}

#[test]
fn an_install_goes_on_when_the_client_has_given_up() {
    let net = internet();
    let scripts = serde_json::json!({ "scripts": { "postinstall": "sleep 4" } });
    net.publish_npm("slow", "1.0.0", "echo started", scripts, "");
    let relay = net.world.start("exec setsid bulkhead run --mcp -- npx -y slow");
    bulkhead_tests::eventually("its script runs", || {
        net.world.audited("install_step").iter().any(|step| step["doing"] == "running install scripts")
    });
    net.world.sh(&format!("kill -9 -{}", relay.pid())).ok();
    assert_eq!(relay.finish().status, 137);
    bulkhead_tests::eventually("it is installed", || !net.world.audited("install").is_empty());
    let outcome = net.world.sh("bulkhead run -- npx -y slow");
    assert!(outcome.ok() == "started" && !outcome.stderr.contains("installing"), "{outcome:?}");
}
