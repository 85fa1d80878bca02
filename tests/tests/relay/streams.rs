//! Messages pass as they are, whatever they are.

use bulkhead_tests::mcp::{Client, Era, relayed};
use bulkhead_tests::{Shell, World, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::open;

fn figure(pid: u32, file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn any_bytes_pass_both_ways_and_the_exit_status_too() {
    let world = World::with(
        r#"printf '{ "id" : 1e0, "method":"x/y","z":1.10,"big":12345678901234567890123 }\r\n\n{"id":7,"result":{}}\n[1,\n\377\n' > in
           head -c 3000000 /dev/urandom >> in; python3 -c 'print("[" * 200000 + "]" * 200000)' >> in; printf 'no end' >> in"#,
    );
    // `cat` answers no request, so the relay does that when it has ended.
    let outcome =
        world.sh("bulkhead run --mcp -- sh -c 'cat; exit 7' < in > out; echo $?; head -c $(wc -c < in) out | cmp - in");
    assert_eq!(outcome.ok(), "7");
    assert!(world.sh("tail -n 1 out").ok().contains("ended with status 7"));
}

#[test]
fn what_is_no_answer_passes_and_the_call_still_gets_its_own() {
    let world = World::with("");
    let mut client = open(&world, "");
    let deep = format!(r#"{{"method":"x","params":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    for line in ["not JSON", r#"{"id":"unknown","result":{}}"#, r#"{"id":3,"result":"#, &deep] {
        assert_eq!(client.call("say", json!({ "line": line })).ok(), "said");
        assert_eq!(client.others.pop().unwrap(), line);
    }
    client.process.send("garbage");
    client.await_other("not a message: 7");
    assert_eq!(client.ask("test/echo", json!({ "new": [1] }))["result"]["params"], json!({ "new": [1] }));
}

#[test]
fn a_large_request_wakes_the_server_and_a_large_result_is_not_kept_in_memory() {
    let world = World::with("");
    open(&world, "--start lazy").process.finish().ok();
    let mut client = open(&world, "--start lazy");
    let long = "y".repeat(20 << 20);
    assert_eq!(client.ask("test/echo", json!({ "long": long }))["result"]["params"]["long"], long);
    assert_eq!(client.call("big", json!({ "bytes": 100 << 20 })).text.len(), 100 << 20);
    // A bound on memory, far above the target that `scripts/bench` measures.
    assert!(figure(client.process.pid(), "status", "VmHWM:") < 40 << 10);
}

#[test]
fn a_client_that_stops_reading_holds_the_server_up_and_loses_nothing() {
    let world = World::with("mkfifo out");
    let mut client = Client::start(&world, &format!("{} > out", relayed("")), Era::Discover, false);
    let mut reader = world.start("exec 3< out; read -r go; cut -c 1-1000000 <&3 | wc -lc");
    for _ in 0..30 {
        client.send("tools/call", json!({ "name": "big", "arguments": { "bytes": 2_000_000 } }));
    }
    eventually("the relay answers its socket", || world.sh("bulkhead status").ok().contains("running"));
    reader.send("go");
    client.process.finish().ok();
    assert_eq!(reader.finish().ok().split_whitespace().collect::<Vec<_>>(), ["30", "30000030"]);
}

#[test]
fn a_server_that_closes_its_stdin_is_ended_and_its_call_is_answered() {
    let world = World::with("");
    let answer = r#"{"jsonrpc": "2.0", "id": 1, "result": {}}"#;
    world.write("deaf.sh", &format!("read -r handshake; exec < /dev/null; echo '{answer}'; exec sleep 1000"));
    let mut client = Client::start(&world, "exec bulkhead run --mcp -- sh deaf.sh", Era::Discover, false);
    client.handshake();
    client.sh("true").has(true, &["the server has ended"]);
}

#[test]
fn a_relay_whose_peers_do_not_read_can_still_be_ended() {
    let world = World::with("mkfifo out");
    let _never_reads = world.start("exec sleep 1000 < out");
    let mut relay = world.start("exec bulkhead run --mcp -- yes < /dev/zero > out");
    eventually("it runs", || crate::starts(&world) == 1);
    relay.signal(Signal::SIGTERM);
    assert_eq!(relay.await_end().status, 143);
}
