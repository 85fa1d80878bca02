//! Decides whether a path that a server tried would have worked for the caller. It opens no file's content.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use bulkhead_profiles::{Exposure, MissingPermission, Sandbox};
use bulkhead_shim::program::on_path;
use bulkhead_store::PACKAGE;
use rustix::fs::{Access, StatVfsMountFlags, access, fstatvfs};

use super::calls::Intent;
use super::root::Root;

/// What is known of a sandbox's files before it starts.
pub struct Files {
    /// Whether a path inside is the same path outside.
    has_callers_paths: bool,
    /// A runtime reads thousands of files here, and finds all that there are.
    code: Vec<PathBuf>,
    masked: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// A login of the caller's, which the server misses even if it has made an empty one.
    login: Option<PathBuf>,
}

/// What the sandbox has at a path.
struct Inside {
    file: File,
    identity: (u64, u64),
    is_writable: bool,
}

fn inside(root: &Root, path: &Path) -> Option<Inside> {
    let file = File::from(root.find(path)?);
    let (metadata, mount) = (file.metadata().ok()?, fstatvfs(&file).ok()?);
    let is_writable = !mount.f_flag.contains(StatVfsMountFlags::RDONLY);
    Some(Inside { file, identity: (metadata.dev(), metadata.ino()), is_writable })
}

impl Inside {
    fn is_socket(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.file_type().is_socket())
    }

    fn has_content(&self) -> bool {
        match std::fs::read_dir(format!("/proc/self/fd/{}", self.file.as_raw_fd())) {
            Ok(mut entries) => entries.next().is_some(),
            Err(_) => self.file.metadata().is_ok_and(|file| file.len() > 0),
        }
    }
}

impl Files {
    pub fn of(sandbox: &Sandbox) -> Self {
        let code = sandbox.paths(Exposure::System).chain(sandbox.paths(Exposure::Code)).cloned();
        Self {
            has_callers_paths: !sandbox.is_image,
            code: code.chain([PACKAGE.into()]).collect(),
            masked: sandbox.paths(Exposure::Masked).cloned().collect(),
            home: sandbox.private_home.as_ref().map(|home| home.at.clone()),
            login: sandbox.login_to_ask_for.clone(),
        }
    }

    pub fn lack(&self, pid: u32, path: &Path, intent: Intent) -> Option<MissingPermission> {
        let only_reads = matches!(intent, Intent::Look | Intent::Read | Intent::CheckWrite);
        if only_reads && let Some(name) = self.missing_program(path) {
            return Some(MissingPermission::Program(name));
        }
        if intent == Intent::Read && is_npm(path) && works_in_read_only_code(pid) {
            return Some(MissingPermission::NpmInOwnCode);
        }
        if only_reads && (!self.has_callers_paths || self.is_code(path) || !path.exists()) {
            return None;
        }
        // Python does without its bytecode.
        if ["/proc", "/dev", "/sys"].iter().any(|own| path.starts_with(own))
            || path.iter().any(|it| it == "__pycache__")
        {
            return None;
        }
        let root = Root::of(pid)?;
        if self.is_own_state(&root, path) { None } else { lack(&root, path, intent, self.has_callers_paths) }
    }

    pub fn socket_lack(&self, pid: u32, path: &Path) -> Option<MissingPermission> {
        let outside = path.metadata().ok().filter(|file| self.has_callers_paths && file.file_type().is_socket())?;
        let found = inside(&Root::of(pid)?, path);
        let is_there = found.is_some_and(|it| it.identity == (outside.dev(), outside.ino()) || it.is_socket());
        if is_there { None } else { text(path).map(MissingPermission::Socket) }
    }

    /// A search of its PATH that finds nothing goes through `/bin`. One that finds the system's program may have missed the
    /// one that the caller would get.
    fn missing_program(&self, path: &Path) -> Option<String> {
        let text = path.to_str()?;
        let name = ["/bin/", "/usr/bin/", "/usr/local/bin/"].iter().find_map(|folder| text.strip_prefix(folder))?;
        if !self.has_callers_paths || name.contains('/') || !text.starts_with("/bin/") && !path.exists() {
            return None;
        }
        let found = on_path(name.as_ref(), &std::env::var_os("PATH")?).next()?;
        let is_seen = self.is_code(&found) || found.canonicalize().ok() == path.canonicalize().ok();
        if is_seen { None } else { Some(name.to_owned()) }
    }

