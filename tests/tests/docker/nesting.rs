use bulkhead_tests::Shell;
use bulkhead_tests::docker::{self, Container, HOOKED};
use bulkhead_tests::quote;

/// All that a container's creator can take away, short of --privileged.
const LOOSENED: &str = "--cap-add SYS_ADMIN --cgroupns host --security-opt seccomp=unconfined \
                        --security-opt apparmor=unconfined --security-opt systempaths=unconfined";

#[test]
fn without_the_hook_or_without_nesting_no_server_starts() {
    let bulkhead = "-v $BIN/bulkhead:/usr/bin/bulkhead:ro";
    for runtime in ["", "--runtime no-nesting"] {
        let outcome = docker::run(&format!("{runtime} {bulkhead}"), "bulkhead run -- echo ran");
        outcome.refused(125, &["a seccomp filter forbids it", "--runtime bulkhead"]);
    }
}

#[test]
fn root_cannot_raise_the_containers_limits() {
    let raise =
        "for f in memory.memsw.limit_in_bytes memory.limit_in_bytes memory.max; do [ ! -e $f ] || echo 1G > $f; done";
    let in_own_mount = format!("mount -t cgroup -o memory c /mnt || mount -t cgroup2 c /mnt; cd /mnt && {raise}");
    let attempts = format!(
        "unshare -UrCm sh -c {}
         own=$(grep -E ':memory:|^0::' /proc/self/cgroup | head -1 | cut -d: -f3 | sed 's,/bulkhead/agent,,')
         mount -o remount,bind,rw /sys/fs/cgroup
         for d in /sys/fs/cgroup$own /sys/fs/cgroup/memory /run/bulkhead/cgroup /run/bulkhead/cgroup/memory /run/bulkhead/cgroup/*/..; do (cd -P $d && {raise}); done",
        quote(in_own_mount)
    );
    let hog_status = |flags: &str| {
        let container = Container::new(&format!("{flags} --memory 128M --memory-swap 128M"));
        // Through `exec`, which the runtime would put into the engine's own cgroup.
        container.exec("", &format!("({attempts}) 2> /dev/null; probe hog 256")).status
    };
    assert_eq!(hog_status(LOOSENED), 0);
    assert_eq!(hog_status(HOOKED), 137);
    assert_eq!(hog_status(&format!("{HOOKED} {LOOSENED}")), 137);
    let first_process = format!("({attempts}) 2> /dev/null; probe hog 256");
    assert_eq!(
        docker::run(&format!("{HOOKED} {LOOSENED} --memory 128M --memory-swap 128M"), &first_process).status,
        137
    );
}

#[test]
fn root_reaches_no_writable_proc_sys() {
    let nested = "for o in rw ro; do mount -t proc -o $o proc /mnt && mount -o remount,rw /mnt; \
                  test -w /mnt/sys/kernel/core_pattern && echo nested; done; umount -l /run/bulkhead /proc/sys; \
                  test -w /proc/sys/kernel/core_pattern && echo uncovered";
    let probe = format!(
        "test -w /proc/sys/kernel/core_pattern && echo direct; unshare -Urpfm sh -c {} 2> /dev/null; ls /run/bulkhead/proc 2> /dev/null; true",
        quote(nested)
    );
    assert!(docker::run(LOOSENED, &probe).ok().starts_with("direct\nnested"));
    assert_eq!(docker::run(HOOKED, &probe).ok(), "");
    assert_eq!(docker::run(&format!("{HOOKED} {LOOSENED}"), &probe).ok(), "");
    assert_eq!(
        docker::run(HOOKED, "unshare -Urpfm sh -c 'mount -t proc -o ro proc /mnt && ls -d /mnt/1'").ok(),
        "/mnt/1"
    );
}

/// Without the hook, each call gets as far as the kernel's check of its arguments.
#[test]
fn network_code_that_no_sandbox_needs_is_closed_again() {
    let (socket, option) = (libc::SYS_socket, libc::SYS_setsockopt);
    let closed = [
        format!("{socket} 17 99"),
        format!("{socket} {} 99", 17_i64 | 1 << 32),
        format!("{socket} 15 99"),
        format!("{socket} 16 99 12"),
        format!("{socket} 16 99 6"),
        format!("{option} -1 0 64"),
        format!("{option} -1 {} 64", 1_i64 << 32),
        format!("{option} -1 0 17"),
        format!("{option} -1 0 128"),
        format!("{option} -1 41 64"),
        format!("{} 0 0", libc::SYS_io_uring_setup),
    ];
    let open = [
        format!("{socket} 10 99"),
        format!("{socket} 16 99 0"),
        format!("{option} -1 1 2"),
        format!("{option} -1 6 1"),
        format!("{option} -1 41 26"),
    ];
    let denied = |flags: &str, calls: &[String]| {
        let script: String = calls.iter().map(|call| format!("probe syscall {call};")).collect();
        docker::run(flags, &script).ok().lines().filter(|errno| *errno == "1").count()
    };
    let unconfined = "--security-opt seccomp=unconfined";
    assert_eq!(denied(unconfined, &closed), 0);
    for flags in [HOOKED.to_owned(), format!("{HOOKED} {unconfined}")] {
        assert_eq!((denied(&flags, &closed), denied(&flags, &open)), (closed.len(), 0), "{flags}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_abi_is_closed() {
    docker::run("", "probe i386").ok();
    assert_ne!(docker::run(HOOKED, "probe i386").status, 0);
}

#[test]
fn a_mask_is_put_back_in_a_container() {
    let container = Container::new(&format!("{HOOKED} --user 1000"));
    container.sh("mkdir p; echo made-up > p/.env").ok();
    let mut server = container.start("exec bulkhead run --write p -- sh");
    assert_eq!(server.ask("cat p/.env"), "");
    container.sh("sed -i s/$/2/ p/.env; test -s p/.env").ok();
    bulkhead_tests::eventually("it is masked again", || server.ask("stat -c %s p/.env") == "0");
    server.finish().ok();
}
