//! Working on the node's own files, from a privileged container that shares its processes.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns, unshare};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin";

/// Runs `work` in a thread that has the node's mounts, as do the programs that it starts. The other threads keep the image's.
pub fn on_node<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let enter = || -> Result<()> {
        unshare(CloneFlags::CLONE_FS)?;
        Ok(setns(File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?)
    };
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| enter().context("cannot reach the node's files").and_then(|()| work()));
        thread.join().map_err(|_| anyhow!("the work on the node has broken off"))?
    })
}

/// Returns what it has printed.
pub fn run(program: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let output = Command::new(program).args(args).env_clear().env("PATH", SYSTEM_PATH).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot create {}", folder.display()))
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// A reader gets the old content or the new, also after a loss of power.
pub fn replace_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> Result<()> {
        let draft = tempfile::NamedTempFile::new_in(path.parent().context("it is in no folder")?)?;
        fs::write(&draft, content)?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        Ok(draft.into_temp_path().persist(path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Without hidden ones. A folder that is missing has none.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')).collect()
}
