//! A grant to a running server passes the same walls as one in the policy.

use bulkhead_tests::internet::PUBLIC;
use bulkhead_tests::mcp::{Client, Era, relayed, server};
use bulkhead_tests::{Shell, World};
use nix::sys::signal::Signal;

use crate::{GET, HELLO, internet, json_of, open};

/// Prints `open` once the connection is, and `closed` once it is no more.
const HOLD: &str = "python3 -uc 'import socket; s = socket.create_connection((\"api.example.test\", 7001)); s.send(b\"x\"); s.recv(1); print(\"open\"); s.recv(1); print(\"closed\")'";

#[test]
fn a_first_live_grant_goes_through_the_companys_proxy() {
    let mut net = internet();
    net.world.prelude += &format!("export HTTPS_PROXY=http://me:made-up%40password@{PUBLIC}:3128\n");
    let mut client = open(&net.world, "");
    let get = format!("{GET} https://api.example.test");
    net.world.sh(&client.sh(&get).command()).ok();
    assert!(
        client.sh(&get).ok().contains("44.128.200.250") && net.seen().contains("proxy CONNECT api.example.test:443")
    );
}

#[test]
fn nothing_above_a_ceiling_is_offered_allowed_or_applied() {
    let mut net = internet();
    net.world.write("notes/a", "text");
    let (get, cat) = (format!("{GET} https://api.example.test"), "cat ~/notes/a");
    // The control, which also leaves approvals that the ceilings will forbid.
    let mut before = open(&net.world, "");
    net.world.sh("bulkhead allow s api.example.test --read notes --yes").ok();
    before.sh(&format!("{get} && {cat}")).has(false, &[HELLO, "text"]);
    drop(before);

    net.world.put_in_etc(
        "bulkhead/policy.toml",
        "[ceilings]\nallow = ['*.corp.test']\ndeny = ['bad.corp.test']\nread = ['/srv']",
    );
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
    for line in [&get, cat, &format!("{GET} https://bad.corp.test")] {
        let text = &client.sh(line).has(true, &["more than the operator's ceilings allow"]).text.clone();
        assert!(!text.contains("bulkhead allow") && client.questions.is_empty());
    }
    net.world.await_saying("your approval of `allow api.example.test` is not applied");
    for more in ["other.example.test", "bad.corp.test", "--read notes"] {
        net.world.sh(&format!("bulkhead allow s {more} --yes")).refused(125, &["/etc/bulkhead/policy.toml"]);
    }
}

#[test]
fn no_approval_lifts_deny_or_hide() {
    let net = internet();
    net.world.write("notes/a", "text");
    net.world.write_policy("[servers.s]\ndeny = ['other.example.test']\nhide = ['~/notes']");
    let mut client = open(&net.world, "");
    net.world.sh("bulkhead allow s other.example.test --yes").refused(125, &["no approval lifts"]);
    net.world.sh("bulkhead allow s --read notes/a --yes").refused(125, &["no approval lifts"]);
    net.world.sh("bulkhead allow s '*.example.test' --yes").ok();
    client.sh(&format!("{GET} https://api.example.test")).ok();
    client.sh(&format!("{GET} https://other.example.test")).has(true, &[]);
}

#[test]
fn allow_refuses_what_the_table_of_the_same_code_under_another_name_denies() {
    let net = internet();
    net.world.write_policy("[servers.first]\ndeny = ['other.example.test']");
    net.world.sh(&format!("bulkhead run --name first -- {} < /dev/null", server())).ok();
    let mut client = open(&net.world, "");
    net.world.sh("bulkhead allow s other.example.test --yes").refused(125, &["no approval lifts", "[servers.first]"]);
    net.world.sh("bulkhead allow s --no-inherit --yes && bulkhead allow s other.example.test --yes").ok();
    client.sh(&format!("{GET} https://other.example.test")).has(false, &["hello"]);
}

#[test]
fn a_relay_that_does_not_answer_applies_a_revocation_when_it_goes_on() {
    let net = internet();
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
    client.decisions.push_back("session");
    let get = format!("{GET} https://api.example.test");
    client.sh(&get).has(true, &["Call again"]);
    net.world.sh("bulkhead allow s other.example.test --yes").ok();
    client.sh(&get).ok();
    client.process.signal(Signal::SIGSTOP);
    net.world.sh("bulkhead revoke s").says(0, &["does not answer", "bulkhead stop s"]);
    client.process.signal(Signal::SIGCONT);
    // The relay takes its commands in order, so it has had the revocation by the time that it answers this.
    assert!(net.world.sh("bulkhead status").ok().contains("running"));
    client.sh(&get).has(true, &["bulkhead allow s api.example.test"]);
}

