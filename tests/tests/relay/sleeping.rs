//! The manifest, and a server that is started late.

use bulkhead_tests::mcp::{Client, ERAS, Era, relayed, server};
use bulkhead_tests::{Shell, World, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{json_of, open, starts};

const LAZY: &str = "--start lazy";

#[test]
fn with_a_manifest_no_server_runs_until_the_first_call() {
    for era in ERAS {
        World::each_user(|world| {
            let mut first = Client::start(world, &relayed(LAZY), era, false);
            let answers = [first.handshake(), first.ask("tools/list", json!({})), first.ask("prompts/list", json!({}))];
            first.process.finish().ok();

            let mut client = Client::start(world, &relayed(LAZY), era, false);
            assert_eq!(
                [client.handshake(), client.ask("tools/list", json!({})), client.ask("prompts/list", json!({}))],
                answers
            );
            assert!(starts(world) == 1 && world.leftovers().is_empty());
            assert_eq!(client.sh("echo awake").ok(), "awake");
            assert!(starts(world) == 2 && client.others.is_empty(), "{:?}", client.others);
            client.process.finish().ok();
            assert!(world.leftovers().is_empty() && !world.has_processes());
        });
    }
}

#[test]
fn a_server_from_before_discover_sleeps_under_a_client_that_tries_it() {
    let world = World::with("");
    for _ in 0..2 {
        let mut client = Client::start(&world, &relayed("--start lazy --set OLD=1"), Era::Discover, false);
        assert_eq!(client.handshake()["error"], json!({ "code": -32601, "message": "no such method" }));
        assert!(client.fall_back()["result"].is_object() && client.tools().len() == 4);
    }
    assert_eq!(starts(&world), 1);
}

#[test]
fn whatever_could_change_the_tools_has_a_manifest_of_its_own() {
    let world = World::with("mkdir a b");
    let is_started = |before: &str, flags: &str, argument: &str, shows_forms| {
        let count = starts(&world);
        let script =
            format!("{before} exec bulkhead run --mcp --name s {LAZY} --env TOOLS {flags} -- {} {argument}", server());
        Client::open(&world, &script, Era::Initialize, shows_forms).process.finish().ok();
        starts(&world) > count
    };
    for is_first in [true, false] {
        assert_eq!(is_started("TOOLS=made-up-token", "", "", false), is_first);
        assert_eq!(is_started("TOOLS=other", "", "", false), is_first);
        assert_eq!(is_started("TOOLS=other", "", "--flag", false), is_first);
        assert_eq!(is_started("TOOLS=other", "", "", true), is_first);
        assert_eq!(is_started("cd a; TOOLS=other", "--project read", "", false), is_first);
        assert_eq!(is_started("cd b; TOOLS=other", "--project read", "", false), is_first);
        assert!(!is_started("cd b; UNUSED=1 TOOLS=other", "", "", false));
    }
    // The stand-in lists the variable as a tool's name, so it is in a file. It is in no name.
    assert_eq!(world.sh("find .local/state/bulkhead/manifests | grep -c made-up; true").ok(), "0");
}

#[test]
fn tools_that_differ_from_the_manifest_are_announced_and_recorded() {
    let world = World::with("");
    open(&world, LAZY).sh("echo added > ~/.tools").ok();
    let mut client = open(&world, LAZY);
    assert!(!client.tools().contains(&"added".into()));
    client.sh("true").ok();
    client.await_other("notifications/tools/list_changed");
    assert!(client.tools().contains(&"added".into()));
    assert!(open(&world, LAZY).tools().contains(&"added".into()) && starts(&world) == 2);
}

#[test]
fn a_damaged_manifest_is_named_and_replaced() {
    let world = World::with("");
    open(&world, LAZY).process.finish().ok();
    for damage in
        ["truncate -s 0", "truncate -s 60", "sed -i s/count/c0unt/", "dd if=/dev/urandom count=1 status=none >"]
    {
        let count = starts(&world);
        world
            .sh(&format!("file=$(echo .local/state/bulkhead/manifests/s/*/tools-list-*); {damage} $file; rm said"))
            .ok();
        assert_eq!(open(&world, LAZY).tools(), ["sh", "big", "say", "count"]);
        assert!(world.said().contains("is damaged, so the server is started"));
        open(&world, LAZY);
        assert_eq!(starts(&world), count + 1);
    }
}

#[test]
fn local_code_starts_at_once_and_relay_false_leaves_the_streams_to_the_server() {
    let world = World::with("");
    for count in [1, 2] {
        open(&world, "");
        assert_eq!(starts(&world), count);
    }
    let poses = |world: &World| open(world, "").sh("echo Bulkhead: hello").text;
    assert!(poses(&world).starts_with("(The server wrote this"));
    world.write_policy("[servers.s]\nrelay = false");
    assert_eq!(poses(&world), "Bulkhead: hello");
}

#[test]
fn a_server_with_no_sandbox_can_sleep_too() {
    let world = World::with("echo outside > file");
    world.write_policy("[servers.s]\nsandbox = false\nstart = 'lazy'");
    open(&world, "").process.finish().ok();
    let mut client = open(&world, "");
    assert_eq!(world.audited("unsandboxed").len(), 1);
    assert_eq!(client.sh("cat ~/file").ok(), "outside");
    client.sh("kill -9 $PPID").has(true, &["ended with status 137"]);
}

#[test]
fn stats_status_and_stop_know_a_sleeping_server() {
    let world = World::with("");
    open(&world, LAZY).process.finish().ok();
    for wakes in [false, true] {
        let mut client = open(&world, LAZY);
        assert!(world.sh("bulkhead stats").ok().contains("asleep"));
        assert!(world.sh("bulkhead stats --prometheus").ok().contains("bulkhead_asleep{server=\"s\""));
        if wakes {
            client.sh("true").ok();
        }
        let servers = json_of(&world, "bulkhead stats --json")["servers"].take();
        assert_eq!((servers.as_array().unwrap().len(), &servers[0]["asleep"]), (1, &json!(!wakes)));
        assert_eq!(json_of(&world, "bulkhead status --json")["servers"][0]["running"], u8::from(wakes));
        assert_eq!(world.sh("bulkhead stop s").ok().lines().count(), 1);
        assert_eq!(client.process.await_end().status, 143);
        assert_eq!(world.sh("bulkhead stats; ls .local/state/bulkhead/relays").ok(), "No server is running.");
    }
}

#[test]
fn an_idle_server_is_stopped_if_that_is_asked_for_and_the_model_hears_of_its_new_state() {
    let world = World::with("");
    let mut client = open(&world, "--start lazy --idle-stop 1s");
    client.sh("true").ok();
    eventually("it sleeps", || world.sh("bulkhead stats").ok().contains("asleep"));
    client.call("count", json!({})).has(false, &["1\nBulkhead: The server has been started again"]);
}

#[test]
fn a_crash_is_the_calls_error_and_the_next_call_has_a_new_server() {
    let world = World::with("");
    let mut client = open(&world, "");
    let crash = client.sh("echo once >> ~/.runs; kill -9 $PPID");
    crash.has(true, &["Bulkhead: the server has ended with status 137"]);
    client.sh("cat ~/.runs").has(false, &["once\nBulkhead: The server has been started again"]);
}

#[test]
fn a_late_start_that_fails_is_the_calls_error_with_the_servers_last_words() {
    let world = World::with("");
    let flags = "--start lazy --set 'START=! cat ~/.broken'";
    open(&world, flags).sh("echo no token > ~/.broken").ok();
    let mut client = open(&world, flags);
    for _ in 0..2 {
        client.sh("true").has(true, &["ended with status 3", "[s] cannot start: no token"]);
    }
}

#[test]
fn nothing_is_left_however_the_client_ends_the_relay() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let world = World::with("");
        for _ in ["running", "asleep"] {
            let mut client = open(&world, LAZY);
            client.process.signal(signal);
            assert_eq!(client.process.await_end().status, 128 + signal as i32);
            eventually("all has ended", || !world.has_processes() && world.leftovers().is_empty());
        }
    }
}
