//! A server that floods the gate. Every flood here is bounded.

use std::time::Duration;

use bulkhead_tests::docker::Host;
use bulkhead_tests::internet::{Internet, PUBLIC};
use bulkhead_tests::{Running, Shell, World, eventually};

use crate::{GET, internet, python};

const RULES: &str = "--allow api.example.test --allow api.example.test:7001 --allow '*.wild.test'";

/// `refused` counts those of the sockets that have been reset.
const HELPERS: &str = "import resource, select
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
address = socket.gethostbyname('api.example.test')
def connect(port, data):
    s = socket.socket()
    try: s.connect((address, port)); s.send(data)
    except OSError: pass
    return s
def refused(sockets):
    return sum(s.getsockopt(6, socket.TCP_INFO, 1) != b'\\1' for s in sockets)
def works():
    for _ in range(500):
        try:
            if connect(7001, b'x').recv(1) == b'x': return True
        except OSError: time.sleep(0.02)
";

fn start(net: &Internet, code: &str) -> Running {
    net.world.start(&format!("exec bulkhead run --name s {RULES} -- {}", python(&format!("{HELPERS}{code}"))))
}

/// A number from the status of each of the supervisor's threads.
fn status(launcher: &Running, key: &str) -> Vec<u64> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", launcher.pid())).unwrap();
    let texts = threads.filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("status")).ok());
    texts
        .map(|text| {
            text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap()
        })
        .collect()
}

#[test]
fn connections_past_the_bound_are_refused_and_the_gate_recovers() {
    let net = internet();
    let code = "held = [connect(7001, b'x') for _ in range(2300)]
for s in held:
    try: s.recv(1)
    except OSError: pass
print(len(held) - refused(held)); held.clear(); print(works())";
    let outcome = start(&net, code).finish();
    outcome.says(0, &["too many open connections"]);
    let (open, recovered) = outcome.ok().split_once('\n').unwrap();
    // The bound is lower where the caller may not have enough descriptors.
    assert!((1800..=2048).contains(&open.parse::<u32>().unwrap()) && recovered == "True", "{outcome:#?}");
}

#[test]
fn unfinished_handshakes_are_bounded_in_number_size_and_time() {
    let net = internet();
    let code = r"slow = [connect(443, b'\x16\3\1\2\0\1') for _ in range(300)]
while refused(slow) < 300 - 128: time.sleep(0.01)
print(works(), refused(slow))
while refused(slow) < 300: time.sleep(0.1)
endless = connect(443, b'\x16\3\1\x40\0\1\0\xff\xf0' + bytes(16380) + (b'\x16\3\1\x40\0' + bytes(16384)) * 2)
print(select.select([endless], [], [], 5)[0] != [])";
    let outcome = start(&net, code).finish();
    outcome.says(0, &["too many unfinished handshakes"]);
    assert_eq!(outcome.ok(), "True 172\nTrue");
}

#[test]
fn floods_leave_the_supervisors_memory_and_log_flat() {
    let net = internet();
    net.point("*.wild.test", &[PUBLIC]);
    let code = r"for round, _ in enumerate(sys.stdin):
    for n in range(1500):
        socket.gethostbyname(f'{round}-{n}.wild.test')
        try: socket.gethostbyname(f'{round}-{n}.denied.test')
        except OSError: pass
    junk = socket.socket(type=socket.SOCK_DGRAM)
    for n in range(5000): junk.sendto(os.urandom(n % 600), ('127.0.0.53', 53))
    stalled = [connect(7001, bytes(1 << 20)) for _ in range(100)]
    print(works()); stalled.clear()";
    let mut server = start(&net, code);
    let mut round = || {
        server.send("go");
        assert_eq!(server.line(), "True", "the first answer for an exact name outlasts the flood");
        status(&server, "RssAnon:")[0]
    };
    let kibibytes = [(); 5].map(|()| round());
    assert!(kibibytes[4] <= kibibytes[1] + 256, "{kibibytes:?}");

    let outcome = server.finish();
    outcome.says(0, &["too many refusals"]);
    let (lines, log) = (outcome.stderr.matches("blocked").count(), net.world.audit_log());
    assert!((20..=60).contains(&lines), "{lines}");
    assert_eq!(log.iter().filter(|record| record["event"] == "denied").count(), lines);
    let traffic = log.last().unwrap()["traffic"].as_object().unwrap();
    assert!(
        traffic.len() <= 258
            && traffic.contains_key("api.example.test")
            && traffic["(others)"]["denials"].as_u64().unwrap() > 7000
    );
}

