//! Real clients work when they are allowed, and fail when they are not.

use bulkhead_tests::internet::{Internet, PUBLIC};
use bulkhead_tests::{Shell, USERS, eventually, quote, stage};
use serde_json::json;

use crate::{GET, HELLO, internet, python};

#[track_caller]
fn assert_needs_rule(net: &Internet, flags: &str, rule: &str, command: &str, expected: &str) {
    for others in ["", "--allow unrelated.example.test --allow unrelated.example.test:5432"] {
        let (seen, denied) = (net.seen(), net.run(&format!("{flags} {others}"), command));
        assert!(denied.status != 0 && denied.stderr.contains("bulkhead: s: blocked"), "{denied:#?}");
        assert_eq!(net.seen(), seen);
    }
    let allowed = net.run(&format!("{flags} --allow {rule}"), command);
    assert!(allowed.ok().contains(expected) && !allowed.stderr.contains("bulkhead:"), "{allowed:#?}");
}

#[test]
fn fetch_requests_httpx_and_curl() {
    for uid in USERS {
        let net = Internet::new(uid);
        for command in [
            "node -e 'fetch(\"https://api.example.test\").then(it => it.text()).then(console.log)'".to_owned(),
            python("import requests; print(requests.get('https://api.example.test').text)"),
            python("import httpx; print(httpx.get('https://api.example.test').text)"),
            format!("{GET} --http1.1 https://api.example.test"),
        ] {
            assert_needs_rule(&net, "", "api.example.test", &command, HELLO);
        }
        assert_needs_rule(&net, "", "api.example.test", &format!("{GET} --http2 https://api.example.test"), "HTTP/2");
        assert_needs_rule(&net, "", "api.example.test:80", &format!("{GET} http://api.example.test"), HELLO);
    }
}

const MAKE_REPOSITORY: &str = "git init -q source && cd source && seq 100000 > file && git add file \
    && git -c user.name=a -c user.email=a@example.com commit -qm first && git clone -q --bare . ../hosts/repo.git";

#[test]
fn git_over_https() {
    let net = internet();
    net.world.sh(MAKE_REPOSITORY).ok();
    let clone = "sh -c 'git clone -q https://api.example.test/repo.git /tmp/copy && tail -1 /tmp/copy/file'";
    assert_needs_rule(&net, "", "api.example.test", clone, "100000");
}

#[test]
fn git_over_ssh_where_roots_files_appear_to_be_nobodys() {
    let net = internet();
    net.world.sh("mkdir .ssh; ssh-keygen -q -N '' -t ed25519 -f .ssh/id_ed25519").ok();
    let (server, _sshd) = net.start_sshd(&net.world.home.join(".ssh/id_ed25519.pub"));
    server.sh(&format!("mkdir hosts; {MAKE_REPOSITORY}")).ok();

    let clone =
        "sh -c 'stat -c %U /usr; git clone -q root@api.example.test:hosts/repo.git /tmp/c && tail -1 /tmp/c/file'";
    assert_needs_rule(&net, "--read .ssh", "api.example.test:22", clone, "nobody\n100000");
}

#[test]
fn a_websocket() {
    let net = internet();
    let folder = stage().join("stand-ins").display().to_string();
    let code = format!(
        "const socket = new (require('{folder}/node_modules/ws'))('wss://api.example.test');
         socket.on('open', () => socket.send('ping')).on('message', text => (console.log(`${{text}}`), socket.close()))"
    );
    assert_needs_rule(
        &net,
        &format!("--read {folder}"),
        "api.example.test",
        &format!("node -e {}", quote(code)),
        "echo ping",
    );
}

#[test]
#[ignore = "slow: --full runs it"]
fn an_event_stream_that_is_idle_for_long() {
    let command = format!("{GET} --no-buffer https://api.example.test/events");
    assert_needs_rule(&internet(), "", "api.example.test", &command, "data: first\n\ndata: second");
}

#[test]
fn a_half_closed_connection() {
    let code = "s = socket.create_connection(('api.example.test', 7000)); s.sendall(b'x' * 5_000_000)
s.shutdown(socket.SHUT_WR); print(s.makefile().read())";
    assert_needs_rule(&internet(), "", "api.example.test:7000", &python(code), &format!("5000000 bytes at {PUBLIC}"));
}

#[test]
fn what_a_server_wrote_just_before_its_end_is_delivered() {
    let net = internet();
    let code = "socket.create_connection(('api.example.test', 7000)).sendall(b'x' * 100_000); os._exit(0)";
    for round in 1..=5 {
        net.run("--allow api.example.test:7000", &python(code)).ok();
        eventually("it arrives", || net.seen().matches("counted 100000\n").count() == round);
    }
}

#[test]
fn an_answer_arrives_though_the_host_hangs_up_on_an_upload() {
    let net = internet();
    let upload =
        format!("sh -c 'head -c 50M /dev/zero | {GET} -H Expect: --data-binary @- http://api.example.test/refuse'");
    assert!(net.run("--allow api.example.test:80", &upload).stdout.contains("too large"));
}

/// More at once than there are pipes, and read slowly, so that both ways of relaying meet a full socket.
#[test]
fn bytes_arrive_unchanged_and_are_counted() {
    let net = internet();
    let code = "import concurrent.futures, random, threading
def round_trip(seed):
    data, s = random.Random(seed).randbytes(8_000_000), socket.create_connection(('api.example.test', 7001))
    threading.Thread(target=s.sendall, args=(data,)).start()
    time.sleep(0.3)
    return s.makefile('rb').read(len(data)) == data
print(sum(concurrent.futures.ThreadPoolExecutor(10).map(round_trip, range(10))))";
    assert_eq!(net.run("--allow api.example.test:7001", &python(code)).ok(), "10");
    let expected = json!({ "connections": 10, "bytes_sent": 80_000_000, "bytes_received": 80_000_000, "denials": 0 });
    assert_eq!(net.world.audit_log().last().unwrap()["traffic"], json!({ "api.example.test": expected }));
}

