//! A tool call to each of the servers that the other suites use too, with and without the relay, and in a container.

use bulkhead_tests::catalog::{Case, HOME, case, cases};
use bulkhead_tests::docker::{Container, HOOKED, Host};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Shell, eventually, stage};
use nix::sys::signal::Signal;

const FIVE: [&str; 5] = ["context7-mcp", "@playwright/mcp", "workspace-mcp", "server-github", "server-slack"];

/// Returns what went wrong, so that one run names every server that fails.
fn prove(shell: &impl Shell, net: &Internet, case: &Case, flags: &str) -> Option<String> {
    let tokens = || net.seen().matches("made-up-token").count();
    let before = tokens();
    let outcome = shell.sh(&case.client_with(flags, &shell.mcp(), &case.call.to_string()));
    let is_proven =
        outcome.status == 0 && outcome.stdout.contains(&case.expect) && (tokens() > before) == case.sends_token;
    let has_remark = outcome.stderr.contains("real launcher") || outcome.stdout.contains("Bulkhead: the server");
    (!is_proven || has_remark).then(|| format!("{} {flags}: {outcome:#?}", case.package))
}

fn the_caller_opens_a_snapshot(shell: &impl Shell) {
    let playwright = case("@playwright/mcp");
    let mut client = shell.start(&playwright.client(&shell.mcp(), "-"));
    client.send(&playwright.call.to_string());
    let answer = client.line();
    let path = answer.split(['(', ')']).find(|part| part.ends_with(".yml")).unwrap_or_else(|| panic!("{answer}"));
    assert!(shell.sh(&format!("cat {path}")).ok().contains("paragraph"));
    client.send(r#"{"name": "browser_snapshot", "arguments": {}}"#);
    assert!(client.line().contains(&playwright.expect));
    client.finish().ok();
}

#[test]
fn every_server_completes_a_tool_call() {
    let mut net = Internet::with_registries(1000);
    net.world.put_in_etc("passwd", "agent:*:1000:1000::/:/bin/sh\n");
    let programs = net.world.sh("ls -d /usr/lib/postgresql/*/bin | tail -1").ok().to_owned();
    let repository =
        "cd project; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm from-the-stand-in";
    net.world.sh(&format!("set -e; {HOME}; {programs}/initdb --no-sync -A trust -U app db; {repository}")).ok();
    let postgres = net.world.start(&format!("exec {programs}/postgres -D db -k ''"));
    eventually("it is up", || net.world.sh("pg_isready -h localhost").status == 0);

    // The relay's first start is observed and records a manifest, from which the second one sleeps.
    net.world.write("observe.toml", "[defaults]\nobserve = true");
    let mut failures = Vec::new();
    for flags in ["", "--mcp --policy observe.toml", "--mcp"] {
        failures.extend(cases().iter().filter_map(|case| prove(&net.world, &net, case, flags)));
        // Its call answers only with what is new.
        net.world.sh("bulkhead homes --remove server-memory").ok();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    the_caller_opens_a_snapshot(&net.world);
    postgres.signal(Signal::SIGINT);
    postgres.finish().ok();
}

fn container(image: &str) -> Container {
    let trust = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "HTTPLIB2_CA_CERTS"]
        .map(|it| format!("-e {it}=/etc/ca.pem"));
    let tools = format!("-v {0}/mcp:/opt/mcp:ro -v {0}/runtimes:/opt/runtimes:ro", stage().display());
    let path = "-e PATH=/opt/runtimes/node/bin:/opt/runtimes/bin:/usr/local/bin:/usr/bin";
    Container::of(
        &format!("{image} sleep 3600"),
        &format!("{HOOKED} --network none --user 1000 {tools} {path} {}", trust.join(" ")),
    )
}

#[test]
fn five_of_them_do_so_in_a_container_under_the_hook() {
    let agent = container("agent");
    let net = Internet::inside(&agent);
    agent.sh(HOME).ok();
    let failures: Vec<String> = FIVE.iter().filter_map(|name| prove(&agent, &net, &case(name), "--mcp")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    the_caller_opens_a_snapshot(&agent);
}

/// With Debian's own npm, which is the oldest that is supported.
#[test]
fn an_image_that_was_built_with_install_starts_its_server_offline() {
    let (builder, slack) = (container("agent"), case("server-slack"));
    let net = Internet::inside(&builder);
    net.log_in();
    let npmrc = bulkhead_tests::quote(net.world.sh("cat .npmrc").ok());
    builder
        .sh(&format!("echo {npmrc} > .npmrc; PATH=/usr/local/bin:/usr/bin bulkhead install -- {}", slack.command))
        .ok();
    Host.sh(&format!("docker commit {} built", builder.id)).ok();
    let offline = container("built").sh(&format!("{} bulkhead try -- {}", slack.variables, slack.command));
    assert!(offline.ok().contains("slack_list_channels") && !offline.stderr.contains("installing"), "{offline:?}");
}
