//! Real servers and clients work with a placeholder.

use bulkhead_tests::catalog::case;
use bulkhead_tests::internet::{PRIVATE, PUBLIC};
use bulkhead_tests::{Shell, quote, stage};

use crate::{API, BORROWS, CURL, TOKEN, delivers, internet, run};

#[test]
#[ignore = "slow: --full runs it"]
fn github_slack_and_context7_complete_a_tool_call_with_the_real_token() {
    let net = internet();
    for (name, variable, host) in [
        ("server-github", "GITHUB_PERSONAL_ACCESS_TOKEN", "api.github.com"),
        ("server-slack", "SLACK_BOT_TOKEN", "slack.com"),
        ("context7-mcp", "CONTEXT7_API_KEY", "context7.com"),
    ] {
        let mut case = case(name);
        (case.variables, case.command) =
            (format!("SLACK_TEAM_ID=T1 {variable}={TOKEN}"), format!("npx -y {}", case.package));
        assert!(net.world.sh(&case.client(&net.world.mcp(), &case.call.to_string())).ok().contains(&case.expect));
        assert!(net.seen().lines().any(|line| line.starts_with(host) && line.ends_with(&format!("Bearer {TOKEN}"))));
        let start = net.world.audit_log().into_iter().rfind(|record| record["event"] == "start").unwrap();
        assert!(
            start["borrowed"]["bindings"][0][0] == variable && !start["env"].to_string().contains(variable),
            "{start}"
        );
    }
}

#[test]
fn every_runtime_trusts_the_gate_and_still_its_other_hosts() {
    let net = internet();
    let go = "package main\nimport (\"net/http\"; \"os\")\nfunc main() { r, _ := http.NewRequest(\"GET\", os.Args[1], nil)
        r.Header.Set(\"Authorization\", \"Bearer \" + os.Getenv(\"KEY\")); if _, e := http.DefaultClient.Do(r); e != nil { panic(e) } }";
    net.world.write("get.go", go);
    net.world.sh("CGO_ENABLED=0 go build get.go; git init -q --bare hosts/repo.git").ok();
    let fetch = "'fetch(process.argv.at(-1), { headers: { authorization: `Bearer ${process.env.KEY}` } }).then(it => it.text())'";
    let get = |module: &str| {
        format!(
            "python3 -c 'import os, sys, {module}; {module}.get(sys.argv[1], headers={{\"Authorization\": \"Bearer \" + os.environ[\"KEY\"]}})'"
        )
    };
    let git = "sh -c 'git -c \"http.extraHeader=Authorization: Bearer $KEY\" ls-remote $0/repo.git'";
    let clients = [
        format!("node -e {fetch}"),
        format!("bun -e {fetch}"),
        format!("deno eval {fetch}"),
        get("requests"),
        get("httpx"),
    ];
    for client in clients.into_iter().chain(["./get", git, &format!("sh -c '{CURL} $0'")].map(str::to_owned)) {
        for host in ["api", "other"] {
            let before = net.seen().len();
            net.world
                .sh(&format!(
                    "bulkhead run {BORROWS} --allow other.example.test -- {client} https://{host}.example.test"
                ))
                .ok();
            let seen = net.seen().split_off(before);
            assert!(seen.contains("Bearer tok_") && seen.contains(TOKEN) == (host == "api"), "{client}: {seen}");
        }
    }
}

#[test]
fn the_token_goes_where_credentials_go_and_nowhere_else() {
    let net = internet();
    let flags = format!("{BORROWS} --secret-in header:X-Own --secret-in query:key");
    let received = |options: &str| {
        let before = net.seen().len();
        run(&net, &flags, &format!("curl -sSf {options}")).ok();
        net.seen().split_off(before).contains(TOKEN)
    };
    let with = |header: &str| format!("-H \"{header}\" {API}/record");
    for options in ["Authorization: token $KEY", "Authorization: $KEY", "X-Api-Key: $KEY", "x-own: $KEY"].map(with) {
        assert!(received(&options), "{options}");
    }
    for options in
        [format!("-u me:$KEY {API}/record"), format!("-u $KEY: {API}/record"), format!("\"{API}/record?a=1&key=$KEY\"")]
    {
        assert!(received(&options), "{options}");
    }
    for options in ["User-Agent: $KEY", "Cookie: $KEY", "X-Api-Key: a$KEY", "Authorization: Bearer $KEY b"].map(with) {
        assert!(!received(&options), "{options}");
    }
    for options in [format!("-d $KEY {API}/record"), format!("{API}/record/$KEY"), format!("{API}/record?q=$KEY")] {
        assert!(!received(&options), "{options}");
    }
}

#[test]
fn connections_are_kept_bodies_stream_and_http_2_is_negotiated_down() {
    let net = internet();
    let twice = run(
        &net,
        BORROWS,
        &format!("{CURL} --http2 -w ' %{{num_connects}}\\n' {API} {API}; {CURL} -I {API}/refuse | head -1"),
    );
    assert_eq!(
        twice.ok(),
        format!(
            "hello from {PUBLIC} over HTTP/1.1 1\nhello from {PUBLIC} over HTTP/1.1 0\nHTTP/1.1 413 Payload Too Large"
        )
    );
    let exit = net.world.audit_log().pop().unwrap();
    assert!(
        exit["traffic"]["api.example.test"]["connections"] == 2
            && exit["traffic"]["api.example.test"]["bytes_sent"].as_u64() > Some(0)
    );

    let script = format!(
        "head -c 200M /dev/zero | {CURL} -T - {API}/echo | wc -c; {CURL} -N {API}/events | (head -1; cat > /dev/null) & read _"
    );
    let mut launcher =
        net.world.start(&format!("exec bulkhead run {BORROWS} -- sh -c {}", bulkhead_tests::quote(script)));
    assert_eq!([launcher.line(), launcher.line()], [(200 << 20).to_string(), "data: first".into()]);
    let status = std::fs::read_to_string(format!("/proc/{}/status", launcher.pid())).unwrap();
    let peak: u64 =
        status.lines().find_map(|it| it.strip_prefix("VmHWM:")).unwrap().trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak < 50 << 10, "the body was buffered: {peak} kB");
}

