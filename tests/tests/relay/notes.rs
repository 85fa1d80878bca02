//! What the model is told, and that the command in a note works.

use bulkhead_tests::internet::PRIVATE;
use bulkhead_tests::mcp::{Client, Era, relayed};
use bulkhead_tests::{Shell, World};
use serde_json::json;

use crate::{GET, HELLO, internet, open, starts};

#[test]
fn a_refused_host_or_port_is_told_and_its_command_works_at_once() {
    let net = internet();
    net.point("db.corp.test", &[PRIVATE]);
    let mut client = open(&net.world, "--allow private:db.corp.test:1");
    for (url, rule) in [
        ("https://api.example.test", "api.example.test"),
        ("http://api.example.test", "api.example.test:80"),
        ("http://44.128.200.1", "44.128.200.1:80"),
        ("http://localhost", "localhost:80"),
    ] {
        let line = format!("{GET} {url}");
        let refused = client.sh(&line);
        refused.has(true, &["\nBulkhead: the server \"s\"", &format!("- reach \"{rule}\"."), "Call again"]);
        assert!(!refused.text.contains("--yes"));
        net.world.sh(&refused.command()).ok();
        assert!(client.sh(&line).ok().contains("hello"), "{rule}");
    }
    // A name's port is known first, and then that it leads to a private address.
    for rule in ["db.corp.test:80", "private:db.corp.test:80"] {
        net.world
            .sh(&client.sh(&format!("{GET} http://db.corp.test")).has(true, &[&format!("\"{rule}\"")]).command())
            .ok();
    }
    client.sh(&format!("{GET} http://db.corp.test")).ok();
    client.sh(&format!("{GET} http://localhost:7001")).has(true, &["bulkhead allow s localhost:7001"]);
    assert_eq!(starts(&net.world), 1);
    net.world.await_saying("blocked localhost:7001\n  to allow it, run: bulkhead allow s localhost:7001");
}

#[test]
fn a_servers_own_ports_are_no_refusal() {
    let world = World::with("");
    let own = "python3 -c 'import socket; s = socket.create_server((\"127.0.0.1\", 0)); socket.create_connection(s.getsockname())'";
    open(&world, "").sh(own).ok();
}

#[test]
fn a_try_at_a_local_port_counts_against_a_success_only_if_that_port_is_open_outside() {
    let net = internet();
    let probe = |port| format!("python3 -c 'import socket; socket.socket().connect_ex((\"127.0.0.1\", {port}))'");
    open(&net.world, "--listen 8123").sh(&probe(8123)).ok();
    let mut client = open(&net.world, "");
    client.sh(&probe(8124)).ok();
    client.sh(&format!("{}; false", probe(8124))).has(true, &["localhost:8124"]);
    client.sh(&probe(80)).has(false, &["localhost:80"]);
}

#[test]
fn a_refused_file_folder_or_socket_is_told_and_its_command_works_in_the_same_session() {
    let world = World::with(
        "mkdir -p app notes/deep read-only listed/in; echo found | tee notes/deep/a app/b listed/in/c > /dev/null",
    );
    let mut service = world.start("exec python3 -uc 'import socket\ns = socket.socket(socket.AF_UNIX); s.bind(\"db.sock\"); s.listen(); print()\nwhile 1: s.accept()[0].send(b\"found\")'");
    service.line();
    let mut client = Client::open(
        &world,
        &format!("cd app; {}", relayed("--read ~/read-only --read ~/listed/in")),
        Era::Initialize,
        false,
    );
    let connect = "python3 -c 'import os, socket; s = socket.socket(socket.AF_UNIX); s.connect(os.path.expanduser(\"~/db.sock\")); print(s.recv(9))'";
    let home = world.home.display();
    for (line, flag) in [
        ("cat ~/notes/deep/a", format!("--read {home}/notes/deep")),
        ("cat b", "--project read".into()),
        ("echo found > new && cat new", "--project write".into()),
        ("echo found > ~/read-only/new && cat ~/read-only/new", format!("--write {home}/read-only")),
        (connect, format!("--socket {home}/db.sock")),
    ] {
        let refused = client.sh(line);
        refused.has(true, &[&format!("  bulkhead allow s {flag}\n")]);
        assert!(world.sh(&refused.command()).ok().contains("started again"));
        client.sh(line).has(false, &["found", "Bulkhead: The server has been started again"]);
    }
    assert_eq!(world.sh("cat app/new read-only/new").ok(), "found\nfound");
    client.sh("ls ~/listed/").has(false, &[&format!("--read {home}/listed"), "The server reported success"]);
}

#[test]
fn on_any_kernel_a_refused_file_is_told_from_the_start_after_a_failed_call() {
    let world = World::with("mkdir notes; echo text > notes/a");
    open(&world, "").sh("cat ~/notes/a").has(true, &[]);
    let mut client = open(&world, "");
    world.sh(&client.sh("cat ~/notes/a").command()).ok();
    client.sh("cat ~/notes/a").has(false, &["text"]);
}

