//! Reads what a call is about out of the server's memory. All of it is the server's to choose.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bulkhead_shim::seccomp::listener::Call;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Access, OFlags};

const PATH_MAX: usize = 4096;
/// No page is smaller.
const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Only whether it is there, and what it is.
    Look,
    Read,
    Write,
    /// Only whether it is there, and could be written.
    CheckWrite,
    /// To write, and to make it if it is absent.
    Create,
    MakeFolder,
    /// To make, remove or rename it, which changes the folder around it.
    ChangeName,
}

pub enum Attempt {
    File { path: PathBuf, intent: Intent },
    Connect(SocketAddr),
    ConnectToSocket(PathBuf),
}

/// The calls, which argument is a path, and what for. With `None` the next argument has the flags of `open`.
/// A path that is not the first argument of a call with `at` in its name starts at the folder before it.
const PATHS: [(&[&str], usize, Option<Intent>); 13] = [
    (&["open"], 0, None),
    (&["openat"], 1, None),
    (&["creat"], 0, Some(Intent::Create)),
    (&["stat", "lstat", "access", "readlink", "statfs"], 0, Some(Intent::Look)),
    (&["newfstatat", "fstatat", "statx", "faccessat", "faccessat2", "readlinkat"], 1, Some(Intent::Look)),
    (&["execve", "chdir"], 0, Some(Intent::Read)),
    (&["truncate", "chmod"], 0, Some(Intent::Write)),
    (&["mkdir"], 0, Some(Intent::MakeFolder)),
    (&["mkdirat"], 1, Some(Intent::MakeFolder)),
    (&["unlink", "rmdir", "rename"], 0, Some(Intent::ChangeName)),
    (&["rename"], 1, Some(Intent::ChangeName)),
    (&["unlinkat", "renameat", "renameat2"], 1, Some(Intent::ChangeName)),
    (&["renameat", "renameat2"], 3, Some(Intent::ChangeName)),
];

fn paths_of(name: &str) -> impl Iterator<Item = (usize, Option<Intent>)> {
    PATHS.iter().filter(move |(names, ..)| names.contains(&name)).map(|(_, at, intent)| (*at, *intent))
}

pub fn names_a_file(name: &str) -> bool {
    paths_of(name).next().is_some()
}

/// Returns how many bytes it has read.
fn read_memory(call: &Call, address: usize, buffer: &mut [u8]) -> Option<usize> {
    let remote = [RemoteIoVec { base: address, len: buffer.len() }];
    process_vm_readv(Pid::from_raw(call.pid.try_into().ok()?), &mut [IoSliceMut::new(buffer)], &remote).ok()
}

fn read_string(call: &Call, address: u64) -> Option<Vec<u8>> {
    let (address, mut buffer) = (usize::try_from(address).ok()?, [0; PATH_MAX]);
    // The next page need not exist, and most strings end in the first.
    let mut length = read_memory(call, address, &mut buffer[..PAGE - address % PAGE])?;
    if !buffer[..length].contains(&0) {
        length += read_memory(call, address.checked_add(length)?, &mut buffer[length..])?;
    }
    buffer[..length].split(|byte| *byte == 0).next().map(<[u8]>::to_vec)
}

/// `start` is the link in the process's folder at which a relative path starts.
fn absolute(call: &Call, typed: &[u8], start: &str) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(typed));
    if typed.is_empty() {
        None
    } else if path.is_absolute() {
        Some(path.into())
    } else {
        Some(std::fs::read_link(format!("/proc/{}/{start}", call.pid)).ok()?.join(path))
    }
}

pub fn attempts(name: &str, call: &Call) -> Vec<Attempt> {
    if name == "connect" {
        return connection(call).into_iter().collect();
    }
    let attempt = |(at, intent): (usize, Option<Intent>)| {
        let start = match call.args[at.saturating_sub(1)] & 0xffff_ffff {
            descriptor @ ..0x8000_0000 if at > 0 && name != "rename" => format!("fd/{descriptor}"),
            _ => "cwd".into(),
        };
        let path = absolute(call, &read_string(call, call.args[at])?, &start)?;
        if name.contains("access") && call.args[at + 1] & u64::from(Access::WRITE_OK.bits()) != 0 {
            return Some(Attempt::File { path, intent: Intent::CheckWrite });
        }
        Some(Attempt::File { path, intent: intent.or_else(|| of_open(call.args[at + 1]))? })
    };
    paths_of(name).filter_map(attempt).collect()
}

fn connection(call: &Call) -> Option<Attempt> {
    const UNIX: u16 = 1;
    let mut buffer = [0; 128];
    let stated = usize::try_from(call.args[2] & 0xffff_ffff).ok()?.min(buffer.len());
    let length = read_memory(call, call.args[1].try_into().ok()?, &mut buffer[..stated])?;
    let (family, rest) = buffer[..length].split_first_chunk()?;
    if u16::from_ne_bytes(*family) == UNIX {
        return absolute(call, rest.split(|byte| *byte == 0).next()?, "cwd").map(Attempt::ConnectToSocket);
    }
    let address = socket_address(&buffer[..length])?;
    is_tcp(call).then_some(Attempt::Connect(address))
}

fn of_open(flags: u64) -> Option<Intent> {
    let flags = OFlags::from_bits_retain((flags & 0xffff_ffff).try_into().ok()?);
    Some(match flags {
        _ if flags.contains(OFlags::PATH) => Intent::Look,
        _ if flags.contains(OFlags::CREATE) => Intent::Create,
        _ if flags.intersects(OFlags::WRONLY | OFlags::RDWR) => Intent::Write,
        _ => Intent::Read,
    })
}

/// Libraries connect UDP sockets only to see which route there is.
fn is_tcp(call: &Call) -> bool {
    let (socket, mut protocol) = (format!("/proc/{}/fd/{}", call.pid, call.args[0] & 0xffff_ffff), [0; 32]);
    rustix::fs::getxattr(socket, "system.sockprotoname", &mut protocol).is_ok() && protocol.starts_with(b"TCP")
}

fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    const INET: u16 = 2;
    const INET6: u16 = 10;
    let address = match u16::from_ne_bytes(*bytes.first_chunk()?) {
        INET => IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?),
        INET6 => IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?)))
}
