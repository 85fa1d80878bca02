//! What an operator does from the host: one policy for all, a rotation, and watching.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bulkhead_tests::docker::{self, Container, HOOKED, Host};
use bulkhead_tests::{Running, Shell, eventually, quote};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde_json::{Value, json};

const SOCKET: &str = "/run/bulkhead/node/events";

/// A machine can have only one.
static ONE_SERVE: std::sync::Mutex<()> = std::sync::Mutex::new(());

fn serve() -> Running {
    let mut serve = Host.start("exec $BIN/bulkhead-hook serve 2>&1");
    // A container of another test may speak first.
    while !serve.line().contains("serving http://127.0.0.1:9847/metrics") {}
    serve
}

/// Asks from the address 127.0.0.`last`. It is empty if there is no answer.
fn get(path: &str, last: u8) -> String {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, last], 0))).unwrap();
    rustix::net::connect(&socket, &SocketAddr::from(([127, 0, 0, 1], 9847))).unwrap();
    let (mut stream, mut answer) = (TcpStream::from(socket), String::new());
    let _ =
        write!(stream, "GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer));
    answer
}

/// The lines for this container, without its label.
fn metrics(container: &Container) -> String {
    let all = get("/metrics", 2);
    let own = format!("container=\"{}\"", container.id);
    all.lines().filter(|line| line.contains(&own)).map(|line| line.replace(&own, "") + "\n").collect()
}

fn next_event(serve: &mut Running, container: &Container) -> Value {
    loop {
        let mut line: Value = serde_json::from_str(&serve.line()).unwrap();
        if line["container_id"] == container.id {
            return line["record"].take();
        }
    }
}

#[test]
fn incidents_reach_the_host_and_a_hostile_container_is_bounded() {
    let [honest, hostile] = [(); 2].map(|()| Container::new(&format!("{HOOKED} --user 1000")));
    // Nothing listens yet, so these events wait for the next one.
    honest.sh("bulkhead run --name hog --memory 32M -- probe hog 64").says(137, &[]);
    let _turn = ONE_SERVE.lock();
    let mut serve = serve();
    Host.sh("$BIN/bulkhead-hook serve --listen 127.0.0.1:0").says(1, &["another `bulkhead-hook serve`"]);
    assert_eq!(
        Host.sh(&format!("grep -E '^(Uid|CapEff)' /proc/{}/status | cut -f 2", serve.pid())).ok(),
        "65533\n0000000000000000"
    );

    let mut running =
        honest.start("bulkhead run --name web -- sh -c 'getent hosts blocked.example.test; probe load 20 0 0 0'");
    running.line();
    let events: Vec<Value> = (0..5).map(|_| next_event(&mut serve, &honest)["event"].take()).collect();
    assert_eq!(events, ["start", "out_of_memory", "exit", "start", "denied"]);
    let counted = metrics(&honest);
    for line in [
        "oom_kills_total{,server=\"hog\"} 1",
        "running{,server=\"hog\"} 0",
        "network_refusals_total{,server=\"web\"} 1",
        "running{,server=\"web\"} 1",
    ] {
        assert!(counted.contains(&format!("bulkhead_server_{line}\n")), "{line}: {counted}");
    }

    hostile
        .sh(&format!(
            "! sudo rm {SOCKET} && ! sudo ln -s /etc/passwd {SOCKET}2 && ! sudo mount -o remount,rw $(dirname {SOCKET})"
        ))
        .ok();
    let forged = json!({ "event": "start", "server": "a\"} 1\nb", "container_id": honest.id });
    let send = |times: u32, message: &str| format!("probe send {SOCKET} {times} {}", quote(message));
    hostile
        .sh(&[
            send(1, &forged.to_string()),
            send(1, "no record"),
            send(1, &format!("{{\"event\":\"a\"}}{}", " ".repeat(9000))),
        ]
        .join("; "))
        .ok();
    assert_eq!(next_event(&mut serve, &hostile), forged);
    eventually("both are dropped", || metrics(&hostile).contains("dropped_events_total{} 2\n"));
    assert!(metrics(&hostile).contains("starts_total{,server=\"a___1_b\"} 1\n"));

    hostile.sh(&send(200, &json!({ "event": "denied", "server": "flood", "host": "x".repeat(7000) }).to_string())).ok();
    eventually("all are counted", || metrics(&hostile).contains("network_refusals_total{,server=\"flood\"} 200\n"));
    let dropped = metrics(&hostile)
        .lines()
        .find_map(|line| line.strip_prefix("bulkhead_agent_dropped_events_total{} ")?.parse().ok());
    assert!(dropped > Some(100), "{dropped:?}");

    let idle: Vec<_> = (0..200).map(|_| TcpStream::connect("127.0.0.1:9847").unwrap()).collect();
    assert!(get("/ready", 3).ends_with("\r\n\r\nready\n"));
    drop(idle);
    eventually("that address is served again", || get("/other", 1).starts_with("HTTP/1.1 404"));

    // Its neighbour is still heard, also after a restart.
    Host.sh(&format!("docker restart --time 0 {}", honest.id)).ok();
    honest.sh("bulkhead run --name later -- true").ok();
    honest.sh("bulkhead run --name later -- true").ok();
    while next_event(&mut serve, &honest)["server"] != "later" {}
    assert!(metrics(&honest).contains("oom_kills_total{,server=\"hog\"} 1\n"));
}

