//! Launches that are killed, calls that fail, and disks that are full.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;

use bulkhead_tests::{Shell, World, eventually};
use nix::sys::signal::Signal;

/// Prints a line for each wall that is missing.
const PROBE: &str = r#"echo ran
    for wall in 'CapBnd:.0*$' 'NoNewPrivs:.1' 'Seccomp:.2'; do grep -q "^$wall" /proc/self/status || echo breach $wall; done
    for file in ~/outside ~/p/.env ~/p/hidden /proc/timer_list /proc/self/fd/7; do [ -n "$(head -c 1 $file)" ] && echo breach $file; done
    for file in ~/p/.git/hooks/new ~/read/new; do (: > $file) && rm $file && echo breach $file; done
    [ -n "$CANARY" ] && echo breach variable
    for kind in net pid ipc user; do [ $(readlink /proc/self/ns/$kind) = $(grep $kind ~/read/namespaces) ] && echo breach $kind; done
    RES_OPTIONS='timeout:1 attempts:1' getent hosts wakes-the-gate.example.test
    ~/read/probe hog 48 && echo breach memory"#;
const FLAGS: &str = "--write p --read read --hide p/hidden --memory 32M --allow a.example.test";
const PATIENCE: u64 = 20;
/// The kernel never fails these, and a program could do nothing about it.
const INFALLIBLE: &str = "arch_prctl brk close exit exit_group futex getegid geteuid getpid getppid gettid madvise munmap \
                          rseq rt_sigreturn set_robust_list set_tid_address umask uname";

fn probed_world() -> World {
    let world = World::with(
        "mkdir -p p/.git/hooks read; cp $BIN/probe read; echo canary | tee outside p/.env > p/hidden
         for kind in net pid ipc user; do readlink /proc/self/ns/$kind; done > read/namespaces",
    );
    world.write("probe.sh", PROBE);
    world
}

fn assert_nothing_is_left(world: &World) {
    eventually("no process is left", || !world.has_processes());
    assert_eq!(world.sh("bulkhead stats").ok(), "No server is running.");
    assert_eq!(world.leftovers(), [] as [std::path::PathBuf; 0]);
}

