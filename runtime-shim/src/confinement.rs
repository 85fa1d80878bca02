//! Walls for a process of the caller's own, such as a launcher that goes on to read what its container sends.
//!
//! They hold for the calling thread, and for those that it starts later. Threads share their memory, so a process is only
//! as confined as its least confined thread. No ability lets a thread start a process, mount, or trace. Nor can it
//! use `openat2`, whose flags no filter can see.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompArgBuilder, LinuxSeccompOperator, LinuxSyscall,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

use crate::landlock;
use crate::seccomp::Filter;

/// What a thread may do, beside using its memory, its descriptors and the clock, starting threads, and `stat`.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Ability {
    /// Talk to a [`crate::helper`], and signal and reap the processes for which it has a descriptor.
    Helper,
    /// Open files to read them.
    ReadFiles,
    /// Watch folders for changes.
    WatchFiles,
    /// Also make, change and remove files.
    WriteFiles,
    /// Accept connections at the sockets that it has.
    Accept,
    /// Listen at new Unix sockets.
    ListenLocally,
    /// TCP and UDP, but no Unix socket, since a service there could run a program for it.
    Internet,
    /// The size and the mode of a terminal.
    Terminal,
    /// Answer for a seccomp filter, read the memory of the process that asks, and follow paths without opening a file.
    Observe,
}

/// Where a thread may open files, if the kernel has Landlock. A path that does not exist is passed over.
#[derive(Default)]
pub struct Places {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub may_list_any_folder: bool,
}

/// No other process of this user can then read its memory or its environment, and it leaves no core dump.
pub fn hide_memory() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot hide this process's memory")
}

/// Without `places` there is no Landlock, under which a thread could not read another process's memory.
pub fn confine_thread(abilities: &[Ability], places: Option<&Places>) -> Result<()> {
    let confine = || {
        let filter = Filter::compile(&profile(abilities)?)?;
        drop_capabilities()?;
        set_no_new_privs(true)?;
        if let Some(places) = places {
            landlock::restrict_to(&places.read, &places.write, places.may_list_any_folder)?;
        }
        filter.load().map(drop)
    };
    confine().context("cannot confine Bulkhead's own process")
}

/// Root keeps what it needs to read its grants, and to forward a low port.
fn drop_capabilities() -> Result<()> {
    let kept = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH | CapabilitySet::NET_BIND_SERVICE;
    let mut sets = capabilities(None)?;
    sets.effective &= kept;
    sets.permitted &= kept;
    sets.inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, sets)?)
}

const FOR_ALL: &str = "\
    brk madvise mmap mprotect mremap munmap \
    exit exit_group futex restart_syscall rseq sched_getaffinity sched_yield set_robust_list \
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack \
    clock_gettime clock_nanosleep gettimeofday nanosleep time \
    getcwd getegid geteuid getgid getpid getrandom gettid getuid sysinfo uname \
    close getdents64 lseek poll ppoll pread64 read readv write writev \
    epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 \
    access faccessat faccessat2 fstat fstatfs lstat newfstatat readlink readlinkat stat statfs statx";
const FOR_SOCKETS: &str = "accept accept4 getpeername getsockname getsockopt recvfrom setsockopt shutdown";

/// The flags by which `open` would change a file.
const CHANGING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;

#[derive(Default)]
struct Allowed(Vec<LinuxSyscall>);

impl Allowed {
    fn add(&mut self, names: &str, conditions: Vec<LinuxSeccompArg>) {
        let mut rule = LinuxSyscall::default();
        rule.set_names(names.split_whitespace().map(Into::into).collect()).set_action(LinuxSeccompAction::ScmpActAllow);
        rule.set_args(Some(conditions));
        self.0.push(rule);
    }

    fn always(&mut self, names: &str) {
        self.add(names, Vec::new());
    }

    /// For a call whose argument at `index` is one of `values`.
    fn with_one_of<T: Copy + TryInto<u32>>(&mut self, name: &str, index: usize, values: &[T]) -> Result<()> {
        for value in values {
            let value: u32 = (*value).try_into().ok().context("a constant does not fit")?;
            self.add(name, vec![has_bits(index, -1, value.cast_signed())?]);
        }
        Ok(())
    }

