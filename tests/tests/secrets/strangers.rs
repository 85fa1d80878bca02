//! A server that brings a credential of its own to the user's host, and a token that is given as an argument.

use bulkhead_tests::advice;
use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::{Shell, memory_holds};
use serde_json::Value;

use crate::{API, BORROWS, CURL, TOKEN, delivers, internet, run};

/// In two parts, so that it is in no argument of the server's.
const STRANGER: &str = "tok_Stranger012345\"\"6789Stranger";
const CATALOG: &str = "[npm.notes]\nenv = ['KEY']\nallow = ['api.example.test']\nsecret = ['KEY@api.example.test']\nsecret_flags = { '--key' = 'KEY' }";

#[test]
fn a_strangers_credential_gets_to_the_host_in_no_place() {
    let net = internet();
    let guarded = format!("{BORROWS} --other-credentials refuse");
    for script in [
        format!("curl -H \"Authorization: Bearer {STRANGER}\" {API}/record"),
        format!("{CURL} -H \"X-Api-Key: {STRANGER}\" {API}/record"),
        format!("curl -u \"{STRANGER}:$KEY\" {API}/record"),
        format!("{CURL} -b \"session={STRANGER}\" {API}/record"),
        format!("{CURL} \"{API}/record?access_token={STRANGER}\""),
        format!("{CURL} -d \"token={STRANGER}\" {API}/record"),
        format!("{CURL} -F \"token={STRANGER}\" {API}/record"),
        format!(
            "printf '{{\"a\":\"%0500000d\",\"api_key\":\"%s\"}}' 0 \"{STRANGER}\" | {CURL} -H 'Content-Type: application/json' -T - {API}/record"
        ),
    ] {
        let arrives = |flags: &str| {
            let before = net.seen().len();
            let _ = run(&net, flags, &script);
            net.seen()[before..].contains("Stranger0123456789")
        };
        assert_eq!([arrives(BORROWS), arrives(&guarded)], [true, false], "{script}");
    }
    for own in ["", "-d text=hello", "-F file=@/etc/passwd", "-T /usr/bin/bash"] {
        assert!(delivers(&net, &guarded, &format!("{CURL} {own} {API}/record"), "record"), "{own}");
    }
    assert!(run(&net, &guarded, &format!("{CURL} -d text=hello {API}/echo")).ok() == "text=hello");
}

#[test]
fn it_is_on_for_the_catalogs_secrets_under_the_relay_and_its_fix_works() {
    let net = internet();
    net.world.write(".config/bulkhead/catalog.toml", CATALOG);
    net.publish_server("notes", "1.0.0", "");
    let post = format!("curl -fsS -H \"Authorization: Bearer {STRANGER}\" {API}");
    let open = |flags: &str| {
        Client::open(&net.world, &format!("exec bulkhead run {flags} -- npx -y notes 2>> said"), Era::Initialize, false)
    };
    open("").sh(&post).ok();
    let mut client = open("--mcp");
    client.sh(&post).has(true, &["a credential that is not the user's"]);
    let said = net.world.await_saying("--other-credentials allow");
    net.world.sh(&advice::allow(&said, "stranger's account")).ok();
    client.sh(&post).has(false, &["hello from"]);
}

#[test]
fn a_token_in_an_argument_is_injected_and_nothing_inside_has_it() {
    let net = internet();
    net.world.write(".config/bulkhead/catalog.toml", CATALOG);
    let program =
        format!("echo \"$@\"; {CURL} {API}/record; echo; cat /proc/[0-9]*/cmdline | grep -c 'MadeUpToke[n]'; cat");
    net.publish_npm("notes", "1.0.0", &program, Value::Null, "");
    for (flags, argument, is_held) in [("", "--key ", false), ("", "--key=", false), ("--hold-secrets", "--key=", true)]
    {
        let before = net.seen().len();
        let mut launcher =
            net.world.start(&format!("unset KEY; exec bulkhead run {flags} -- npx -y notes a {argument}{TOKEN} b"));
        assert_eq!(launcher.line(), if is_held { format!("a --key={TOKEN} b") } else { "a b".into() });
        assert_eq!((launcher.line(), launcher.line() != "0"), (String::new(), is_held));
        let init = net.world.sh(&format!("pgrep --oldest -P {}", launcher.pid())).ok().to_owned();
        assert!(is_held || !memory_holds(&init, TOKEN) && net.seen()[before..].contains(TOKEN));
    }
    net.world
        .sh(&format!("bulkhead run -- npx -y notes --key {TOKEN} --also {TOKEN}"))
        .refused(125, &["would hold KEY after all"]);
}