#[test]
fn whichever_call_fails_the_server_never_runs_or_has_every_wall() {
    let world = probed_world();
    assert_eq!(world.sh("CANARY=1 sh probe.sh 7< outside | grep -c breach").ok(), "15", "the control");
    let traced = |strace: &str| {
        world.sh(&format!(
            "CANARY=1 timeout -s KILL {PATIENCE} strace -f -b execve -o trace {strace} bulkhead run {FLAGS} -- sh -c \"$(cat probe.sh)\" 7< outside
             echo status $?; grep -c 'landlock_restrict_self.*= 0' trace"
        ))
    };
    assert_eq!(traced("").stdout, "ran\nstatus 137\n2\n", "the server and its supervisor each have Landlock");

    // strace counts each thread's calls by themselves.
    let trace = std::fs::read_to_string(world.home.join("trace")).unwrap();
    let mut counts: BTreeMap<(&str, &str), usize> = BTreeMap::new();
    for (thread, rest) in trace.lines().filter_map(|line| line.split_once(' ')) {
        let name = rest.trim_start().split_once('(').map(|(name, _)| name).filter(|name| !name.contains(' '));
        name.into_iter().for_each(|name| *counts.entry((name, thread)).or_default() += 1);
    }
    let mut most: BTreeMap<&str, usize> = BTreeMap::new();
    for ((name, _), count) in
        counts.into_iter().filter(|((name, _), _)| !INFALLIBLE.split_whitespace().any(|it| it == *name))
    {
        most.entry(name).and_modify(|most| *most = count.max(*most)).or_insert(count);
    }
    let faults: Vec<String> = most
        .iter()
        .flat_map(|(name, most)| (1..=*most).map(move |at| format!("{name}:error=ENOMEM:when={at}")))
        .collect();
    assert!(faults.len() > 500, "{most:?}");

    let mut wrong = Vec::new();
    for fault in &faults {
        let start = std::time::Instant::now();
        let seen = traced(&format!("-e inject={fault}")).stdout;
        let lacks_landlock = seen.starts_with("ran") && !seen.ends_with("\n2\n");
        // An init that aborts ends by a fault, which the kernel repeats for ever only while it is traced.
        let hangs = start.elapsed().as_secs() >= PATIENCE && world.sh("tail -n 2 trace | grep SIGSEGV").status != 0;
        if seen.contains("breach") || lacks_landlock || hangs {
            let line = world.sh("grep -m 1 INJECTED trace").stdout;
            wrong.push(format!("{fault}: {line} {seen:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_nothing_is_left(&world);
}

#[test]
fn ten_thousand_launches_of_which_a_third_are_killed_leave_nothing() {
    let world = World::with("mkdir p; echo canary > p/.env");
    let look = "wc -l < /proc/self/mountinfo; find . ! -name 'audit*.jsonl' | sort | cksum";
    let launch = "bulkhead run --write p --allow a.example.test -- true";
    let mut storm = world
        .start(&format!("{launch}; {look}; for _ in $(seq 10); do probe storm 1000 {launch}; done; read _; {look}"));
    let before = [storm.line(), storm.line()];
    let killed: u32 = (0..10).map(|_| storm.line().parse::<u32>().unwrap()).sum();
    assert!(killed > 2000, "only {killed} were still running when they were killed");
    eventually("the last have died", || {
        world.sh("bulkhead stats").ok() == "No server is running." && world.leftovers().is_empty()
    });
    storm.send("");
    assert_eq!([storm.line(), storm.line()], before);
    storm.finish().ok();
    assert_nothing_is_left(&world);
    assert!(!world.audit_log().is_empty());
}

#[test]
fn a_full_disk_a_read_only_home_a_closed_stderr_and_a_stopped_supervisor_lose_nothing() {
    let mut world = World::with("");
    world.write_policy("[servers.s]\nmemory = '64M'");
    world.write("mcp.json", r#"{"mcpServers": {"s": {"command": "cat"}}}"#);
    world.run("--name s", "[ -e ~/kept ] || echo kept > ~/kept; cat ~/kept").ok();
    let (stored, launch) = (
        "find .config .local/share .local/state/bulkhead/bindings mcp.json -type f ! -path '*/reserve/*' | sort | xargs cat | cksum",
        World::launch("--name s", "[ -e ~/kept ] || echo kept > ~/kept; cat ~/kept").replace("exec ", ""),
    );
    let before = world.sh(stored).ok().to_owned();
    let attempt = format!(
        "{launch}; echo $?; bulkhead wrap mcp.json > /dev/null; echo $?; {stored}; jq -e . .local/state/bulkhead/audit.jsonl > /dev/null"
    );
    for (mishap, phrase) in [
        (
            // The reserve would let the server start, so this disk has none left.
            "cp -a . ../copy; rm -r ../copy/.local/share/bulkhead/reserve
             mount -t tmpfs -o size=256k,uid=1000 t .; cd \"$PWD\"; cp -a ../copy/. .; cat /dev/zero > filler || true",
            "No space left",
        ),
        ("mount --bind -o ro . .", "Read-only file system"),
    ] {
        world.prelude = mishap.into();
        let outcome = world.sh(&attempt);
        assert_eq!(outcome.ok(), format!("125\n125\n{before}"));
        outcome.says(0, &[phrase]);
    }
    world.prelude.clear();
    assert_eq!(world.sh(&format!("{launch} 2>&-; {stored}")).ok(), format!("kept\n{before}"));

    let mut server =
        world.start(&World::launch("--name t", "echo ready; read line; echo $line > ~/late; echo saved; cat"));
    server.line();
    server.signal(Signal::SIGSTOP);
    server.send("while stopped");
    assert_eq!(server.line(), "saved");
    drop(server);
    assert_eq!(world.sh("cat .local/share/bulkhead/homes/t-*/late").ok(), "while stopped");
    assert_nothing_is_left(&world);
}
