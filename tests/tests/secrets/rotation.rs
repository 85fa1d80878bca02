//! A token whose file changes while its server runs.

use bulkhead_tests::Shell;

use crate::{API, BORROWS, CURL, TOKEN, internet};

/// Longer than the first, and with other punctuation.
const NEXT: &str = "next.MadeUp9876543210-MadeUpAgain-0123";

#[test]
fn the_next_request_has_the_new_token_and_no_reply_shows_it() {
    let mut net = internet();
    net.world.prelude += "unset KEY; export KEY_FILE=$HOME/keys/token\n";
    net.world.write("keys/token", TOKEN);
    let mut server = net.world.server(&format!("--name s {BORROWS}"));
    let mut reflect = || (server.ask(&format!("{CURL} {API}/reflect")), net.seen().lines().last().unwrap().to_owned());
    assert!(reflect().1.ends_with(TOKEN));

    net.world.sh(&format!("echo {NEXT} > keys/new; mv keys/new keys/token")).ok();
    let (reply, seen) = reflect();
    assert!(
        seen.ends_with(NEXT) && reply.len() == "Bearer ".len() + NEXT.len() && !reply.contains("MadeUp"),
        "{reply} {seen}"
    );
    net.world.sh("rm keys/token").ok();
    assert!(reflect().1.ends_with(NEXT));

    let before = net.seen();
    net.world.write("keys/token", "short");
    assert!(reflect().0.contains("no longer holds a token") && net.seen() == before);
}

#[test]
fn a_file_that_the_server_could_replace_is_read_once() {
    let mut net = internet();
    net.world.prelude += "unset KEY; export KEY_FILE=$HOME/work/keys/token\n";
    net.world.write("work/keys/token", TOKEN);
    let mut server = net.world.server(&format!("--name s {BORROWS} --write ~/work"));
    net.world.write("work/keys/token", NEXT);
    server.ask(&format!("{CURL} {API}/"));
    assert!(net.seen().contains(TOKEN) && !net.seen().contains(NEXT), "{}", net.seen());
}

#[test]
fn a_link_on_the_way_that_the_server_can_turn_leads_the_gate_to_no_other_secret() {
    let mut net = internet();
    net.world.prelude += "unset KEY; export KEY_FILE=$HOME/token\n";
    net.world.sh(&format!("mkdir work keys; echo {TOKEN} > keys/own; echo {NEXT} > keys/other; ln -s ../keys/own work/link; ln -s work/link token")).ok();
    let mut server = net.world.server(&format!("--name s {BORROWS} --write ~/work"));
    net.world.sh("ln -sf ../keys/other work/link").ok();
    server.ask(&format!("{CURL} {API}/"));
    assert!(net.seen().contains(TOKEN) && !net.seen().contains(NEXT), "{}", net.seen());
}

#[test]
fn env_takes_a_value_from_the_file_that_name_file_names() {
    let mut net = internet();
    net.world.prelude += "export OTHER_FILE=$HOME/other\n";
    net.world.write("other", "from-the-file\n");
    let value = |prefix: &str, flags: &str| {
        net.world.sh(&format!("{prefix} bulkhead run {flags} -- sh -c 'echo \"[$OTHER]\"'"))
    };
    assert_eq!(value("", "--env OTHER").ok(), "[from-the-file]");
    assert_eq!(value("OTHER=own", "--env OTHER").ok(), "[own]");
    assert_eq!(value("", "--env OTHER --env OTHER_FILE").ok(), "[]");
    value("OTHER_FILE=~/absent", "--env OTHER").refused(125, &["cannot read OTHER from"]);
}