#[test]
fn where_the_client_works_in_home_the_subfolder_is_offered() {
    let world = World::with("mkdir -p content/2026/may; echo text > content/2026/may/a");
    let mut client = open(&world, "--project write");
    client.sh("cat content/2026/may/a").has(true, &[&format!("--read {}/content\n", world.home.display())]);
    assert!(world.said().contains("`project` grants nothing here"));
}

#[test]
fn a_write_to_the_private_home_makes_a_success_an_error() {
    for flags in ["", "--no-observe"] {
        let world = World::with("");
        let mut client = open(&world, flags);
        let write = json!({ "line": "mkdir -p ~/reports; echo text > ~/reports/a; echo saved", "path": "~/reports/a" });
        client.sh("mkdir ~/.state; echo own > ~/.state/file; echo own > /tmp/file").ok();
        for _ in 0..2 {
            client
                .call("sh", write.clone())
                .has(true, &["saved\n", "went to its private home", "reported success", "Call again"]);
        }
        world.sh(&client.call("sh", write.clone()).command()).ok();
        client.call("sh", write).ok();
        assert_eq!(world.sh("cat reports/a").ok(), "text");
    }
}

#[test]
fn each_lost_write_to_one_file_is_told_and_reading_is_not_offered_beside_writing() {
    let world = World::with("mkdir data app; touch data/old");
    let mut client = Client::open(&world, &format!("cd app; {}", relayed("")), Era::Initialize, false);
    for _ in 0..3 {
        let reply = client.sh("ls ~/data; mkdir -p ~/data; echo row >> ~/data/rows");
        assert!(!reply.has(true, &["--write"]).text.contains("--read"), "{reply:?}");
    }
}

#[test]
fn a_file_that_is_granted_alone_cannot_be_replaced_and_the_note_says_why() {
    let world = World::with("echo old > book");
    let line = "echo new > ~/.draft && mv ~/.draft ~/book";
    let reply = open(&world, "--write book").call("sh", json!({ "line": line, "path": "~/book" }));
    reply.has(true, &["is granted alone"]);
}

#[test]
fn a_document_that_only_its_owner_may_read_is_offered_if_the_agent_names_it() {
    let world = World::with("mkdir docs .tool; umask 077; echo text | tee docs/a.xlsx > .tool/a.json");
    let mut client = open(&world, "");
    let mut read = |path: &str| client.call("sh", json!({ "line": format!("cat {path}"), "path": path }));
    read("~/.tool/a.json").has(true, &["may hold a secret"]);
    world.sh(&read("~/docs/a.xlsx").command()).ok();
    read("~/docs/a.xlsx").ok();
}

#[test]
fn no_lost_write_is_missed_by_its_own_call() {
    let world = World::with("");
    let mut client = open(&world, "--no-observe");
    for number in 0..60 {
        let file = format!("new/{}/{number}", number / 3);
        client.sh(&format!("mkdir -p $(dirname {file}); echo text > {file}")).has(true, &[&format!("{file}\"")]);
        client.sh(&format!("sleep 0.0{}", number % 7)).ok();
    }
}

#[test]
fn a_file_that_the_agent_asks_for_in_tmp_is_a_lost_write() {
    let world = World::with("");
    let path = format!("/tmp/shot-{:x}.png", fastrand::u64(..));
    let reply = open(&world, "").call("sh", json!({ "line": format!("echo picture > {path}"), "path": path }));
    reply.has(true, &["its private /tmp", &format!("touch {path} && bulkhead allow s --write {path}")]);
}

#[test]
fn a_limit_is_told_and_can_be_raised() {
    let world = World::with("");
    let mut client = open(&world, "--memory 96M --pids 30 --disk 1M --read $BIN");
    for (line, attempt) in [
        ("probe hog 110", "more than 96M of memory"),
        ("[ $(probe forks 30 < /dev/null) = 30 ]", "more than 30 processes"),
        ("head -c 1500000 /dev/zero > ~/.large; sleep 3", "more than 1M in its home"),
    ] {
        world.sh(&client.sh(line).has(true, &[attempt]).command()).ok();
        client.sh(line).ok();
    }
}

