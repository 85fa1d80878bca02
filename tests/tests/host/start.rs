//! What can go wrong while a server starts.

use bulkhead_tests::{Shell, World};

#[test]
fn a_forbidden_step_is_named_and_the_server_never_runs() {
    let world = World::with("");
    let server = "bulkhead run -- echo ran";
    assert_eq!(world.sh(&format!("probe without reboot {server}")).ok(), "ran");
    for call in
        ["clone3", "unshare", "setns", "mount", "open_tree", "move_mount", "mount_setattr", "pivot_root", "umount2"]
    {
        world.sh(&format!("probe without {call} {server}")).refused(125, &["cannot", "Operation not permitted"]);
    }
    world
        .sh(&format!("probe without clone3 {server}"))
        .refused(125, &["a seccomp filter forbids it", "--runtime bulkhead"]);
    for call in
        ["seccomp", "capset", "setsid", "close_range", "landlock_restrict_self", "landlock_add_rule", "pidfd_open"]
    {
        world.sh(&format!("probe without {call} {server}")).refused(125, &["cannot"]);
    }
    // The limit is that of the test's own user namespace.
    let no_namespaces = format!("unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; {server}'");
    world.sh(&no_namespaces).refused(125, &["user.max_user_namespaces"]);
}

#[test]
fn a_masked_outer_proc_is_named() {
    let mut world = World::with("");
    world.prelude = "while umount -l /proc 2> /dev/null && [ -e /proc/mounts ]; do :; done; mount -t proc proc /proc\n\
                     mount --bind /dev/null /proc/timer_list"
        .into();
    world.sh("bulkhead run -- echo ran").refused(125, &["outer /proc are masked", "--runtime bulkhead"]);
}

#[test]
fn what_is_missing_is_named() {
    let world = World::with(
        "printf '#!/opt/gone/python\\n' > a; printf '#!/usr/bin/env gone-too\\n' > b; printf 'echo ran\\n' > c
         printf '#!/bin/sh\\r\\necho ran\\r\\n' > windows; sed 's,/ld-linux,/no-linux,' /bin/true > d; chmod +x *
         cp /bin/true plain; chmod -x plain",
    );
    let run = |command: &str| world.sh(&format!("bulkhead run -- {command}"));
    run("./a").refused(127, &["/opt/gone/python is missing"]);
    run("./b").refused(127, &["gone-too is missing"]);
    run("./d").refused(127, &["/no-linux", "is missing"]);
    run("./windows").refused(127, &[r"/bin/sh\r is missing"]);
    run("no-such-program").refused(127, &["no-such-program: command not found"]);
    run("./nothing").refused(127, &["nothing does not exist"]);
    run("node gone.js").refused(127, &["gone.js does not exist"]);
    run("./c").refused(126, &["#! line"]);
    run("./plain").refused(126, &["chmod +x"]);
    run("/usr").refused(126, &["cannot run /usr"]);
}

#[test]
fn a_uid_with_no_passwd_entry_and_no_home_runs() {
    let mut world = World::new(54321);
    world.prelude = "mount -t tmpfs tmp /tmp".into();
    for home in ["HOME=/", "HOME=/nonexistent", "-u HOME"] {
        let script = "id -un; grep CapEff /proc/self/status; touch ~/file";
        let outcome = world.sh(&format!("cd /; env {home} bulkhead run -- sh -c '{script}'"));
        assert_eq!(outcome.ok(), "bulkhead\nCapEff:\t0000000000000000");
    }
    world.prelude += "; mkdir -m 777 /tmp/bulkhead-54321";
    world.sh("HOME=/ bulkhead run -- echo ran").refused(125, &["is not a private folder", "XDG_STATE_HOME"]);
}

#[test]
fn the_server_has_temporary_and_cache_folders_whatever_the_callers_are() {
    let mut world = World::with("mkdir tmp; cp /bin/true mine");
    world.prelude = "mount -t tmpfs -o noexec tmp /tmp; mount --bind -o noexec $HOME $HOME".into();
    let script =
        r#"t=$(mktemp -p /tmp); cp /bin/true $t; chmod +x $t; $t; mktemp; mkdir -p ${XDG_CACHE_HOME:-~/.cache}/x"#;
    let launch = World::launch("--env TMPDIR --env XDG_CACHE_HOME", &format!("set -e; {script}"));
    let outcome = world.sh(&format!("export TMPDIR=~/tmp XDG_CACHE_HOME=/var/cache; {launch}"));
    outcome.says(0, &["XDG_CACHE_HOME names a folder that the server cannot write", "mounted noexec", "XDG_DATA_HOME"]);
    assert!(outcome.ok().starts_with(world.home.join("tmp").to_str().unwrap()));
    assert_eq!(world.sh("ls tmp").ok(), "");
    world.sh("bulkhead run -- ./mine").refused(126, &["mine is on a file system that is mounted noexec"]);
}

