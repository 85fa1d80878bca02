//! Behind a company's proxy.

use bulkhead_tests::internet::{Internet, PRIVATE};
use bulkhead_tests::{Outcome, Shell};

use crate::{GET, HELLO, internet, python};

const PROXIED: &str = "hello from 44.128.200.250";

fn behind_proxy() -> Internet {
    let mut net = internet();
    net.point("proxy.corp.test", &[PRIVATE]);
    net.world.prelude +=
        "export HTTPS_PROXY=http://me:made-up%40password@proxy.corp.test:3128; export http_proxy=$HTTPS_PROXY\n";
    net
}

fn with(net: &Internet, variables: &str, flags: &str, command: &str) -> Outcome {
    net.world.sh(&format!("{variables} bulkhead run {flags} -- {command}"))
}

#[test]
fn a_server_that_knows_no_proxy_goes_through_it() {
    let net = behind_proxy();
    for name in ["api.example.test", "only-the-proxy-knows.example.test"] {
        let fetch = format!("node -e 'fetch(\"https://{name}\").then(it => it.text()).then(console.log)'");
        assert!(net.run(&format!("--allow {name}"), &fetch).ok().starts_with(PROXIED));
        assert!(net.seen().contains(&format!("proxy CONNECT {name}:443\n")));
        let post = format!("{GET} -d body http://{name}/echo http://{name}/echo");
        assert_eq!(net.run(&format!("--allow {name}:80"), &post).ok(), "bodybody");
        assert!(net.seen().contains(&format!("proxy POST http://{name}/echo\n")));
    }
    let is_global =
        python("import ipaddress; print(ipaddress.ip_address(socket.gethostbyname('unknown.example.test')).is_global)");
    assert_eq!(net.run("--allow '*'", &is_global).ok(), "True");
}

#[test]
fn no_proxy_and_other_ports_go_around_it() {
    let net = behind_proxy();
    let get = format!("{GET} https://api.example.test");
    assert!(with(&net, "NO_PROXY=localhost,.example.test", "--allow api.example.test", &get).ok().starts_with(HELLO));
    let counted = |name: &str| {
        let code = format!("s = socket.create_connection(('{name}', 7000)); s.shutdown(1); print(s.recv(99).decode())");
        net.run(&format!("--allow {name}:7000"), &python(&code)).ok().to_owned()
    };
    assert_eq!(counted("api.example.test"), "0 bytes at 44.128.200.1");
    assert!(!net.seen().contains("proxy"));
    assert_eq!(counted("unknown.example.test"), "0 bytes at 44.128.200.250");
}

#[test]
fn the_proxy_is_no_way_out() {
    let net = behind_proxy();
    let rules = "--allow api.example.test --allow api.example.test:80 --allow private.example.test";
    net.point("private.example.test", &[PRIVATE]);
    net.world.assert_wall(rules, &format!("{GET} https://other.example.test"));
    net.world.assert_wall(rules, &format!("{GET} https://private.example.test"));
    net.world.assert_wall(
        rules,
        &format!("{GET} -x http://me:made-up%40password@{PRIVATE}:3128 https://other.example.test"),
    );

    let before = net.seen();
    let smuggle = r"s = socket.create_connection(('api.example.test', 80))
s.send(b'GET / HTTP/1.1\r\nHost: api.example.test\r\n\r\nGET http://other.example.test/ HTTP/1.1\r\nHost: other.example.test\r\n\r\n')
print(s.recv(12).decode())";
    assert_eq!(net.run(rules, &python(smuggle)).ok(), "HTTP/1.1 200");
    assert_eq!(&net.seen()[before.len()..], "proxy GET http://api.example.test/\napi.example.test GET / \n");
}

#[test]
fn its_password_stays_outside() {
    let net = behind_proxy();
    let script = format!(
        "sh -c '{GET} -v https://api.example.test 2>&1; {GET} -v http://api.example.test 2>&1; env; cat /proc/*/cmdline'"
    );
    let outcome = net.run("--env HTTPS_PROXY --allow api.example.test --allow api.example.test:80", &script);
    outcome.says(0, &["HTTPS_PROXY is not passed on"]);
    assert_eq!(outcome.stdout.matches(PROXIED).count(), 2);
    let everything = [outcome.stdout, outcome.stderr, format!("{:?}", net.world.audit_log())].concat();
    assert!(!everything.contains("made-up") && !everything.contains("Proxy-Authorization"), "{everything}");
}