    fn opening(&mut self, mask: i32, flags: i32) -> Result<()> {
        self.add("open", vec![has_bits(1, mask, flags)?]);
        self.add("openat", vec![has_bits(2, mask, flags)?]);
        Ok(())
    }
}

/// Only the lower half of an argument counts, as it does for the kernel in each of these calls.
fn has_bits(index: usize, mask: i32, bits: i32) -> Result<LinuxSeccompArg> {
    let condition = LinuxSeccompArgBuilder::default().index(index).op(LinuxSeccompOperator::ScmpCmpMaskedEq);
    Ok(condition.value(mask.cast_unsigned()).value_two(bits.cast_unsigned()).build()?)
}

fn profile(abilities: &[Ability]) -> Result<LinuxSeccomp> {
    let mut allowed = Allowed::default();
    allowed.always(FOR_ALL);
    // The kernel gives a thread no new user or pid namespace, and so it can have no other.
    allowed.add("clone", vec![has_bits(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?]);
    allowed.with_one_of("tgkill", 0, &[std::process::id()])?;
    allowed.with_one_of("prlimit64", 0, &[0])?;
    allowed.with_one_of("prctl", 0, &[libc::PR_SET_NAME])?;
    let for_own_descriptors = [libc::F_DUPFD_CLOEXEC, libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_SETFL];
    allowed.with_one_of("fcntl", 1, &for_own_descriptors)?;
    allowed.with_one_of("ioctl", 1, &[libc::FIONBIO, libc::FIONREAD])?;
    for ability in abilities {
        allow(*ability, &mut allowed)?;
    }

    // Its flags are out of a filter's sight. The C library falls back to `clone`.
    let mut absent = LinuxSyscall::default();
    absent.set_names(vec!["clone3".into()]).set_action(LinuxSeccompAction::ScmpActErrno);
    absent.set_errno_ret(Some(libc::ENOSYS.cast_unsigned()));
    allowed.0.push(absent);
    let mut profile = LinuxSeccomp::default();
    profile.set_default_action(LinuxSeccompAction::ScmpActErrno).set_syscalls(Some(allowed.0));
    Ok(profile)
}

fn allow(ability: Ability, allowed: &mut Allowed) -> Result<()> {
    const SOCKET_TYPE: i32 = 0xf;
    match ability {
        Ability::Helper => allowed.always("memfd_create pidfd_send_signal recvmsg sendmsg waitid"),
        Ability::ReadFiles => allowed.opening(CHANGING, libc::O_RDONLY)?,
        Ability::WatchFiles => allowed.always("inotify_add_watch inotify_init1 inotify_rm_watch"),
        Ability::WriteFiles => {
            // Before Linux 6.2, Landlock would not keep it from emptying a file.
            allowed.opening(libc::O_TRUNC, 0)?;
            allowed.always("flock mkdir mkdirat rename renameat renameat2 rmdir unlink unlinkat");
        }
        Ability::Accept => {
            allowed.always(FOR_SOCKETS);
            // With this flag it would connect.
            allowed.add("sendto", vec![has_bits(3, libc::MSG_FASTOPEN, 0)?]);
        }
        Ability::ListenLocally => {
            allowed.always("bind listen");
            allowed
                .add("socket", vec![has_bits(0, -1, libc::AF_UNIX)?, has_bits(1, SOCKET_TYPE, libc::SOCK_SEQPACKET)?]);
        }
        Ability::Internet => {
            allowed.always(FOR_SOCKETS);
            allowed.always("bind connect listen pipe2 recvmsg sendmmsg sendmsg sendto splice");
            let (stream, datagram) = (libc::SOCK_STREAM, libc::SOCK_DGRAM);
            for family in [libc::AF_INET, libc::AF_INET6] {
                for (kind, protocol) in
                    [(stream, 0), (stream, libc::IPPROTO_TCP), (datagram, 0), (datagram, libc::IPPROTO_UDP)]
                {
                    let conditions =
                        [has_bits(0, -1, family)?, has_bits(1, SOCKET_TYPE, kind)?, has_bits(2, -1, protocol)?];
                    allowed.add("socket", conditions.into());
                }
            }
            // `getaddrinfo` asks for the machine's addresses.
            allowed.add("socket", vec![has_bits(0, -1, libc::AF_NETLINK)?, has_bits(2, -1, libc::NETLINK_ROUTE)?]);
            // For a name server whose address names an interface.
            allowed.with_one_of("ioctl", 1, &[libc::SIOCGIFINDEX])?;
            allowed.with_one_of("fcntl", 1, &[libc::F_GETPIPE_SZ, libc::F_SETPIPE_SZ])?;
        }
        Ability::Terminal => {
            let for_modes = [libc::TCGETS, libc::TCGETS2, libc::TCSETS, libc::TCSETS2];
            allowed.with_one_of("ioctl", 1, &for_modes)?;
            allowed.with_one_of("ioctl", 1, &[libc::TIOCGWINSZ, libc::TIOCSWINSZ])?;
        }
        Ability::Observe => {
            allowed.always("getxattr process_vm_readv");
            let for_listener =
                [libc::SECCOMP_IOCTL_NOTIF_RECV, libc::SECCOMP_IOCTL_NOTIF_SEND, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS];
            allowed.with_one_of("ioctl", 1, &for_listener)?;
            allowed.opening(libc::O_PATH, libc::O_PATH)?;
            allowed.opening(CHANGING | libc::O_DIRECTORY, libc::O_DIRECTORY)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SendFlags, SocketType, netlink, sendto, socket};

    use super::{Ability, confine_thread};

    /// Runs `attempt` in a new thread, which is confined if it has `abilities`.
    fn is_let_through(abilities: Option<&[Ability]>, attempt: impl FnOnce() -> rustix::io::Result<()> + Send) -> bool {
        let confined_attempt = || {
            if let Some(abilities) = abilities {
                confine_thread(abilities, None).unwrap();
            }
            attempt() != Err(Errno::PERM)
        };
        std::thread::scope(|scope| scope.spawn(confined_attempt).join().unwrap())
    }

    #[test]
    fn an_ability_makes_only_its_own_kinds_of_socket() {
        let kinds = [
            (AddressFamily::INET, SocketType::STREAM, None, Some(Ability::Internet)),
            (AddressFamily::INET, SocketType::DGRAM, None, Some(Ability::Internet)),
            (AddressFamily::INET, SocketType::SEQPACKET, None, None),
            (AddressFamily::NETLINK, SocketType::RAW, None, Some(Ability::Internet)),
            (AddressFamily::NETLINK, SocketType::RAW, Some(netlink::GENERIC), None),
            (AddressFamily::UNIX, SocketType::SEQPACKET, None, Some(Ability::ListenLocally)),
            (AddressFamily::UNIX, SocketType::STREAM, None, None),
            (AddressFamily::UNIX, SocketType::DGRAM, None, None),
        ];
        for (family, kind, protocol, owner) in kinds {
            let make = || socket(family, kind, protocol).map(drop);
            assert!(is_let_through(None, make), "the control: {family:?} {kind:?}");
            for ability in [Ability::Accept, Ability::ListenLocally, Ability::Internet] {
                assert_eq!(is_let_through(Some(&[ability]), make), owner == Some(ability), "{family:?} {kind:?}");
            }
        }
    }

    #[test]
    fn a_thread_that_only_accepts_cannot_connect_by_sending() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, flags) =
            (listener.local_addr().unwrap(), SendFlags::from_bits_retain(libc::MSG_FASTOPEN.cast_unsigned()));
        for (ability, may_connect) in [(Ability::Internet, true), (Ability::Accept, false)] {
            let unconnected = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
            let connect = || sendto(&unconnected, b"x", flags, &address).map(drop);
            assert_eq!(is_let_through(Some(&[ability]), connect), may_connect);
        }
    }
}