    fn is_code(&self, path: &Path) -> bool {
        let is_within = |folders: &[PathBuf]| folders.iter().any(|folder| is_below(path, folder));
        is_within(&self.code) && !is_within(&self.masked) && !path.components().any(|it| it == Component::ParentDir)
    }

    /// Whether the server has its own version of something such as `~/.notes`, and so does not miss the caller's.
    fn is_own_state(&self, root: &Root, path: &Path) -> bool {
        let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        in_home.is_some_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
            && self.login.as_deref() != Some(path)
            && inside(root, path).is_some_and(|found| found.is_writable && found.has_content())
    }
}

fn is_npm(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/npm-cli.js")
}

fn works_in_read_only_code(pid: u32) -> bool {
    let Ok(folder) = std::fs::read_link(format!("/proc/{pid}/cwd")) else { return false };
    folder.starts_with(PACKAGE)
        && Root::of(pid).and_then(|root| inside(&root, &folder)).is_some_and(|it| !it.is_writable)
}

/// As `Path::starts_with`, in a tenth of its time, for a `folder` that is spelled plainly.
fn is_below(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/'))
}

fn lack(root: &Root, path: &Path, intent: Intent, has_callers_paths: bool) -> Option<MissingPermission> {
    let (folder, found) = (path.parent()?, inside(root, path));
    let is_refused = match (intent, &found) {
        (Intent::Look | Intent::Read, _) | (Intent::MakeFolder, Some(_)) => false,
        (Intent::Write | Intent::CheckWrite | Intent::Create, Some(found)) => !found.is_writable,
        _ => inside(root, folder).is_some_and(|folder| !folder.is_writable),
    };
    if !has_callers_paths || path.starts_with(PACKAGE) {
        return is_refused.then_some(MissingPermission::WritableCode);
    }

    let is_callers = |path: &Path| {
        let both = inside(root, path).zip(path.metadata().ok());
        both.is_some_and(|(inside, outside)| inside.identity == (outside.dev(), outside.ino()))
    };
    let fails = is_refused || inside(root, folder).is_none();
    let write =
        |path: &Path| access(path, Access::WRITE_OK).ok().and_then(|()| text(path)).map(MissingPermission::Write);
    match (intent, path.exists()) {
        (Intent::Look | Intent::CheckWrite, true) if found.is_none() => text(path).map(MissingPermission::Look),
        (Intent::CheckWrite, true) if is_refused && write(path).is_some() => {
            text(path).map(MissingPermission::WriteCheck)
        }
        (Intent::MakeFolder, true) if found.is_none() && is_refused => text(path).map(MissingPermission::Look),
        (Intent::MakeFolder, true) if found.is_none() => text(path).map(MissingPermission::Diverted),
        // An empty folder may stand in for the caller's, and an empty file for a masked one.
        (Intent::Read, true) if !is_callers(path) && access(path, Access::READ_OK).is_ok() => {
            text(path).map(MissingPermission::Read)
        }
        (Intent::Write, true) if is_refused || !is_callers(path) => write(path),
        (Intent::Create, true) if fails => write(path),
        (Intent::ChangeName, true) if is_refused || found.is_none() => write(folder),
        (Intent::Create | Intent::ChangeName, false) if fails => write(folder),
        (Intent::MakeFolder, false) if fails => {
            Some(MissingPermission::Folder(format!("{}/{}", text(folder)?, path.file_name()?.to_str()?)))
        }
        (Intent::Create, _) if !is_callers(folder) => {
            folder.ancestors().find_map(text).map(MissingPermission::Diverted)
        }
        _ => None,
    }
}

/// By its real name, so that no link hides what it is.
fn text(path: &Path) -> Option<String> {
    path.canonicalize().ok()?.into_os_string().into_string().ok()
}
