//! The container's processes, as its own `/proc` shows them to the helper.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::{Hold, covers};
use crate::sys;

/// A process that has the signal but has not stopped by then is in the kernel, or waits for a processor.
const TIME_TO_STOP: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(50);

/// The processes that the helper has stopped, with their folders in `/proc`. Those that had stopped by themselves are
/// not among them, and stay stopped.
#[derive(Default)]
pub struct Stopped(Vec<(u32, File)>);

impl Stopped {
    /// It uses signals, because a container need not have a cgroup to freeze.
    pub fn stop_all(&mut self) -> Result<()> {
        let start = Instant::now();
        // One that still ran in the last round may have started another.
        loop {
            let mut has_all_stopped = true;
            for pid in pids()? {
                let is_known = self.0.iter().any(|(known, _)| *known == pid);
                let is_at_rest =
                    if is_known { has_only_states(pid, b"TtZXD") } else { has_state(&folder_of(pid), b"T") };
                if is_at_rest {
                    continue;
                }
                has_all_stopped = false;
                let Some(process) = unless_gone(File::open(folder_of(pid)))? else { continue };
                unless_gone(sys::send_signal(process.as_fd(), libc::SIGSTOP)).context("cannot stop the server")?;
                if !is_known {
                    self.0.push((pid, process));
                }
            }
            if has_all_stopped || start.elapsed() > TIME_TO_STOP {
                return Ok(());
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Children go on first, so that a shell does not find its job stopped.
    pub fn resume(&mut self) -> Result<()> {
        while let Some((_, process)) = self.0.pop() {
            unless_gone(sys::send_signal(process.as_fd(), libc::SIGCONT)).context("cannot let the server go on")?;
        }
        Ok(())
    }
}

fn folder_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// In order, and without the first, which is Bulkhead's.
fn pids() -> Result<Vec<u32>> {
    let names = entries("/proc".as_ref()).context("cannot list the server's processes")?;
    Ok(names.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).filter(|pid| *pid != 1).collect())
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect();
    Ok(unless_gone(list())?.unwrap_or_default())
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether each of its threads has one of `states`.
fn has_only_states(pid: u32, states: &[u8]) -> bool {
    entries(&folder_of(pid).join("task")).is_ok_and(|tasks| tasks.iter().all(|task| has_state(task, states)))
}

fn has_state(task: &Path, states: &[u8]) -> bool {
    let line = fs::read(task.join("stat")).unwrap_or_default();
    // The process chooses its name, which comes before the last bracket.
    let state = line.rsplit(|byte| *byte == b')').next().and_then(|rest| rest.get(1));
    state.is_some_and(|state| states.contains(state))
}

/// A file that a process has open or mapped, or has as its working directory.
struct OpenFile {
    path: PathBuf,
    /// Not known for a file that is mapped.
    mount: Option<u64>,
    hold: Hold,
}

pub fn holds(paths: &[PathBuf]) -> Result<Vec<Option<Hold>>> {
    let mut files = Vec::new();
    for pid in pids()?.into_iter().filter(|pid| !has_only_states(*pid, b"ZX")) {
        match add_open_files(pid, paths, &mut files) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(vec![Some(Hold::Writing); paths.len()]);
            }
            other => other.context("cannot list the server's open files")?,
        }
    }
    let mut holds = Vec::new();
    for path in paths {
        // What was opened past the cover is on the same mount as the folder around it.
        let around = path.parent().map(covers::open).transpose()?.flatten().map(covers::mount_id).transpose()?;
        let is_it = |file: &&OpenFile| file.path.starts_with(path) && (file.mount.is_none() || file.mount == around);
        holds.push(files.iter().filter(is_it).map(|file| file.hold).max());
    }
    Ok(holds)
}

/// Only those at or below one of `paths`.
fn add_open_files(pid: u32, paths: &[PathBuf], files: &mut Vec<OpenFile>) -> io::Result<()> {
    let matching = |name: &[u8]| {
        let path = Path::new(std::ffi::OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
        paths.iter().any(|it| path.starts_with(it)).then(|| path.to_owned())
    };
    // A thread may have descriptors of its own.
    for task in entries(&folder_of(pid).join("task"))?.iter().filter(|task| !has_state(task, b"ZX")) {
        for link in entries(&task.join("fd"))?.into_iter().chain([task.join("cwd")]) {
            let target = unless_gone(link.read_link())?.unwrap_or_default();
            let Some(path) = matching(target.as_os_str().as_bytes()) else { continue };
            let found = statx(CWD, &link, AtFlags::empty(), StatxFlags::MNT_ID).map_err(Into::into);
            let (Some(found), Some(own)) = (unless_gone(found)?, unless_gone(link.symlink_metadata())?) else {
                continue;
            };
            // A descriptor's link has the permissions that it was opened with.
            let is_writing = !link.ends_with("cwd") && own.mode() & 0o200 != 0;
            let hold = if is_writing { Hold::Writing } else { Hold::Reading };
            files.push(OpenFile { path, mount: Some(found.stx_mnt_id), hold });
        }
    }
    let maps = unless_gone(fs::read(folder_of(pid).join("maps")))?.unwrap_or_default();
    let names =
        maps.split(|byte| *byte == b'\n').filter_map(|line| Some(&line[line.iter().position(|it| *it == b'/')?..]));
    files.extend(names.filter_map(matching).map(|path| OpenFile { path, mount: None, hold: Hold::Reading }));
    Ok(())
}