#[test]
fn a_success_keeps_its_content_and_is_told_once() {
    let net = internet();
    let mut client = open(&net.world, "");
    let lie = |host: &str, structured| json!({ "line": format!("{GET} https://{host}"), "lies": true, "structured": structured });
    let first = client.call("sh", lie("api.example.test", false));
    first.has(false, &["curl: (7)", "The server reported success"]);
    assert!(!first.text.contains("Call again"));
    client.call("sh", lie("api.example.test", false)).ok();
    client.sh(&format!("{GET} https://api.example.test")).has(true, &["bulkhead allow s api.example.test"]);

    // Beside a structure, most clients would not show the note.
    let structured = client.call("sh", lie("other.example.test", true));
    structured.has(true, &["curl: (7)", "structured result: {\"lines\":", "The server reported success"]);
    assert!(structured.message["result"].get("structuredContent").is_none());
    assert!(client.call("sh", lie("other.example.test", true)).message["result"]["structuredContent"].is_object());
}

#[test]
fn telemetry_and_what_the_user_has_denied_stay_quiet() {
    let net = internet();
    let mut client = open(&net.world, "--deny other.example.test");
    for host in ["us.i.posthog.com", "o1.ingest.sentry.io", "other.example.test"] {
        assert!(!client.sh(&format!("{GET} https://{host}")).has(true, &[]).text.contains("Bulkhead"));
    }
}

#[test]
fn a_note_on_a_result_that_is_too_large_to_hold_goes_with_the_next() {
    let net = internet();
    let mut client = open(&net.world, "");
    let large = client.call("sh", json!({ "line": format!("{GET} https://api.example.test; yes | head -c 1000000") }));
    assert!(large.ok().len() > 999_000);
    client.sh("true").has(false, &["reach \"api.example.test\", in an earlier call"]);
}

#[test]
fn what_a_server_was_refused_at_its_start_is_told_and_its_grant_starts_it_again() {
    let net = internet();
    let mut client = open(&net.world, &format!("--set 'START={GET} https://api.example.test > ~/.fetched; true'"));
    let note = client.sh("cat ~/.fetched");
    net.world.sh(&note.has(false, &["when it started"]).command()).ok();
    client.sh("cat ~/.fetched").has(false, &[HELLO]);
}

#[test]
fn what_an_ended_server_lacked_beyond_what_its_relay_can_be_told_is_counted_on_stderr() {
    let folder = format!("notes{}", format!("/{}", "d".repeat(200)).repeat(4));
    let world = World::with(&format!("mkdir -p {folder}; cd {folder}; touch $(seq 150)"));
    let mut client = open(&world, "");
    client.sh(&format!("for name in $(seq 150); do cat ~/{folder}/$name; done 2> /dev/null; kill -9 $PPID"));
    world.await_saying("more things than its client can be told\n  to find them, run: bulkhead learn s");
}

#[test]
fn with_no_observer_the_gate_still_tells() {
    let net = internet();
    net.world.write("notes/a", "text");
    let mut client = open(&net.world, "--no-observe");
    client
        .sh(&format!("{GET} https://api.example.test"))
        .has(true, &["Could not resolve", "bulkhead allow s api.example.test"]);
    assert!(!client.sh("cat ~/notes/a").text.contains("Bulkhead"));
}

#[test]
fn a_write_under_a_dot_name_is_told_only_if_the_call_names_it() {
    let world = World::with("");
    // Before Linux 6.6 it would not be on.
    world.write_policy("[defaults]\nobserve = true\n");
    let mut client = open(&world, "");
    assert!(!client.sh("echo x > ~/.state").ok().contains("Bulkhead"));
    for name in [".toolrc", ".config/fresh/c.toml"] {
        let line = format!("mkdir -p $(dirname ~/{name}); echo x > ~/{name}");
        let reply = client.call("sh", json!({ "line": line, "path": world.home.join(name) }));
        reply.has(true, &[name, "to its private home"]);
        assert_eq!(reply.text.matches("to its private home").count(), 1, "{}", reply.text);
    }
}

#[test]
fn a_check_for_write_access_is_told_only_if_the_call_fails() {
    let world = World::with("mkdir notes; touch notes/a");
    let mut client = open(&world, "--read ~/notes");
    client.sh("test -w ~/notes/a || true").ok();
    client.sh("test -w ~/notes/a").has(true, &["--write"]);
}

#[test]
fn a_database_that_the_server_cannot_see_is_told_in_every_session() {
    let world = World::with("echo rows > test.db");
    let entry = json!({ "command": "node", "args": [bulkhead_tests::stage().join("stand-ins/server.mjs"), "--db-path", "~/test.db"] });
    world.write(".cursor/mcp.json", &json!({ "mcpServers": { "s": entry } }).to_string());
    assert!(world.sh("bulkhead wrap --all && bulkhead wrap").ok().contains("mv -nv"));
    assert!(world.sh("bulkhead install --all").stdout.contains("cannot work"));
    for _ in 0..2 {
        let script =
            format!("exec bulkhead run --mcp --name s -- {} --db-path '~/test.db'", bulkhead_tests::mcp::server());
        let mut client = Client::open(&world, &script, Era::Initialize, false);
        client.call("count", json!({})).has(false, &["cannot see the user's database"]);
    }
}
