//! The network gate in a container, which gets no device and no capability for it.

use bulkhead_tests::docker::{Container, HOOKED, Host};
use bulkhead_tests::{Shell, USERS};

#[test]
fn a_service_is_reached_by_its_docker_name_only_when_allowed() {
    Host.sh("docker network create --internal closed").ok();
    let service = Container::new("--network closed --network-alias web --network-alias other");
    let mut web = service.start(
        "node -e \"require('http').createServer((_, out) => out.end('hello')).listen(80, () => console.log('up'))\"",
    );
    web.line();
    let fetch = |name: &str| format!("node -e 'fetch(\"http://{name}\").then(it => it.text()).then(console.log)'");
    for (runtime, uid) in [(HOOKED, USERS[0]), ("--runtime strict", USERS[1])] {
        let agent = Container::new(&format!("{runtime} --network closed --user {uid}"));
        assert_eq!(
            agent.sh(&format!("test ! -e /dev/net/tun && bulkhead run --allow web:80 -- {}", fetch("web"))).ok(),
            "hello"
        );
        agent.sh(&format!("bulkhead run --allow web:80 -- {}", fetch("other"))).refused(1, &["blocked other"]);
        assert_eq!(agent.sh(&fetch("other")).ok(), "hello");
    }
    drop((web, service));
    Host.sh("docker network rm closed").ok();
}