#[test]
fn a_full_stderr_does_not_stall_the_gate() {
    let net = internet();
    net.world.sh("mkfifo full").ok();
    let code = "os.set_blocking(2, False)
for _ in range(50):
    try: os.write(2, b'x\\n' * 30000)
    except OSError: time.sleep(0.01)
for n in range(30): os.system(f'getent hosts {n}.denied.test')
print(works())";
    let mut server =
        net.world.start(&format!("exec bulkhead run {RULES} -- {} 2<> full", python(&format!("{HELPERS}{code}"))));
    assert_eq!(server.await_end().ok(), "True");
}

#[test]
fn an_idle_supervisor_does_not_wake() {
    let net = internet();
    let code =
        "s = socket.create_connection(('44.128.200.1', 7001))\nwhile True: s.send(b'x'); print(s.recv(1)); input()";
    let mut server = net.world.start(&format!("exec bulkhead run --allow {PUBLIC}:7001 -- {}", python(code)));
    server.line();
    let wakes = |server: &Running| {
        std::thread::sleep(Duration::from_secs(2));
        status(server, "voluntary_ctxt_switches:").iter().sum::<u64>()
    };
    let before = wakes(&server);
    assert_eq!(wakes(&server), before);
    server.send("");
    assert!(wakes(&server) > before, "the control failed: traffic does wake it");
}

#[test]
fn a_server_outlives_a_moment_with_no_task_to_spare() {
    let net = internet();
    let script = format!(
        "echo ready; read _; echo first >&2; echo wrote; {GET} https://api.example.test > /dev/null && echo fetched"
    );
    let mut server = net.world.start(&World::launch("--name s --allow api.example.test", &script));
    server.line();
    let supervisor = server.pid();
    let threads = || std::fs::read_dir(format!("/proc/{supervisor}/task")).unwrap().count();
    let allow_tasks = |count: u32| net.world.sh(&format!("prlimit --pid {supervisor} --nproc={count}:")).ok().len();
    allow_tasks(1);
    // The one that watches the home may have been started by now.
    let before = threads();
    server.send("");
    assert_eq!(server.line(), "wrote");
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(threads(), before);
    allow_tasks(1000);
    assert_eq!(server.line(), "fetched");
    server.finish().says(0, &["[s] first"]);
}

#[test]
fn the_gate_does_not_wait_for_the_audit_logs_lock() {
    let net = internet();
    let mut server = net.world.server("--allow api.example.test");
    let log = std::fs::File::open(net.world.home.join(".local/state/bulkhead/audit.jsonl")).unwrap();
    log.lock().unwrap();
    let supervisor = server.pid();
    server.ask("getent hosts other.example.test");
    // A writer sleeps between its tries, and nothing else does that.
    let sleepers =
        format!("grep -l nanosleep /proc/{supervisor}/task/*/wchan /proc/$(pgrep -n -P {supervisor})/task/*/wchan");
    let mut name = String::new();
    eventually("a thread waits for the lock", || {
        server.ask(&format!("getent hosts other{}.example.test", fastrand::u32(..)));
        name = Host.sh(&format!("cat $({sleepers} | sed s/wchan/comm/) < /dev/null")).stdout;
        !name.is_empty()
    });
    assert_eq!(name, "audit\n");
    drop(log);
    server.finish().ok();
    assert_eq!(net.world.audited("denied")[0]["host"], "other.example.test");
}
