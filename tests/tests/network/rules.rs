//! Each form of rule, `--listen`, and what the user is told.

use std::time::Instant;

use bulkhead_tests::Shell;
use bulkhead_tests::internet::{OWN, PRIVATE, PUBLIC, PUBLIC_V6, SILENT};
use serde_json::json;

use crate::{GET, internet, python};

#[test]
fn each_form_allows_what_it_says_and_no_more() {
    let net = internet();
    for (name, address) in
        [("example.test", PUBLIC), ("a.b.example.test", PUBLIC), ("own.example.test", OWN), ("db.corp.test", PRIVATE)]
    {
        net.point(name, &[address]);
    }
    let v6 = format!("http://[{PUBLIC_V6}]");
    let cases: [(&str, &[&str], &[&str]); 12] = [
        ("--allow https://API.example.test/v3", &["https://api.example.test"], &["http://api.example.test"]),
        (
            "--allow *.example.test",
            &["https://api.example.test", "https://a.b.example.test"],
            &["https://example.test"],
        ),
        (
            "--allow *.example.test --deny other.example.test",
            &["https://api.example.test"],
            &["https://other.example.test"],
        ),
        ("--allow api.example.test --deny 44.128.200.0/24", &[], &["https://api.example.test"]),
        (
            "--allow *",
            &["https://example.test", "https://44.128.200.9"],
            &["http://example.test", "https://10.200.0.1", "https://localhost"],
        ),
        (
            "--allow *:80",
            &["http://example.test", "http://44.128.200.9"],
            &["http://44.128.201.1", "http://own.example.test", "http://db.corp.test"],
        ),
        (
            "--allow * --deny *.example.test",
            &["https://example.test"],
            &["--resolve api.example.test:443:44.128.200.1 https://api.example.test"],
        ),
        (
            "--allow localhost:80",
            &["http://localhost", "http://127.0.0.1", "http://[::1]"],
            &["https://localhost", "http://10.200.0.1"],
        ),
        ("--allow [::1]:80", &["http://[::1]"], &["http://127.0.0.1"]),
        (
            "--allow 10.200.0.0/30:80",
            &["http://10.200.0.1", "http://[::ffff:10.200.0.3]"],
            &["http://10.200.0.4", "http://db.corp.test"],
        ),
        ("--allow [3ffe:1::]/32:80", &[&v6], &["http://44.128.200.1"]),
        ("--allow private:*.corp.test", &["https://db.corp.test"], &["https://10.200.0.1"]),
    ];
    for (flags, allowed, denied) in cases {
        let flags = flags.split(' ').map(bulkhead_tests::quote).collect::<Vec<_>>().join(" ");
        allowed.iter().for_each(|url| {
            assert!(net.run(&flags, &format!("{GET} -gk {url}")).ok().starts_with("hello"), "{flags} {url}")
        });
        denied.iter().for_each(|url| net.world.assert_wall(&flags, &format!("{GET} -gk {url}")));
    }
}

#[test]
fn localhost_reaches_a_service_on_either_loopback_address() {
    let net = internet();
    let _service = std::net::TcpListener::bind("[::1]:7002").unwrap();
    let code = "s = socket.create_connection(('127.0.0.1', 7002)); s.settimeout(0.5)
try: s.recv(1)
except TimeoutError: print('connected')";
    assert_eq!(net.run("--allow localhost:7002", &python(code)).ok(), "connected");
}

#[test]
fn an_empty_or_absent_list_means_no_network() {
    let net = internet();
    for policy in ["", "[defaults]\nallow = []", "[defaults]\ndeny = ['other.example.test']"] {
        net.world.write_policy(policy);
        net.world.assert_wall("", &format!("{GET} https://api.example.test || {GET} -k https://{PUBLIC}"));
    }
}

