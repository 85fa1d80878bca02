//! The system calls that no crate wraps safely. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_long, c_uint};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

#[derive(Default)]
#[repr(C)]
struct CloneArgs {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

/// Proof that this process had one thread. It is for use straight away, here or in a copy that [`spawn`] has made.
#[derive(Clone, Copy)]
pub struct SingleThreaded(());

impl SingleThreaded {
    pub fn check() -> io::Result<Self> {
        const LINKS_WITH_ONE_THREAD: u64 = 3;
        if std::os::unix::fs::MetadataExt::nlink(&std::fs::metadata("/proc/self/task")?) != LINKS_WITH_ONE_THREAD {
            return Err(io::Error::other("a container can only be launched before any thread is started"));
        }
        Ok(Self(()))
    }
}

/// Runs `child` in a copy of this process, in new namespaces and in `cgroup` (v2), and returns its pid and pidfd.
/// The copy exits with the status that `child` returns, and runs no destructor.
pub fn spawn(
    _: SingleThreaded,
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce() -> u8,
) -> io::Result<(i32, OwnedFd)> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: RawFd = -1;
    let args = CloneArgs {
        flags: u64::from((namespaces.bits() | libc::CLONE_PIDFD).cast_unsigned())
            | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
        pidfd: (&raw mut pidfd).expose_provenance() as u64,
        // A sibling gets ours.
        exit_signal: if namespaces.contains(CloneFlags::CLONE_PARENT) {
            0
        } else {
            libc::SIGCHLD.cast_unsigned().into()
        },
        cgroup: cgroup.map_or(0, |fd| fd.as_raw_fd().cast_unsigned().into()),
        ..CloneArgs::default()
    };
    // SAFETY: `args` and `pidfd` outlive the call. Without CLONE_VM this is a fork, and with one thread no lock is held
    // in the copy, so it may allocate.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>()) })?;
    if pid == 0 {
        // A panic must not unwind into the caller's frames, which belong to the parent.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(u8::MAX);
        // SAFETY: `_exit` takes no pointer and does not return.
        unsafe { libc::_exit(status.into()) }
    }
    // SAFETY: the kernel has just stored a new descriptor here, and nothing else owns it.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    Ok((pid.try_into().map_err(io::Error::other)?, pidfd))
}

/// Runs `child` in a plain copy of this process, and returns its pid. Unlike [`spawn`], this works under any filter.
pub fn fork(_: SingleThreaded, child: impl FnOnce() -> u8) -> io::Result<i32> {
    // SAFETY: with one thread no lock is held in the copy, so it may allocate.
    let pid = unsafe { libc::fork() };
    if checked(pid.into())? == 0 {
        // A panic must not unwind into the caller's frames, which belong to the parent.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(u8::MAX);
        // SAFETY: `_exit` takes no pointer and does not return.
        unsafe { libc::_exit(status.into()) }
    }
    Ok(pid)
}

/// Gives the heap's unused pages back to the kernel. Only glibc keeps them.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointer, and touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Takes the pages of the program's read-only segments out of this process. A later access maps them again from the file.
pub fn unmap_program() {
    unsafe extern "C" fn unmap(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
        const NO_FURTHER_OBJECT: libc::c_int = 1;
        // SAFETY: the C library passes a description that is valid during this call.
        let object = unsafe { &*object };
        // SAFETY: that has the address and the number of the object's headers, which stay mapped.
        let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        // SAFETY: takes no pointer. Unlike rustix, it makes no system call, which a filter could refuse.
        let page = unsafe { libc::getauxval(libc::AT_PAGESZ) };
        for segment in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let address = object.dlpi_addr + segment.p_vaddr;
            let (start, end) = (address.next_multiple_of(page), (address + segment.p_filesz) / page * page);
            // SAFETY: these whole pages have never been written, so the file has the same bytes.
            unsafe { libc::syscall(libc::SYS_madvise, start, end.saturating_sub(start), libc::MADV_DONTNEED) };
        }
        NO_FURTHER_OBJECT
    }
    // SAFETY: `unmap` does not use the second pointer. The first object is the program itself.
    unsafe { libc::dl_iterate_phdr(Some(unmap), std::ptr::null_mut()) };
}

