//! The kernel's table of this process's mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Debug, PartialEq)]
pub struct MountInfo {
    /// The part of the file system that is mounted.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    pub fs_type: String,
    pub super_options: String,
}

pub fn read() -> Result<Vec<MountInfo>> {
    Ok(parse(&std::fs::read("/proc/self/mountinfo").context("cannot read the mount table: is /proc mounted?")?))
}

pub(crate) fn parse(table: &[u8]) -> Vec<MountInfo> {
    let entry = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        let (root, mount_point) = (unescape(fields.nth(3)?), unescape(fields.next()?));
        let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
        Some(MountInfo { root, mount_point, fs_type: rest.nth(1)?.into(), super_options: rest.nth(1)?.into() })
    };
    table.split(|&byte| byte == b'\n').filter_map(entry).collect()
}

/// Each mount's id, and where it is mounted.
pub(crate) fn ids(table: &[u8]) -> Vec<(u64, PathBuf)> {
    let entry = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        Some((str::from_utf8(fields.next()?).ok()?.parse().ok()?, unescape(fields.nth(3)?)))
    };
    table.split(|&byte| byte == b'\n').filter_map(entry).collect()
}

/// White space and backslashes come as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    let mut rest = field;
    loop {
        rest = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                tail
            }
            [byte, tail @ ..] => {
                bytes.push(*byte);
                tail
            }
            [] => return OsString::from_vec(bytes).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_fields_and_escapes_are_understood() {
        let table = parse(b"36 27 0:32 /a /mnt/my\\040disk rw shared:1 master:2 - cgroup none rw,cpu,cpuacct\n");
        let expected = MountInfo {
            root: "/a".into(),
            mount_point: "/mnt/my disk".into(),
            fs_type: "cgroup".into(),
            super_options: "rw,cpu,cpuacct".into(),
        };
        assert_eq!(table, [expected]);
    }
}