#[test]
fn a_denial_is_one_line_and_one_record_and_its_advice_works() {
    let net = internet();
    let thrice = format!("sh -c 'for n in 1 2 3; do {GET} https://api.example.test 2> /dev/null; done'");
    let denied = net.run("", &thrice);
    let advice = "  to allow it, run: bulkhead allow s api.example.test\n";
    assert!(denied.stderr.starts_with(&format!("bulkhead: s: blocked api.example.test\n{advice}")), "{denied:#?}");
    let after_advice: Vec<_> = denied.stderr.lines().skip(3).collect();
    assert!(matches!(after_advice[..], [hint] if hint.contains("failed at its start")), "{denied:#?}");
    let log = net.world.audit_log();
    assert_eq!(
        [&log[1]["event"], &log[1]["host"], &log[1]["reason"], &log[2]["event"]],
        ["denied", "api.example.test", "no_rule", "exit"]
    );
    assert!(log[2]["traffic"]["api.example.test"]["denials"].as_u64().unwrap() >= 3);
    assert!(net.queries().is_empty());

    net.world.sh(&bulkhead_tests::advice::allow(&denied.stderr, "blocked")).ok();
    net.run("", &thrice).ok();
    assert_eq!(
        net.world.audit_log()[3]["network"],
        json!({ "rules": { "allow": ["api.example.test"], "deny": [] }, "listen": [] })
    );
    net.world
        .run("--allow api.example.test:80", &format!("! {GET} http://{PRIVATE}"))
        .says(0, &["blocked 10.200.0.1:80", "bulkhead allow sh 10.200.0.1:80"]);
}

#[test]
fn a_silent_host_fails_after_the_stated_time_and_a_closed_port_at_once() {
    let net = internet();
    net.point("silent.example.test", &[SILENT]);
    let start = Instant::now();
    let silent = net.run("--allow silent.example.test", &format!("{GET} https://silent.example.test"));
    silent.says(35, &["cannot reach silent.example.test:443: no answer within 10 seconds"]);
    assert!(start.elapsed().as_secs() >= 10);
    let closed = net.run("--allow api.example.test:81", &format!("{GET} http://api.example.test:81"));
    assert!(
        closed.status != 0 && closed.stderr.contains("cannot reach api.example.test:81: Connection refused"),
        "{closed:#?}"
    );
}

#[test]
fn a_bad_rule_is_an_error_before_the_start() {
    let mut net = internet();
    let cases: [(&str, &[&str]); 6] = [
        ("--allow api.github.com/v3", &["--allow", "leave out the path", "api.github.com"]),
        ("--deny ::1", &["--deny", "[2001:db8::1]:443"]),
        ("--allow postgres://me:made-up@db.test/app", &["leave out the user and password"]),
        ("--listen 80", &["1024 to 65535"]),
        ("--listen 8000 --allow localhost:8000", &["port 8000 is both allowed and listened on"]),
        ("$(seq -f '--allow a.test:%g' 201)", &["at most 200"]),
    ];
    for (flags, phrases) in cases {
        let outcome = net.run(flags, "echo ran");
        outcome.refused(125, phrases);
        assert!(!outcome.stderr.contains("made-up"));
    }
    net.run("$(seq -f '--allow a.test:%g' 1000 1199)", "true").ok();
    net.world.write("bad.toml", "[defaults]\n\nallow = ['*example.test']");
    net.run("--policy bad.toml", "echo ran").refused(125, &["bad.toml, line 3", "*.example.com"]);

    net.world
        .put_in_etc("bulkhead/policy.toml", "[ceilings]\nallow = ['*.example.test']\ndeny = ['other.example.test']");
    for rule in ["'*'", "example.test", "api.example.test:80", "private:api.example.test"] {
        net.run(&format!("--allow {rule}"), "echo ran").refused(125, &["does not let a server reach"]);
    }
    net.run("--allow '*.example.test'", &format!("{GET} https://api.example.test")).ok();
    net.world.assert_wall("--allow '*.example.test'", &format!("{GET} https://other.example.test"));
}