/// Closes every descriptor in `first..=last`. Only for the child of [`spawn`], which drops none of their owners.
pub fn close_range(first: c_uint, last: c_uint) -> io::Result<()> {
    if first > last {
        return Ok(());
    }
    // SAFETY: takes no pointer. The objects that own these descriptors are never used or dropped again.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

/// Overwrites the environment that this process was started with. Only for the child of [`spawn`].
pub fn erase_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: the child has one thread, so nothing changes `environ` meanwhile.
    let mut entry = unsafe { environ };
    while !entry.is_null() {
        // SAFETY: `entry` points into the array, which ends with a null pointer.
        let text = unsafe { entry.read() };
        if text.is_null() {
            break;
        }
        // SAFETY: every entry is a string that ends with NUL.
        let length = unsafe { libc::strlen(text) };
        // SAFETY: the strings are writable, and Rust holds no reference to them.
        unsafe { text.write_bytes(0, length) };
        entry = entry.wrapping_add(1);
    }
}

/// Overwrites the launcher's arguments, which anybody inside could read in `/proc/1/cmdline`. Only for the child of
/// [`spawn`]. A second call finds shorter strings, and so stays within them.
pub fn erase_arguments() {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: the C library has set it to the first argument, and nothing changes it.
    let mut text = unsafe { program_invocation_name };
    for index in 0..std::env::args_os().len() {
        // SAFETY: the kernel lays the arguments out one after another, and each ends with NUL.
        let length = unsafe { libc::strlen(text) };
        if index > 0 {
            // SAFETY: the strings are writable, and Rust holds no reference to them.
            unsafe { text.write_bytes(0, length) };
        }
        text = text.wrapping_add(length + 1);
    }
}

pub fn restore_default_action(signal: Signal) -> io::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    Ok(())
}

/// Adds `attributes` to the mount whose root is `mount`, and sets its propagation unless that is empty. It never clears
/// an attribute, apart from the choice of access times.
pub fn restrict_mount(
    mount: BorrowedFd,
    attributes: MountAttrFlags,
    propagation: MountPropagationFlags,
    recursive: bool,
) -> io::Result<()> {
    let times = MountAttrFlags::MOUNT_ATTR__ATIME;
    let request = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: if attributes.intersects(times) { times.bits().into() } else { 0 },
        propagation: propagation.difference(MountPropagationFlags::REC).bits().into(),
        userns_fd: 0,
    };
    change_mount(mount, &request, recursive)
}

pub fn map_ids_of_mount(mount: BorrowedFd, user_namespace: BorrowedFd, recursive: bool) -> io::Result<()> {
    let userns_fd = user_namespace.as_raw_fd().cast_unsigned().into();
    let request = libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd };
    change_mount(mount, &request, recursive)
}

fn change_mount(mount: BorrowedFd, request: &libc::mount_attr, recursive: bool) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(request));
    // SAFETY: the path and `request` outlive the call, and `size` is that of `request`.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const *request, size) })
        .map(drop)
}

pub fn set_scheduler(attributes: &libc::sched_attr) -> io::Result<()> {
    let mut own =
        libc::sched_attr { size: size_of_val(attributes).try_into().map_err(io::Error::other)?, ..*attributes };
    // SAFETY: `own` outlives the call and states its own size. The kernel may write that field, and no other.
    checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut own, 0) }).map(drop)
}

pub fn set_io_priority(priority: c_long) -> io::Result<()> {
    const IOPRIO_WHO_PROCESS: c_long = 1;
    // SAFETY: takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, priority) }).map(drop)
}

/// `nodes` has a bit for each node.
pub fn set_memory_policy(mode: i32, nodes: &[u64]) -> io::Result<()> {
    // SAFETY: the kernel reads no more than the stated number of bits, all of which are in `nodes`.
    checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, nodes.as_ptr(), nodes.len() * 64) }).map(drop)
}

