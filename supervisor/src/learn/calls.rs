//! Reads what a call is about out of the server's memory. All of it is the server's to choose.

use std::ffi::OsStr;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bulkhead_shim::seccomp::listener::Call;
use rustix::fs::OFlags;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Only whether it is there, and what it is.
    Look,
    Read,
    Write,
    /// To write, and to make it if it is absent.
    Create,
    MakeFolder,
    /// To make, remove or rename it, which changes the folder around it.
    ChangeName,
}

pub enum Attempt {
    File { path: PathBuf, intent: Intent },
    Connect(SocketAddr),
    Bind(u16),
}

/// The calls, which argument is a path, and what for. With `None` the next argument has the flags of `open`.
/// A path that is not the first argument of a call with `at` in its name starts at the folder before it.
const PATHS: [(&str, usize, Option<Intent>); 13] = [
    ("open", 0, None),
    ("openat", 1, None),
    ("creat", 0, Some(Intent::Create)),
    ("stat lstat access readlink statfs", 0, Some(Intent::Look)),
    ("newfstatat fstatat statx faccessat faccessat2 readlinkat", 1, Some(Intent::Look)),
    ("execve chdir", 0, Some(Intent::Read)),
    ("truncate chmod", 0, Some(Intent::Write)),
    ("mkdir", 0, Some(Intent::MakeFolder)),
    ("mkdirat", 1, Some(Intent::MakeFolder)),
    ("unlink rmdir rename", 0, Some(Intent::ChangeName)),
    ("rename", 1, Some(Intent::ChangeName)),
    ("unlinkat renameat renameat2", 1, Some(Intent::ChangeName)),
    ("renameat renameat2", 3, Some(Intent::ChangeName)),
];

fn paths_of(name: &str) -> impl Iterator<Item = (usize, Option<Intent>)> {
    PATHS.iter().filter(move |(names, ..)| names.split(' ').any(|it| it == name)).map(|(_, at, intent)| (*at, *intent))
}

pub fn is_watched(name: &str) -> bool {
    ["connect", "bind"].contains(&name) || paths_of(name).next().is_some()
}

pub fn attempts(name: &str, call: &Call) -> Vec<Attempt> {
    let process = PathBuf::from(format!("/proc/{}", call.pid));
    let Ok(memory) = File::open(process.join("mem")) else { return Vec::new() };
    let read = |address: u64| {
        let mut bytes = vec![0; 4096];
        let length = memory.read_at(&mut bytes, address).ok()?;
        Some(bytes[..length].to_vec())
    };
    if ["connect", "bind"].contains(&name) {
        return match read(call.args[1]).and_then(|bytes| socket_address(&bytes)) {
            Some(address) if is_tcp(&process, call.args[0]) => {
                vec![if name == "bind" { Attempt::Bind(address.port()) } else { Attempt::Connect(address) }]
            }
            _ => Vec::new(),
        };
    }
    let attempt = |(at, intent): (usize, Option<Intent>)| {
        let bytes = read(call.args[at])?;
        let typed = bytes.split(|byte| *byte == 0).next().filter(|typed| !typed.is_empty())?;
        let start = match call.args[at.saturating_sub(1)] & 0xffff_ffff {
            descriptor @ ..0x8000_0000 if at > 0 && name != "rename" => format!("fd/{descriptor}"),
            _ => "cwd".into(),
        };
        let start = if typed.starts_with(b"/") { PathBuf::new() } else { process.join(start).read_link().ok()? };
        Some(Attempt::File {
            path: start.join(OsStr::from_bytes(typed)),
            intent: intent.or_else(|| of_open(call.args[at + 1]))?,
        })
    };
    paths_of(name).filter_map(attempt).collect()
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
fn is_tcp(process: &Path, descriptor: u64) -> bool {
    let mut protocol = [0; 32];
    rustix::fs::getxattr(process.join(format!("fd/{descriptor}")), "system.sockprotoname", &mut protocol).is_ok()
        && protocol.starts_with(b"TCP")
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
