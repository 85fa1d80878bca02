//! The walls between a server and the kernel.

use bulkhead_tests::{Shell, World};
use libc::{EBADF, ENOSYS, EPERM};

#[test]
fn every_namespace_is_new_and_no_privilege_is_left() {
    World::each_user(|world| {
        let script = "cd /proc/self/ns; readlink user pid mnt net ipc uts cgroup";
        let both = world.sh(&format!("({script}); {}", World::launch("", script)));
        assert_eq!(both.ok().lines().collect::<std::collections::HashSet<_>>().len(), 14);
        for pid in ["1", "self"] {
            let status = world
                .run("", &format!("grep -E '^(Cap|NoNewPrivs|Seccomp:|NSsid)' /proc/{pid}/status | cut -f2 | xargs"));
            assert_eq!(status.ok(), format!("1 {}1 2", "0000000000000000 ".repeat(5)));
        }
        assert_eq!(world.run("", "cut -d: -f3 /proc/self/cgroup | uniq").ok(), "/");
    });
}

/// Bare, each call gets as far as the kernel's check of its arguments, or succeeds.
#[test]
fn dangerous_calls_fail_with_an_error_and_do_not_kill() {
    let world = World::new(0);
    let (new_user, high_bits) = (i64::from(libc::CLONE_NEWUSER), 1_i64 << 32);
    let calls: &[(&[i64], i32)] = &[
        (&[libc::SYS_unshare, new_user], EPERM),
        (&[libc::SYS_clone, new_user | i64::from(libc::CLONE_FS)], EPERM),
        (&[libc::SYS_clone3, 0, 0], ENOSYS),
        (&[libc::SYS_setns, -1], EPERM),
        (&[libc::SYS_mount], EPERM),
        (&[libc::SYS_open_tree, -1], EPERM),
        (&[libc::SYS_ptrace, 2, -1], EPERM),
        (&[libc::SYS_process_vm_readv, -1], EPERM),
        (&[libc::SYS_pidfd_getfd, -1], EPERM),
        (&[libc::SYS_bpf, -1], EPERM),
        (&[libc::SYS_keyctl, -1], EPERM),
        (&[libc::SYS_io_uring_setup], EPERM),
        (&[libc::SYS_perf_event_open], EPERM),
        (&[libc::SYS_userfaultfd, -1], EPERM),
        (&[libc::SYS_socket, 17, 99], EPERM),
        (&[libc::SYS_socket, 38, 99], EPERM),
        (&[libc::SYS_socket, 40 | high_bits, 99], EPERM),
        (&[libc::SYS_socket, 16, 99, 12], EPERM),
        (&[libc::SYS_socket, 2, 1, 999], EPERM),
        (&[libc::SYS_ioctl, -1, 0x5412], EPERM),
        (&[libc::SYS_ioctl, -1, 0x5412 | high_bits], EPERM),
        (&[libc::SYS_ioctl, -1, 0x541c], EPERM),
        (&[libc::SYS_ioctl, -1, 0x541c - high_bits], EPERM),
    ];
    let command =
        |numbers: &[i64]| format!("probe syscall {}", numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(" "));
    for (numbers, errno) in calls {
        assert_eq!(world.sh(&format!("bulkhead run -- {}", command(numbers))).ok(), errno.to_string(), "{numbers:?}");
        assert_ne!(world.sh(&command(numbers)).ok(), errno.to_string(), "the control failed: {numbers:?}");
    }
    for request in [0x5411, 0x5413, 0x541b, 0x541d, 0x8004_5430 - high_bits] {
        assert_eq!(
            world.sh(&format!("bulkhead run -- {}", command(&[libc::SYS_ioctl, -1, request]))).ok(),
            EBADF.to_string()
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_abi_is_closed() {
    let world = World::with("");
    world.sh("probe i386").ok();
    world.sh("bulkhead run -- probe i386").says(1, &["the 32-bit ABI is closed"]);
}

#[test]
fn root_can_write_no_kernel_setting_and_sees_no_keys() {
    let world = World::new(0);
    for probe in [
        "test -w /proc/sys/kernel/core_pattern",
        "test -w /proc/irq/default_smp_affinity",
        "grep -q . /proc/timer_list",
    ] {
        world.assert_wall("", probe);
    }
}