#[test]
fn a_moved_secret_is_rotated_for_what_runs_and_what_exec_adds() {
    let container = Container::new(&format!("{HOOKED} --user 1000 -e ANTHROPIC_API_KEY=made-up-first"));
    let mut platform = container.start("exec bulkhead with-secrets ANTHROPIC_API_KEY -- sh");
    let rotate = |value: &str, words: &str| Host.sh(&format!("echo {value} | $BIN/bulkhead-hook rotate {words}"));
    let own = format!("{:.12} ANTHROPIC_API_KEY", container.id);
    assert_eq!(platform.ask("echo $ANTHROPIC_API_KEY"), "made-up-first");
    rotate("made-up-second", &own).ok();
    assert_eq!(
        container.sh("cat $ANTHROPIC_API_KEY_FILE; stat -c ' %a %u' $ANTHROPIC_API_KEY_FILE").ok(),
        "made-up-second 440 1000"
    );

    // `agent` reads a token as this does. A value that the platform has set itself comes first.
    let turn = "bulkhead with-secrets ANTHROPIC_API_KEY -- printenv ANTHROPIC_API_KEY";
    assert_eq!(platform.ask(&format!("{turn}; ANTHROPIC_API_KEY=own {turn}")), "made-up-second\nown");

    rotate("", &own).refused(1, &["stdin is empty"]);
    rotate("x", &own.replace("ANTHROPIC", "OTHER")).refused(1, &["only [ANTHROPIC_API_KEY]"]);
    rotate("x", "a-name ANTHROPIC_API_KEY").refused(1, &["docker inspect"]);
}

#[test]
fn the_hosts_ceilings_bind_every_container_and_check_finds_a_bad_file() {
    let check = |script: &str| {
        Host.sh(&format!("cd $(mktemp -d -p /run); mkdir default; {script}; $BIN/bulkhead-hook check --agents ."))
    };
    check("echo '[ceilings]' > default/policy.toml").ok();
    check("printf '[ceilings]\nmemroy = 1' > default/policy.toml").says(1, &["default/policy.toml", "`memory`"]);
    check("mkdir -p namespaces/a; printf '[defaults]\nsandbox = false' > namespaces/a/servers.toml")
        .says(1, &["a/servers.toml"]);
    check(
        "printf '[ceilings]\npids = 9' > default/policy.toml; printf '[servers.s]\npids = 10' > default/servers.toml",
    )
    .says(1, &["[servers.s] in ./default/servers.toml", "above the ceiling of 9"]);
    check("echo 'npm = 1' > default/catalog.toml").says(1, &["default/catalog.toml"]);
    check("touch default/ceilings.toml").says(1, &["nothing reads ./default/ceilings.toml", "policy.toml"]);

    // It stays for the other tests, which ask for less.
    let run = "bulkhead run --pids 90000 -- true";
    docker::run(HOOKED, run).ok();
    Host.sh("cd /etc/bulkhead; mkdir -p new/default; printf '[ceilings]\npids = 80000' > new/default/policy.toml; mv -T new agents").ok();
    docker::run(HOOKED, &format!("! touch /etc/bulkhead/policy.toml && {run}"))
        .says(125, &["above the ceiling of 80000"]);
}

#[test]
fn a_platform_finds_its_processes_in_cgroup_procs() {
    let list = "f=/sys/fs/cgroup/cgroup.procs; [ -e $f ] || f=/sys/fs/cgroup/pids/cgroup.procs; sleep 9 & grep -cxE \"1|$!\" $f; ! test -w $f";
    assert_eq!([docker::run("", list).ok(), docker::run(HOOKED, list).ok()], ["2", "2"]);
}

#[test]
fn root_leaves_nothing_in_the_agents_home_that_would_block_the_agent() {
    let container = Container::new("--runtime keep-dac --user 1000 --env HOME=/home/agent");
    for _ in ["before the agent's first start", "after it"] {
        container
            .exec("--user 0", "bulkhead run --name s -- true")
            .refused(125, &["is for the user 1000", "HOME=/root"]);
        container.exec("--user 0", "HOME=/root bulkhead run --name s -- true").ok();
        container.sh("bulkhead run --name s -- true && test -z \"$(find ~ -user 0)\"").ok();
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn no_thread_of_serve_can_reach_other_files_or_start_a_program() {
    use bulkhead_tests::hijack::{ALL, powers};
    let _turn = ONE_SERVE.lock();
    Host.sh("mkdir -m 777 -p /run/open /run/open/to-all; install -m 666 /dev/null /run/open/to-all/canary").ok();
    let (serve, canary) = (serve(), std::path::Path::new("/run/open/to-all/canary"));
    assert!(get("/ready", 1).ends_with("ready\n"));
    assert_eq!(powers(serve.pid(), canary), [] as [&str; 0]);
    assert!(get("/ready", 1).ends_with("ready\n"));

    let mut control = Host.start("exec setpriv --reuid 65533 --regid 65533 --clear-groups sh");
    assert_eq!(control.ask("echo started"), "started");
    assert_eq!(powers(control.pid(), canary), ALL);
}