#[test]
fn a_websocket_gets_the_token_and_gives_none_back() {
    let net = internet();
    let client = "const socket = new (require('ws'))('wss://api.example.test/reflect', { headers: { authorization: `Bearer ${process.env.KEY}` } });
        let count = 0;
        socket.on('open', () => socket.send('x'.repeat(100000)));
        socket.on('message', (text) => (console.log(text.length > 100 ? text.length : text == `Bearer ${process.env.KEY}`), ++count == 2 && socket.close()));";
    let modules = stage().join("stand-ins/node_modules").display().to_string();
    let launch = format!(
        "bulkhead run {BORROWS} --read {modules} --set NODE_PATH={modules} -- node -e {}",
        bulkhead_tests::quote(client)
    );
    assert_eq!(net.world.sh(&launch).ok(), "true\n100005");
    assert!(net.seen().contains(&format!("websocket Bearer {TOKEN}")));
}

#[test]
fn it_works_behind_a_proxy_below_a_wildcard_and_at_a_private_address() {
    let mut net = internet();
    assert!(delivers(
        &net,
        "--secret 'KEY@*.example.test' --allow 44.128.200.0/24",
        &format!("{CURL} {API}"),
        "api.example"
    ));
    net.point("api.corp.test", &[PRIVATE]);
    assert!(!delivers(&net, "--secret KEY@api.corp.test", &format!("{CURL} https://api.corp.test"), "api.corp"));
    assert!(delivers(&net, "--secret KEY@private:api.corp.test", &format!("{CURL} https://api.corp.test"), "api.corp"));
    net.world.prelude += &format!("export HTTPS_PROXY=http://me:made-up%40password@{PRIVATE}:3128\n");
    assert!(delivers(&net, BORROWS, &format!("{CURL} {API}"), "api.example"));
    assert!(net.seen().contains("proxy CONNECT api.example.test:443"));
}

#[test]
fn old_and_abrupt_hosts_and_clients_work_as_they_do_directly() {
    let net = internet();
    for options in ["/abrupt", "/many-headers", "/reflect/gzip --head -o /dev/null -w %{http_code}"] {
        let [borrowed, held] =
            [BORROWS, crate::HOLDS].map(|flags| run(&net, flags, &format!("{CURL} --http1.1 {API}{options}")));
        assert_eq!(borrowed.ok().split(" over").next(), held.ok().split(" over").next(), "{options}");
    }
    assert!(run(&net, BORROWS, &format!("{CURL} --http1.0 {API}")).ok().starts_with("hello"));
    run(&net, BORROWS, &format!("{CURL} {API}/hang-up")).says(0, &["gave no usable answer"]);
}

#[test]
fn a_server_that_rejects_the_gates_certificate_is_told_apart_from_one_that_gives_up() {
    const WARNING: &str = "would not take the gate";
    let net = internet();
    let rejects = "import socket, ssl
ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(socket.create_connection(('api.example.test', 443)), server_hostname='api.example.test')";
    let gives_up = "import socket, ssl, struct
hello, plain = ssl.MemoryBIO(), socket.create_connection(('api.example.test', 443))
try: ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname='api.example.test').do_handshake()
except ssl.SSLWantReadError: plain.sendall(hello.read())
assert plain.recv(1)
plain.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))";
    for (code, is_warned) in [(rejects, true), (gives_up, false)] {
        // The gate has seen the end of the first connection by the time that it answers a second.
        let outcome = run(&net, BORROWS, &format!("python3 -c {}; {CURL} {API}", quote(code)));
        outcome.ok();
        assert_eq!((outcome.stderr.contains(WARNING), outcome.stderr.contains("Traceback")), (is_warned, is_warned));
    }
}