#[test]
fn a_bad_proxy_is_named() {
    let net = behind_proxy();
    let get = format!("{GET} https://api.example.test");
    let through = |proxy: &str| with(&net, &format!("HTTPS_PROXY={proxy}"), "--allow api.example.test", &get);
    through("me:wrong@proxy.corp.test:3128")
        .says(35, &["the proxy proxy.corp.test:3128: it wants another user and password"]);
    through("gone.corp.test:3128").says(35, &["the proxy gone.corp.test:3128: its name does not resolve"]);
    through("socks4://proxy.corp.test:1080")
        .refused(125, &["HTTPS_PROXY cannot be used", "http://[USER:PASSWORD@]HOST:PORT"]);
    assert_eq!(with(&net, "HTTPS_PROXY=socks4://x:1", "", "echo ran").ok(), "ran", "with no rules, no proxy is needed");
}

#[test]
fn an_error_page_that_quotes_the_password_is_withheld() {
    let net = behind_proxy();
    let get = format!("{GET} -w '%{{http_code}}' http://api.example.test/broken");
    assert!(net.world.sh(&get).ok().contains("Basic bWU6"));
    assert_eq!(net.run("--allow api.example.test:80", &get).ok(), "503");
}

#[test]
fn the_proxy_learns_when_a_client_gives_up() {
    let net = behind_proxy();
    let script = "curl -s --max-time 1 http://api.example.test/quiet; cat";
    let _server = net.world.start(&bulkhead_tests::World::launch("--allow api.example.test:80", script));
    bulkhead_tests::eventually("it does", || net.seen().contains("the client has left"));
}

#[test]
fn a_flood_of_lookups_gets_no_private_name_past_the_check() {
    let net = behind_proxy();
    net.point("private.example.test", &[PRIVATE]);
    let flood = "for n in $(seq 40); do getent ahosts $n.unanswered.test > /dev/null & done; sleep 1;";
    let target = format!("{GET} --resolve private.example.test:443:44.128.200.9 https://private.example.test");
    let outcome =
        net.world.run("--allow '*'", &format!("{flood} {target} || {GET} https://private.example.test || echo held"));
    assert_eq!(outcome.ok(), "held");
    assert!(!net.seen().contains("private.example.test"));
    net.world.sh(&target).ok();
}

#[test]
fn a_socks_proxy_serves_allowed_hosts_alone_and_its_password_stays_outside() {
    let net = internet();
    let proxy = format!("ALL_PROXY=socks5h://me:made-up%40password@{PRIVATE}");
    let flags = "--env ALL_PROXY --allow unknown.example.test --allow unknown.example.test:80";
    let script = format!("sh -c '{GET} https://unknown.example.test http://unknown.example.test; env'");
    let outcome = with(&net, &proxy, flags, &script);
    assert!(outcome.ok().matches(PROXIED).count() == 2 && !outcome.ok().contains("made-up"), "{outcome:?}");
    assert!(net.seen().contains("socks unknown.example.test:443\n"));
    let other = format!("{GET} https://other.example.test");
    assert_eq!(with(&net, &proxy, flags, &other).status, 6);
    assert!(net.world.sh(&format!("{proxy} {other}")).ok().starts_with(PROXIED));
    with(&net, "ALL_PROXY=socks4://x:1", flags, "true").says(0, &["ALL_PROXY cannot be used"]);
    with(&net, &proxy.replace("made-up", "wrong"), flags, &script).says(0, &["the proxy 10.200.0.1:1080"]);
}

#[test]
fn a_client_that_waits_to_be_told_to_continue_is_told() {
    let net = behind_proxy();
    let post = format!("{GET} -H 'Expect: 100-continue' --expect100-timeout 100 -d body http://api.example.test/echo");
    assert_eq!(net.run("--allow api.example.test:80", &post).ok(), "body");
}
