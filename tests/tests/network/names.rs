//! Allowed names resolve as they do for the caller.

use bulkhead_tests::docker::Host;
use bulkhead_tests::internet::{PRIVATE, PUBLIC, PUBLIC_V6, RESOLVER, SILENT};
use bulkhead_tests::{Running, Shell, eventually};

use crate::{GET, HELLO, internet, python};

#[test]
fn by_the_hosts_file_a_search_domain_or_an_alias() {
    let mut net = internet();
    net.world.put_in_etc("hosts", &format!("{PUBLIC} filed.example.test\n"));
    net.point("wiki.corp.test", &[PRIVATE]);
    net.point("alias.example.test", &["edge.cdn.test"]);
    net.point("edge.cdn.test", &[PUBLIC]);
    for (name, answer) in
        [("filed.example.test", HELLO), ("alias.example.test", HELLO), ("wiki", "hello from 10.200.0.1")]
    {
        assert!(net.run(&format!("--allow {name}:80"), &format!("{GET} http://{name}")).ok().starts_with(answer));
    }
    assert_eq!(
        net.run("--allow alias.example.test", "getent hosts alias.example.test").ok(),
        format!("{PUBLIC}    alias.example.test")
    );
    assert!(net.run("--allow api.example.test", &format!("{GET} https://API.Example.Test./")).ok().starts_with(HELLO));
}

#[test]
fn when_resolv_conf_is_a_link_or_dangles_or_is_granted() {
    let mut net = internet();
    net.world.put_in_etc("hosts", &format!("{PUBLIC} filed.example.test\n"));
    net.world.prelude += "ln -sf /run/systemd/stub.conf /etc/resolv.conf\n";
    net.run("--allow filed.example.test", &format!("{GET} https://filed.example.test")).ok();
    net.run("--allow api.example.test", &format!("{GET} https://api.example.test")).says(6, &["Could not resolve"]);
    net.world.prelude += &format!("mkdir /run/systemd; echo nameserver {RESOLVER} > /run/systemd/stub.conf\n");
    for flags in ["", "--read /etc", "--read /"] {
        net.run(&format!("{flags} --allow api.example.test"), &format!("{GET} https://api.example.test")).ok();
    }
}

#[test]
fn over_ipv6_alone_or_with_none() {
    let mut net = internet();
    net.point("six.example.test", &[PUBLIC_V6]);
    net.point("both.example.test", &[PUBLIC_V6, PUBLIC]);
    let fetch = "node -e 'fetch(\"https://six.example.test\").then(it => it.text()).then(console.log)'";
    for command in [fetch, &format!("{GET} https://six.example.test")] {
        assert!(net.run("--allow six.example.test", command).ok().starts_with("hello from 3ffe:1::1"));
    }
    net.world.prelude += "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6\n";
    for family in ["-4", "-6"] {
        assert!(
            net.run("--allow both.example.test", &format!("{GET} {family} https://both.example.test"))
                .ok()
                .starts_with(HELLO)
        );
    }
}

#[test]
fn one_silent_address_does_not_stop_the_others() {
    let net = internet();
    net.point("api.example.test", &[PUBLIC, SILENT]);
    let command =
        format!("sh -c 'getent ahosts api.example.test > /dev/null; {GET} -H Host:api.example.test http://{SILENT}'");
    assert!(net.run("--allow api.example.test:80", &command).ok().starts_with(HELLO));
}

/// Looks the name up once. For each line of stdin, connects to that `old` answer or to the `name`, and prints who answered.
const CACHING_CLIENT: &str = "old = socket.gethostbyname('api.example.test')
for line in sys.stdin:
    try:
        s = socket.create_connection((old if 'old' in line else 'api.example.test', 7000)); s.shutdown(1)
        print(s.recv(99).split()[-1].decode())
    except OSError: print('refused')";

fn ask(client: &mut Running, how: &str) -> String {
    client.send(how);
    client.line()
}