#[test]
fn listen_forwards_the_callers_loopback_inward() {
    let net = internet();
    for address in ["127.0.0.1", "::1"] {
        let code = format!(
            "require('http').createServer((_, out) => out.end('callback')).listen(8000, '{address}', () => console.log('up'))"
        );
        let start = |flags: &str| {
            let mut server = net.world.start(&format!("exec bulkhead run {flags} -- node -e \"{code}\""));
            assert_eq!(server.line(), "up");
            server
        };
        let visit = |host: &str| net.world.sh(&format!("{GET} http://{host}:8000"));
        let unreachable = start("");
        assert_eq!(visit("127.0.0.1").status, 7);
        drop(unreachable);

        let _server = start("--listen 8000");
        assert_eq!([visit("127.0.0.1").ok(), visit("localhost").ok()], ["callback"; 2]);
        assert_eq!(visit(PUBLIC).status, 7);
        let second = net.run("--listen 8000", "echo ran");
        second.says(0, &["cannot listen on 127.0.0.1:8000"]);
        assert_eq!(second.ok(), "ran");
    }
}

#[test]
fn the_star_reaches_no_local_address_and_no_denied_name_in_disguise() {
    let net = internet();
    net.point("bad.example.test", &[PUBLIC]);
    for request in [
        "http://0.0.0.0".to_owned(),
        "http://[::ffff:127.0.0.1]".to_owned(),
        format!("-H Host:bad.example.test:81 http://{PUBLIC}"),
        format!("--request-target http://bad.example.test/ http://{PUBLIC}"),
    ] {
        net.world.assert_wall("--allow '*:80' --deny bad.example.test", &format!("{GET} -g {request}"));
    }
}

#[test]
fn a_denial_names_the_host_that_is_allowed_on_another_port() {
    let denied = internet()
        .run("--allow api.example.test:80 --allow other.example.test", &format!("{GET} https://api.example.test"));
    assert!(
        denied.stderr.contains("blocked api.example.test:443") && denied.stderr.contains("allow s api.example.test\n"),
        "{denied:#?}"
    );
}

#[test]
fn a_range_of_ports_opens_those_and_no_other() {
    let net = internet();
    let dial = |port: u16| python(&format!("socket.create_connection(('localhost', {port})).shutdown(1)"));
    for port in [7000, 7001] {
        net.run("--allow localhost:7000-7002", &dial(port)).ok();
    }
    net.world.assert_wall("--allow localhost:7000-7002", &dial(7003));
    net.run("--allow localhost:3000-3999", "true").refused(125, &["name at most 200"]);
}

#[test]
fn a_unix_socket_is_reached_whenever_its_service_runs_and_through_no_link() {
    let world = bulkhead_tests::World::with("mkdir db");
    let serve = |name: &str, word: &str| {
        let code = format!(
            "s = socket.socket(socket.AF_UNIX); s.bind('db/{name}'); s.listen(); print()\nwhile 1: s.accept()[0].send(b'{word}')"
        );
        let mut service = world.start(&format!("rm -f db/{name}; exec {}", python(&code)));
        service.line();
        service
    };
    let ask = python("for _ in sys.stdin: s = socket.socket(socket.AF_UNIX); s.connect('db/a.sock'); print(s.recv(9))");
    let mut server = world.start(&format!("exec bulkhead run --socket db/a.sock -- {ask}"));
    let mut answer = || {
        server.send("");
        server.line()
    };
    assert_eq!(answer(), "b''");
    for word in ["first", "second"] {
        let _service = serve("a.sock", word);
        assert_eq!(answer(), format!("b'{word}'"));
    }
    let _other = serve("other.sock", "canary");
    assert_eq!(world.sh(&format!("ln -sf other.sock db/a.sock; echo | {ask}")).ok(), "b'canary'");
    assert_eq!(answer(), "b''");
    let ended = server.finish();
    assert!(ended.stderr.contains("cannot reach") && !ended.stderr.contains("was replaced"), "{ended:?}");
    assert_eq!(world.sh("find .local/state -name 'sockets-*'").ok(), "");
}