/// Returns the listener, if `flags` ask for one.
pub fn load_seccomp_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<Option<OwnedFd>> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let filter = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `filter` and the `len` instructions behind it, which outlive the call.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter) };
    if flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 {
        return checked(result).map(|_| None);
    }
    // SAFETY: with this flag the call returns a new descriptor.
    unsafe { new_descriptor(result) }.map(Some)
}

/// # Safety
///
/// `result` must come straight from a call that returns a descriptor which nothing else owns.
unsafe fn new_descriptor(result: c_long) -> io::Result<OwnedFd> {
    let number = checked(result)?.try_into().map_err(io::Error::other)?;
    // SAFETY: as the caller promises.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

pub fn receive_notification(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut request = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: the request's number has the size of `request` in it, and the kernel writes no more.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) }.into())?;
    Ok(request)
}

/// Has the caller and its listener take turns on one processor. It fails before Linux 6.6.
pub fn wake_listener_synchronously(listener: BorrowedFd) -> io::Result<()> {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) }.into())
        .map(drop)
}

/// The call either goes on, or fails with EPERM.
pub fn answer_notification(listener: BorrowedFd, id: u64, goes_on: bool) -> io::Result<()> {
    let answer =
        libc::seccomp_notif_resp { id, val: 0, error: if goes_on { 0 } else { -libc::EPERM }, flags: goes_on.into() };
    // SAFETY: the request's number has the size of `answer` in it, and the kernel only reads that.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) }.into())
        .map(drop)
}

/// Takes any number, since no crate's type has the real-time signals.
pub fn send_signal(pidfd: BorrowedFd, number: i32) -> io::Result<()> {
    // SAFETY: the only pointer is null, which the call accepts.
    checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), number, 0_usize, 0) }).map(drop)
}

pub fn landlock_version() -> io::Result<c_long> {
    const ASK_FOR_VERSION: c_uint = 1;
    // SAFETY: the only pointer is null, as this flag requires.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_FOR_VERSION) })
}

pub fn take_32_bit_personality() -> io::Result<()> {
    const PER_LINUX32: libc::c_ulong = 8;
    // SAFETY: takes no pointer, and changes only what `uname` reports.
    checked(unsafe { libc::personality(PER_LINUX32) }.into()).map(drop)
}

pub fn join_new_session_keyring() -> io::Result<()> {
    // SAFETY: the only pointer is null, which asks for a keyring without a name.
    match checked(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0_usize) }) {
        // Where the call is absent or filtered out, the process cannot use the launcher's keys either.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => Ok(()),
        other => other.map(drop),
    }
}

/// Makes the eBPF `program` decide, beside any others, which devices a v2 cgroup may use.
pub fn attach_device_filter(cgroup: BorrowedFd, program: &[u64]) -> io::Result<()> {
    const LOAD: (u32, u32) = (5, 15); // BPF_PROG_LOAD, BPF_PROG_TYPE_CGROUP_DEVICE
    const ATTACH: (u32, u32, u32) = (8, 6, 2); // BPF_PROG_ATTACH, BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI
    #[repr(C)]
    struct Load(u32, u32, *const u64, *const c_char);
    let load = Load(LOAD.1, program.len().try_into().map_err(io::Error::other)?, program.as_ptr(), c"Apache".as_ptr());
    // SAFETY: `load` is the start of a `bpf_attr`, whose rest the kernel takes as zero. All that it points to outlives
    // the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, LOAD.0, &raw const load, size_of_val(&load)) };
    // SAFETY: this command returns a new descriptor.
    let loaded = unsafe { new_descriptor(result) }?;
    let attach = [cgroup.as_raw_fd().cast_unsigned(), loaded.as_raw_fd().cast_unsigned(), ATTACH.1, ATTACH.2];
    // SAFETY: as above, and it holds no pointer.
    checked(unsafe { libc::syscall(libc::SYS_bpf, ATTACH.0, attach.as_ptr(), size_of_val(&attach)) }).map(drop)
}
