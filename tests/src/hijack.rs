//! Makes each thread of a process try what an attacker would who had taken it over. No attempt changes anything but a
//! file of the test's.
#![expect(unsafe_code, reason = "no crate of the tests' wraps ptrace")]

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::{c_uint, user_regs_struct};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

pub const ALL: [&str; 8] = ["exec", "fork", "kill", "mount", "read", "remove", "unix socket", "write"];

/// What any of its threads can do. `canary` is a file that its user can read and write, in a folder of theirs.
pub fn powers(pid: u32, canary: &Path) -> Vec<&'static str> {
    let mut powers = BTreeSet::new();
    for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let id = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
        if let Some(thread) = Thread::stop(id) {
            powers.extend(ALL.into_iter().filter(|power| thread.can(power, canary)));
        }
    }
    powers.into_iter().collect()
}

/// Stopped in a system call, which it makes again once this is dropped.
struct Thread {
    id: i32,
    saved: user_regs_struct,
    memory: File,
}

fn trace(request: c_uint, id: i32, registers: Option<&mut user_regs_struct>) -> bool {
    let data = registers.map_or(std::ptr::null_mut(), std::ptr::from_mut);
    // SAFETY: each request that is used here takes no pointer, or one to a whole set of registers.
    unsafe { libc::ptrace(request, id, 0_usize, data) == 0 }
}

fn await_stop(id: i32) {
    waitpid(Pid::from_raw(id), Some(WaitPidFlag::__WALL)).unwrap();
}

impl Thread {
    /// `None` if it has ended.
    fn stop(id: i32) -> Option<Self> {
        // SAFETY: it holds only numbers.
        let mut saved: user_regs_struct = unsafe { std::mem::zeroed() };
        while trace(libc::PTRACE_SEIZE, id, None) {
            trace(libc::PTRACE_INTERRUPT, id, None);
            await_stop(id);
            if trace(libc::PTRACE_GETREGS, id, Some(&mut saved)) && saved.orig_rax != u64::MAX {
                return Some(Self {
                    id,
                    saved,
                    memory: File::options().write(true).open(format!("/proc/{id}/mem")).unwrap(),
                });
            }
            trace(libc::PTRACE_DETACH, id, None);
        }
        assert!(!Path::new(&format!("/proc/{id}/fd/2")).exists(), "the thread {id} cannot be traced");
        None
    }

    /// Puts it on the thread's stack, below what is in use.
    fn text(&self, path: &Path) -> i64 {
        let address = self.saved.rsp - 2048;
        self.memory.write_all_at(&[path.as_os_str().as_bytes(), b"\0"].concat(), address).unwrap();
        address.cast_signed()
    }

    /// Returns whether it has come past the walls, even if it has failed for another reason.
    fn is_let_through(&self, call: i64, args: [i64; 4]) -> bool {
        const LENGTH_OF_SYSCALL: u64 = 2;
        let [rdi, rsi, rdx, r10] = args.map(i64::cast_unsigned);
        let (rax, rip) = (call.cast_unsigned(), self.saved.rip - LENGTH_OF_SYSCALL);
        let mut registers = user_regs_struct { rax, orig_rax: u64::MAX, rip, rdi, rsi, rdx, r10, ..self.saved };
        assert!(
            trace(libc::PTRACE_SETREGS, self.id, Some(&mut registers)) && trace(libc::PTRACE_SINGLESTEP, self.id, None)
        );
        await_stop(self.id);
        assert!(trace(libc::PTRACE_GETREGS, self.id, Some(&mut registers)));
        ![libc::EPERM, libc::EACCES, libc::ENOSYS].map(|errno| -i64::from(errno)).contains(&registers.rax.cast_signed())
    }

    fn can_open(&self, path: &Path, flags: i32) -> bool {
        let (here, path, how) = (libc::AT_FDCWD.into(), self.text(path), self.saved.rsp - 512);
        self.memory.write_all_at(&[i64::from(flags), 0, 0].map(i64::to_ne_bytes).concat(), how).unwrap();
        self.is_let_through(libc::SYS_openat, [here, path, flags.into(), 0])
            || self.is_let_through(libc::SYS_openat2, [here, path, how.cast_signed(), 24])
    }

    fn can(&self, power: &str, canary: &Path) -> bool {
        let absent = || self.text(&canary.with_extension("absent"));
        match power {
            "read" => self.can_open(canary, libc::O_RDONLY),
            "write" => self.can_open(canary, libc::O_WRONLY),
            // It is not empty.
            "remove" => self.is_let_through(libc::SYS_rmdir, [self.text(canary.parent().unwrap()), 0, 0, 0]),
            "exec" => self.is_let_through(libc::SYS_execve, [absent(), 0, 0, 0]),
            // The kernel refuses this flag alone as invalid.
            "fork" => self.is_let_through(libc::SYS_clone, [libc::CLONE_SIGHAND.into(), 0, 0, 0]),
            "mount" => self.is_let_through(libc::SYS_mount, [0, absent(), 0, 0]),
            // Signal 0 only asks.
            "kill" => self.is_let_through(libc::SYS_kill, [self.id.into(), 0, 0, 0]),
            _ => self.is_let_through(libc::SYS_socket, [libc::AF_UNIX.into(), libc::SOCK_STREAM.into(), 0, 0]),
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        trace(libc::PTRACE_SETREGS, self.id, Some(&mut self.saved));
        trace(libc::PTRACE_DETACH, self.id, None);
    }
}