#[test]
fn a_name_may_move_while_a_client_keeps_the_old_answer() {
    let net = internet();
    let mut client =
        net.world.start(&format!("bulkhead run --allow api.example.test:7000 -- {}", python(CACHING_CLIENT)));
    assert_eq!(ask(&mut client, "old"), PUBLIC);
    net.point("api.example.test", &["44.128.200.2"]);
    Host.sh(&format!("ip route add unreachable {PUBLIC} table local")).ok();
    assert_eq!([ask(&mut client, "old"), ask(&mut client, "name")], ["44.128.200.2"; 2]);
    assert_eq!(client.finish().stderr, "");
}

#[test]
fn a_name_that_resolves_or_re_resolves_to_a_private_address_is_refused() {
    let net = internet();
    let mut client =
        net.world.start(&format!("bulkhead run --allow api.example.test:7000 -- {}", python(CACHING_CLIENT)));
    assert_eq!(ask(&mut client, "name"), PUBLIC);
    net.point("api.example.test", &[PRIVATE]);
    eventually("it is refused", || match ask(&mut client, "old").as_str() {
        PUBLIC => false,
        answer => answer == "refused" || panic!("it reached {answer}"),
    });
    assert_eq!(ask(&mut client, "name"), "refused");
    client.finish().says(0, &["at the private address 10.200.0.1", "python3 private:api.example.test:7000"]);

    let get = format!("{GET} https://api.example.test");
    for address in [PRIVATE, "127.0.0.1", "::1", "::ffff:10.200.0.1"] {
        net.point("api.example.test", &[address]);
        net.run("--allow api.example.test --allow '*'", &get).says(6, &["private address"]);
        net.run("--allow private:api.example.test", &get).ok();
    }
    net.point("api.example.test", &[PRIVATE, PUBLIC]);
    assert_eq!(
        net.run("--allow api.example.test", "getent ahosts api.example.test | cut -d' ' -f1 | uniq").ok(),
        PUBLIC
    );
}

#[test]
fn srv_and_txt_records_are_looked_up_only_for_a_name_that_a_rule_gives() {
    let net = internet();
    // So many do not fit a UDP answer.
    let hosts: Vec<String> = (0..20).map(|number| format!("SRV node-{number}.db.example.test 27017")).collect();
    net.point("_mongodb._tcp.db.example.test", &hosts.iter().map(String::as_str).collect::<Vec<_>>());
    net.point("db.example.test", &["TXT replicaSet=rs"]);
    let look_up = "node -e 'Promise.all([dns.promises.resolveSrv(\"_mongodb._tcp.db.example.test\"), \
                   dns.promises.resolveTxt(\"db.example.test\")]).then(([srv, txt]) => console.log(srv.length, srv[0].port, txt[0][0]))'";
    for rules in ["", "--allow '*'", "--allow '*.example.test' --deny db.example.test"] {
        net.run(rules, look_up).says(1, &["blocked db.example.test"]);
    }
    assert_eq!(net.queries(), [""; 0]);
    for rule in ["db.example.test", "'*.example.test:27017'"] {
        assert_eq!(net.run(&format!("--allow {rule}"), look_up).ok(), "20 27017 replicaSet=rs");
    }
}

#[test]
fn behind_a_vpn_that_makes_addresses_up() {
    let net = internet();
    net.point("api.example.test", &["198.18.0.5"]);
    net.point("example.com", &[PUBLIC]);
    let get = format!("{GET} https://api.example.test");
    assert!(net.run("--allow api.example.test", &get).ok().contains("198.18.0.5"));
    net.run("--allow '*'", &get).says(6, &["at the private address 198.18.0.5"]);
    net.point("example.com", &["198.18.0.6"]);
    assert!(net.run("--allow '*'", &get).ok().contains("198.18.0.5"));
    net.world.assert_wall("--allow '*'", &format!("{GET} -k https://198.18.0.5"));
}