#[test]
fn allow_and_revoke_reach_a_server_with_no_relay_and_close_its_connections() {
    let net = internet();
    let mut server = net.world.server("--name s");
    assert!(server.ask(&format!("{GET} https://api.example.test")).contains("Could not resolve"));
    let hint = net.world.await_saying("to allow it");
    net.world.sh(&bulkhead_tests::advice::allow(&hint, "blocked")).ok();
    net.world.sh("bulkhead allow s api.example.test:7001 --yes").ok();
    server.send(HOLD);
    assert_eq!(server.line(), "open");
    let revoked = json_of(&net.world, "bulkhead revoke s api.example.test:7001 --json");
    assert_eq!(
        (&revoked["revoked"][0]["value"], &revoked["running"]["without_relay"]),
        (&"api.example.test:7001".into(), &1.into())
    );
    assert_eq!(server.line(), "closed");
    assert!(server.ask(&format!("{GET} https://api.example.test")).starts_with(HELLO));
    net.world.sh("mkdir more; bulkhead allow s --read more --yes").says(0, &["only hosts change", "bulkhead stop s"]);
}

#[test]
fn revoke_takes_back_an_answer_for_the_session_and_ends_a_sandbox_that_has_the_path() {
    let net = internet();
    net.world.write("notes/a", "text");
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
    client.decisions.extend(["session", "always"]);
    let lines = [format!("{GET} https://api.example.test"), "cat ~/notes/a".into()];
    for line in &lines {
        client.sh(line).has(true, &["Call again"]);
        client.sh(line).ok();
    }
    let running = client.send("tools/call", serde_json::json!({ "name": "sh", "arguments": { "line": "sleep 1000" } }));
    client.sh("true").ok();
    assert_eq!(net.world.sh("bulkhead revoke s").ok().matches("revoked").count(), 2);
    assert!(client.await_answer(running).to_string().contains("its grants have changed"));
    for line in &lines {
        client.sh(line).has(true, &["bulkhead allow s"]);
    }
    net.world.sh("bulkhead revoke s api.example.test").refused(125, &["no such approval"]);
    net.world.sh("bulkhead revoke t").refused(125, &["no server is called t"]);
}

#[test]
fn an_approval_belongs_to_a_name_an_identity_and_its_trust() {
    let world =
        World::with("mkdir notes app other; echo text > notes/a; echo 'cat ~/notes/a' | tee app/one.sh > app/two.sh");
    let reads = |start: &str| world.sh(&format!("cd app; bulkhead run {start}")).status == 0;
    assert!(!reads("--name s -- sh one.sh"));
    world.sh("bulkhead allow s --read notes --yes").ok();
    assert!(reads("--name s -- sh one.sh"));
    assert!(world.sh("cd app; bulkhead explain --name s -- sh one.sh").ok().contains("notes, from your approval"));
    for other in ["--name t -- sh one.sh", "--name s -- sh two.sh", "--name s --untrusted -- sh one.sh"] {
        assert!(!reads(other), "{other}");
    }
    // The last of these gets it now, in that project alone.
    assert!(world.sh("bulkhead allow s --read notes --yes").ok().contains("when its client works in"));
    assert!(reads("--name s --untrusted -- sh one.sh"));
    assert_ne!(world.sh("cd app; CLAUDE_PROJECT_DIR=~/other bulkhead run --name s --untrusted -- sh one.sh").status, 0);
}

#[test]
fn an_approved_path_that_has_gone_or_become_a_link_does_not_stop_the_server() {
    let world =
        World::with("mkdir notes secret; echo canary > secret/a; bulkhead run --name s -- sh -c 'cat ~/notes/a; true'");
    let start = || world.run("--name s", "cat ~/notes/a; true");
    world.sh("bulkhead allow s --read notes --yes; rmdir notes").ok();
    start().refused(0, &["is not applied: it does not exist"]);
    world.sh("ln -s secret notes").ok();
    let linked = start();
    linked.refused(0, &["has become a link"]);
    world.sh(bulkhead_tests::advice::command(&linked.stderr, "has become")).ok();
    assert!(!start().stderr.contains("approval"));
}