#[test]
fn psql_to_a_real_postgresql() {
    let mut net = internet();
    net.point("db.example.test", &[PUBLIC]);
    net.world.put_in_etc("passwd", "agent:*:1000:1000::/:/bin/sh\n");
    let programs = net.world.sh("ls -d /usr/lib/postgresql/*/bin | tail -1").ok().to_owned();
    net.world
        .sh(&format!(
            "{programs}/initdb --no-sync -A trust -U app db && echo 'host all all all trust' >> db/pg_hba.conf"
        ))
        .ok();
    let postgres = net.world.start(&format!("exec {programs}/postgres -D db -h '*' -k ''"));
    eventually("it is up", || net.world.sh("pg_isready -h db.example.test").status == 0);
    let query = "psql -h db.example.test -U app -At -c 'select 6 * 7' postgres";
    assert_needs_rule(&net, "", "db.example.test:5432", query, "42");
    postgres.signal(nix::sys::signal::Signal::SIGINT);
    postgres.finish().ok();
}

#[test]
fn github_slack_and_context7_complete_a_tool_call() {
    let net = internet();
    let servers = [
        (
            "@modelcontextprotocol/server-github",
            "api.github.com",
            "GITHUB_PERSONAL_ACCESS_TOKEN",
            json!({ "name": "search_repositories", "arguments": { "query": "bulkhead" } }),
            r#"total_count\": 7"#,
        ),
        (
            "@modelcontextprotocol/server-slack",
            "slack.com",
            "SLACK_BOT_TOKEN",
            json!({ "name": "slack_list_channels", "arguments": {} }),
            "from-the-stand-in",
        ),
        (
            "@upstash/context7-mcp",
            "context7.com",
            "CONTEXT7_API_KEY",
            json!({ "name": "resolve-library-id", "arguments": { "query": "sandbox", "libraryName": "bulkhead" } }),
            "from-the-stand-in",
        ),
    ];
    for (package, host, variable, call, answer) in servers {
        net.point(host, &[PUBLIC]);
        let call_with = |flags: &str| {
            let (client, call) = (format!("node {}/call.mjs", net.world.mcp()), quote(call.to_string()));
            let server = format!("node {}/stand-ins/node_modules/{package}/dist/index.js", stage().display());
            let launch = format!("bulkhead run --env {variable} --set SLACK_TEAM_ID=T1 {flags} -- {server}");
            net.world.sh(&format!("{variable}=made-up {client} {call} {launch}"))
        };
        let confirmed = || net.seen().lines().any(|line| line.starts_with(host) && line.ends_with("Bearer made-up"));
        let denied = call_with("");
        assert!(denied.stderr.contains(&format!("blocked {host}")) && !confirmed(), "{denied:#?}");
        let allowed = call_with(&format!("--allow {host}"));
        assert!(allowed.ok().contains(answer) && confirmed(), "{allowed:#?}\n{}", net.seen());
    }
}

#[test]
fn a_hello_in_many_records_and_segments() {
    let code = "incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
tls = ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname='api.example.test')
try: tls.do_handshake()
except ssl.SSLWantReadError: hello = outgoing.read()[5:]
parts = [hello[at:at + 40] for at in range(0, len(hello), 40)]
records = b''.join(b'\\x16\\x03\\x01' + struct.pack('>H', len(part)) + part for part in parts)
s = socket.create_connection(('api.example.test', 443)); s.setsockopt(6, socket.TCP_NODELAY, 1)
for at in range(0, len(records), 17):
    s.send(records[at:at + 17]); time.sleep(0.01)
print('handshake' if s.recv(1) == b'\\x16' else 'other')";
    assert_needs_rule(&internet(), "", "api.example.test", &python(code), "handshake");
}

/// Writes until every buffer on the way is full, prints how much that was, and ends.
fn fill_the_way(port: u16) -> String {
    python(&format!(
        "s = socket.create_connection(('api.example.test', {port})); s.settimeout(0.5); sent = 0
try:
    while sent < 1 << 28: sent += s.send(bytes(65536))
except TimeoutError: print(sent)"
    ))
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_slow_host_gets_a_servers_last_bytes_or_a_reset() {
    let net = internet();
    let sent = net.run("--allow api.example.test:7003", &fill_the_way(7003));
    eventually("all arrives", || net.seen().contains(&format!("slowly counted {}\n", sent.ok())));

    let stalled = std::net::TcpListener::bind((PUBLIC, 7002)).unwrap();
    net.run("--allow api.example.test:7002", &fill_the_way(7002)).says(0, &["had not taken the server's last bytes"]);
    let end = std::io::copy(&mut stalled.accept().unwrap().0, &mut std::io::sink());
    assert_eq!(end.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn urgent_data_does_not_cut_a_stream_short() {
    let code = "s = socket.create_connection(('api.example.test', 7000)); s.sendall(bytes(3_000_000))
s.send(b'!', socket.MSG_OOB); s.sendall(bytes(1000)); s.shutdown(1); print(s.makefile().read())";
    assert!(internet().run("--allow api.example.test:7000", &python(code)).ok().starts_with("3001000 bytes"));
}