/// A tree's size can only cost time if the tree is walked, which would show in its access times.
#[test]
fn nothing_below_the_top_of_a_grant_is_looked_at() {
    let world =
        World::with("mkdir -p tree/big/deep; touch tree/big/deep/file; touch -a -d 2001-01-01 tree/big tree/big/deep");
    let years = || world.sh("stat -c %x tree/big tree/big/deep | cut -c1-4 | uniq").ok().to_owned();
    world.run("--write ~/tree", "true").ok();
    assert_eq!(years(), "2001");
    world.sh("find tree").ok();
    assert_ne!(years(), "2001", "the control failed: this file system does not record access times");
}

#[test]
fn pythons_concurrency_works_with_no_network() {
    let world = World::with("");
    world.write(
        "server.py",
        "import asyncio, multiprocessing, os, pty, socket, subprocess, threading
from multiprocessing import shared_memory

async def echo():
    server = await asyncio.start_server(lambda _, out: out.write(b'hi'), '127.0.0.1', 0)
    reader, _ = await asyncio.open_connection('localhost', server.sockets[0].getsockname()[1])
    return await reader.readexactly(2)

if __name__ == '__main__':
    a, b = socket.socketpair()
    threading.Thread(target=a.send, args=(b'x',)).start()
    block = shared_memory.SharedMemory(create=True, size=64)
    block.close(); block.unlink()
    os.close(pty.openpty()[0])
    socket.getaddrinfo(socket.gethostname(), 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
    with multiprocessing.Pool(2) as pool:
        print(asyncio.run(echo()), b.recv(1), pool.map(abs, [-1, -2]), subprocess.call('true'))
",
    );
    assert_eq!(world.sh("bulkhead run -- python3 server.py").ok(), "b'hi' b'x' [1, 2] 0");
}

#[test]
fn fifty_launches_of_one_name_do_not_collide() {
    let world = World::with("mkdir -p project/deep; cp /bin/echo project/deep/; ln -s project/deep link");
    world.write_policy("[servers.same]\nread = ['~/link']");
    let all = world.sh(
        "cd project; for n in $(seq 50); do (bulkhead run --name same -- ~/link/echo ran || echo failed) & done; wait",
    );
    assert_eq!((all.ok(), all.stderr.as_str()), (["ran"; 50].join("\n").as_str(), ""));
    assert_eq!(world.audit_log().len(), 100);
    assert!(world.leftovers().is_empty() && !world.has_processes(), "{:?}", world.leftovers());
    assert_eq!(
        world
            .sh("ls .local/share/bulkhead/homes .local/state/bulkhead/bindings -A | grep -c '^same-\\|tmp[^/]*$'")
            .ok(),
        "2"
    );
}

#[test]
fn without_a_cgroup_only_the_default_limits_lapse() {
    let mut world = World::with("");
    world.take_cgroup_away();
    let lapsed = world.run("", "echo ran");
    lapsed.says(0, &["running without the default limits"]);
    assert_eq!(lapsed.ok(), "ran");
    assert!(world.audit_log()[0]["limits"].is_null());
    for flags in ["--memory 1G", "--pids 100", "--cpus 1"] {
        world.run(flags, "echo ran").refused(125, &["limits were asked for", "--runtime bulkhead"]);
    }
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\nmemory = '2G'");
    world.run("", "echo ran").refused(125, &["limits were asked for"]);
}

#[test]
fn a_start_that_is_refused_or_fails_is_logged_without_its_arguments() {
    let world = World::with("");
    world.run("--name refused --write ~/.config/bulkhead", "made-up-argument").refused(125, &[]);
    world.sh("probe without clone3 bulkhead run --name failed -- echo made-up-argument").refused(125, &[]);
    let steps: Vec<_> =
        world.audited("not_started").iter().map(|it| format!("{} {}", it["server"], it["step"])).collect();
    assert_eq!(steps, [r#""refused" "plan""#, r#""failed" "launch""#]);
    assert!(!world.sh("bulkhead audit --json").ok().contains("made-up"));
}

#[test]
fn a_server_does_not_go_on_without_the_helper_that_logs_for_it() {
    let world = World::with("");
    let mut server = world.server("");
    world.sh(&format!("kill -KILL $(pgrep --newest -P {})", server.pid())).ok();
    assert_eq!(server.await_end().status, 125);
    world.await_saying("the supervisor's helper has ended");
    world.sh("bulkhead stats").ok();
    assert_eq!((world.leftovers(), world.audited("exit").len()), (vec![], 1));
}
