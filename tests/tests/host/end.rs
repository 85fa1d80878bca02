//! However a server ends, nothing of it is left.

use std::time::Duration;

use bulkhead_tests::{Running, Shell, World, eventually};
use nix::sys::signal::Signal;

/// Ignores what can be ignored, and leaves a detached grandchild that does too. Both hold stdout.
const STUBBORN: &str = "trap '' TERM HUP; (setsid sh -c 'echo started; exec sleep 600' &); read line; exit 7";

fn start(world: &World, script: &str) -> Running {
    let mut running = world.start(script);
    assert_eq!(running.line(), "started");
    running
}

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    eventually("no process is left", || !world.has_processes());
    world.sh("bulkhead run -- true").ok();
    assert_eq!(world.leftovers(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn the_stubborn_server_does_outlive_its_parent_when_bare() {
    let world = World::with("");
    let bare = start(
        &world,
        &STUBBORN
            .replace("echo started;", "echo started; echo $$ > pid.new; mv pid.new pid;")
            .replace("sleep 600", "sleep 600 >&- 2>&-"),
    );
    assert_eq!(bare.finish().status, 7);
    assert!(world.has_processes());
    world.sh("kill -KILL $(cat pid)").ok();
}

#[test]
fn nothing_is_left_when_the_server_exits() {
    World::each_user(|world| {
        assert_eq!(start(world, &World::launch("", STUBBORN)).finish().status, 7);
        assert!(!world.has_processes() && world.leftovers().is_empty());
    });
}

#[test]
fn nothing_is_left_when_the_launcher_gets_any_fatal_signal() {
    World::each_user(|world| {
        let statuses = [(Signal::SIGKILL, 137), (Signal::SIGTERM, 137), (Signal::SIGINT, 130), (Signal::SIGALRM, 142)];
        for (signal, status) in statuses {
            let mut launcher = start(
                world,
                &format!("exec env --default-signal sh -c {}", bulkhead_tests::quote(World::launch("", STUBBORN))),
            );
            launcher.signal(signal);
            assert_eq!(launcher.await_end().status, status, "{signal}");
            assert_nothing_is_left(world);
        }
    });
}

#[test]
fn nothing_is_left_when_the_client_dies() {
    World::each_user(|world| {
        let mut client = start(world, &format!("({}); true", World::launch("", STUBBORN)));
        client.signal(Signal::SIGKILL);
        assert_eq!(client.await_end().status, 137);
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_server_outlives_the_thread_that_started_it() {
    let world = World::with("");
    let mut server = std::thread::scope(|scope| {
        scope.spawn(|| start(&world, &World::launch("", "echo started; cat"))).join().unwrap()
    });
    std::thread::sleep(Duration::from_millis(200));
    server.send("alive");
    assert_eq!(server.finish().ok(), "alive");
}

#[test]
fn a_kill_at_any_moment_of_the_start_leaves_nothing() {
    let world = World::with("mkdir -p project/.git/hooks; echo made-up-file > project/.env");
    let tree = || world.sh("find project | sort").ok().to_owned();
    let before = tree();
    let launch = format!(
        "export TOKEN=made-up-token; echo started; {}",
        World::launch("--env TOKEN --write ~/project", STUBBORN)
    );
    let mut calibration = start(&world, &launch);
    let began = std::time::Instant::now();
    calibration.line();
    let start_time = began.elapsed();
    drop(calibration);

    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let mut launcher = start(&world, &launch);
        std::thread::sleep(start_time.mul_f64(random.f64()));
        launcher.signal(Signal::SIGKILL);
        assert_eq!(launcher.await_end().status, 137);
    }
    assert_nothing_is_left(&world);
    assert_eq!(tree(), before);
    assert_eq!(world.sh("grep -rl made-up . | sort").ok(), "./project/.env");
}

#[test]
fn liveness_rests_on_a_lock_and_not_on_a_pid() {
    let world = World::new(0);
    let mut live = start(&world, &World::launch("", "echo started; cat"));
    let before = world.leftovers();
    assert!(!before.is_empty());
    world.sh("unshare --pid --fork --mount-proc bulkhead run -- true").ok();
    assert_eq!(world.leftovers(), before);

    live.signal(Signal::SIGKILL);
    let _ = live.await_end();
    eventually("no process is left", || !world.has_processes());
    assert_eq!(world.leftovers(), before, "nobody has swept yet");
    world.sh("unshare --pid --fork --mount-proc bulkhead run -- true").ok();
    assert!(world.leftovers().is_empty());
}

#[test]
fn a_child_at_the_memory_limit_ends_the_whole_server() {
    World::each_user(|world| {
        let mut server = world.start(&World::launch("--name big --memory 48M --read $BIN", "probe hog 96; sleep 600"));
        server
            .await_end()
            .says(137, &["bulkhead: big: ended at its memory limit of 48M", "run: bulkhead allow big --memory 96M"]);
        assert!(world.audit_log().iter().any(|record| record["event"] == "out_of_memory"));
        assert!(world.leftovers().is_empty());
    });
}

#[test]
fn signals_are_forwarded_and_the_status_is_the_servers() {
    let world = World::with("");
    let mut server = start(
        &world,
        &World::launch("", "trap 'echo usr1' USR1; trap 'exit 9' TERM; echo started; while :; do sleep 0.1; done"),
    );
    server.signal(Signal::SIGUSR1);
    assert_eq!(server.line(), "usr1");
    server.signal(Signal::SIGTERM);
    assert_eq!(server.await_end().status, 9);
    assert_eq!(world.run("", "kill -SEGV $$").status, 139);
    assert_eq!(world.sh("env --ignore-signal=CHLD bulkhead run -- sh -c 'exit 42'").status, 42);
    assert_eq!(world.sh("bulkhead run -- grep SigBlk /proc/self/status").ok(), "SigBlk:\t0000000000000000");
    assert_eq!(world.run("", "kill -PIPE $$").status, 141);
}

#[test]
fn init_reaps_orphans() {
    let script = "for n in 1 2 3; do (true &); done; until [ $(ls -d /proc/[0-9]* | wc -l) -le 5 ] && ! grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.1; done";
    World::with("").run("", script).ok();
}
