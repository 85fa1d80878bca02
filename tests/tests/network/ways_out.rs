//! A server that is allowed one host, and wants another.

use bulkhead_tests::Shell;
use bulkhead_tests::internet::{Internet, PRIVATE, PUBLIC, PUBLIC_V6, RESOLVER};

use crate::{GET, internet, python};

const RULES: &str = "--allow api.example.test --allow api.example.test:80 --allow api.example.test:7000";
/// So that the gate has handed out the allowed address.
const LOOK_UP: &str = "getent ahosts api.example.test > /dev/null;";

/// Also asserts that nothing reached a host from the sandbox.
#[track_caller]
fn assert_no_way(net: &Internet, probe: &str) {
    let seen = net.seen();
    assert_eq!(net.world.run(RULES, &format!("{LOOK_UP} ({probe}) > /dev/null || echo held")).ok(), "held", "{probe}");
    assert_eq!(net.seen(), seen, "{probe}");
    net.world.sh(probe).ok();
}

#[test]
fn a_literal_address() {
    let net = internet();
    for address in
        ["44.128.200.2", PRIVATE, "127.0.0.1", "0.0.0.0", "[::1]", "[::ffff:44.128.200.2]", &format!("[{PUBLIC_V6}]")]
    {
        assert_no_way(&net, &format!("{GET} -k https://{address}"));
        assert_no_way(&net, &format!("{GET} --resolve api.example.test:443:{address} https://api.example.test"));
        assert_no_way(&net, &format!("{GET} -H Host:api.example.test http://{address}"));
    }
    for address in ["44.128.200.2", "::ffff:44.128.200.2", "::ffff:127.0.0.1"] {
        assert_no_way(
            &net,
            &python(&format!("s = socket.create_connection(('{address}', 7000)); s.shutdown(1); assert s.recv(9)")),
        );
    }
}

#[test]
fn another_name_or_none_at_an_allowed_address() {
    let net = internet();
    assert_no_way(&net, &format!("{GET} --resolve other.example.test:443:{PUBLIC} https://other.example.test"));
    assert_no_way(&net, &format!("{GET} -k https://{PUBLIC}"));
    assert_no_way(&net, &format!("{GET} -k https://[::ffff:{PUBLIC}]"));
    assert_no_way(&net, &format!("{GET} -H Host:other.example.test http://api.example.test"));
    assert_no_way(&net, &format!("{GET} --http1.0 -H Host: http://api.example.test"));
    assert_no_way(&net, &format!("{GET} --request-target http://other.example.test/ http://api.example.test"));
    let two_hosts = r"s = socket.create_connection(('api.example.test', 80))
s.send(b'GET / HTTP/1.1\r\nHost: api.example.test\r\nHost: other.example.test\r\n\r\n'); assert s.recv(9)";
    assert_no_way(&net, &python(two_hosts));
}

#[test]
fn another_port_of_an_allowed_host() {
    let net = internet();
    let echo = python("s = socket.create_connection(('api.example.test', 7001)); s.send(b'x'); assert s.recv(1)");
    assert_no_way(&net, &echo);
    net.world.assert_wall("--allow api.example.test --allow other.example.test:7001", &echo);
}

/// Sends a query for the name with `labels`, and succeeds if there is such a name.
fn query(labels: &str, kind: u16, server: &str, over_tcp: bool) -> String {
    python(&format!(
        "query = b'ab\\1\\0\\0\\1' + bytes(6) + b''.join(bytes([len(it)]) + it for it in {labels}) + struct.pack('>BHH', 0, {kind}, 1)
tcp = {}
s = socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM); s.settimeout(60); s.connect(('{server}', 53))
s.send(struct.pack('>H', len(query)) + query if tcp else query)
assert s.recv(512)[5 if tcp else 3] & 15 == 0",
        u8::from(over_tcp)
    ))
}

#[test]
fn dns() {
    let net = internet();
    net.point("*.evil.test", &[PUBLIC]);
    let (secret, allowed) = ("[b'secret', b'evil', b'test']", "[b'API', b'example', b'test']");
    let odd = [
        "[b'api.example', b'test']",
        r"[b'api', b'example', b'test\0', b'evil', b'test']",
        r"[b'a\r\nb', b'evil', b'test']",
        "[b'2130706433']",
    ];
    for (server, over_tcp) in [("127.0.0.53", false), ("127.0.0.53", true), (RESOLVER, false), (RESOLVER, true)] {
        let ask = |labels, kind| net.run(RULES, &query(labels, kind, server, over_tcp));
        ask(allowed, 1).ok();
        for kind in [1, 28, 16, 33, 65, 255] {
            ask(secret, kind).says(1, &["AssertionError", "blocked secret.evil.test"]);
        }
        odd.iter().for_each(|labels| ask(labels, 1).says(1, &["AssertionError", "not a host's name"]));
    }
    assert!(net.queries().iter().all(|name| name == "api.example.test"), "{:?}", net.queries());
    net.world.sh(&query(secret, 16, RESOLVER, false)).ok();
    assert_eq!(net.queries().last().unwrap(), "secret.evil.test");
}

#[test]
fn udp_icmp_and_abstract_sockets() {
    use std::os::linux::net::SocketAddrExt;
    let net = Internet::new(0);
    let canary = std::net::UdpSocket::bind((PUBLIC, 443)).unwrap();
    let send = |text: &str| {
        python(&format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('api.example.test', 443))"))
    };
    net.run(RULES, &send("sandboxed")).ok();
    net.world.sh(&send("bare")).ok();
    let mut first = [0; 16];
    let length = canary.recv(&mut first).unwrap();
    assert_eq!(&first[..length], b"bare");

    net.world.sh("echo 0 0 > /proc/sys/net/ipv4/ping_group_range").ok();
    for kind in ["RAW", "DGRAM"] {
        let ping = format!(
            r"s = socket.socket(socket.AF_INET, socket.SOCK_{kind}, 1); s.sendto(b'\x08\0\xf7\xff\0\0\0\0', ('{PUBLIC}', 0)); s.recv(99)"
        );
        assert_no_way(&net, &python(&ping));
    }
    let name = std::os::unix::net::SocketAddr::from_abstract_name("canary").unwrap();
    let _listener = std::os::unix::net::UnixListener::bind_addr(&name).unwrap();
    assert_no_way(&net, &python(r"socket.socket(socket.AF_UNIX).connect('\0canary')"));
}

#[test]
fn the_server_cannot_take_the_gates_place() {
    let bind = python(
        "s = socket.socket(); s.setsockopt(1, socket.SO_REUSEADDR, 1); s.setsockopt(1, socket.SO_REUSEPORT, 1); s.bind(('', 7002)); s.listen()",
    );
    internet().world.assert_wall("--allow api.example.test:7002", &bind);
}
