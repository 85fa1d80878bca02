//! Makes the folders that a launch needs.

use std::fs::{DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use bulkhead_profiles::{Dirs, Exposure, Missing, Sandbox, digest};
use bulkhead_shim::cgroup::DELEGATED;
use bulkhead_shim::program::is_replaced;
use rustix::fs::{FileType, Mode, OFlags, mkdirat, mknodat, open, openat};
use rustix::io::Errno;

use crate::space;

pub fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| {
        anyhow!("cannot create {}: {error}\n  set XDG_STATE_HOME and XDG_DATA_HOME to writable folders", path.display())
    })
}

/// Must come before planning: a mask can only cover a folder that exists, and a server must not get to make these.
pub fn prepare(dirs: &Dirs) -> Result<()> {
    check_root_takes_no_users_folders(dirs)?;
    // Where the caller cannot create it, neither can a server.
    let _ = create_private(&dirs.config);
    space::adjust_reserve(dirs);
    create_private(&dirs.staging())?;
    if !dirs.data.exists() {
        create_private(&dirs.data)?;
        space::adjust_reserve(dirs);
    }
    let moved = dirs.moved();
    if !moved.is_empty() {
        prepare_for_other_clients(dirs, &moved);
    }
    remember_policy(dirs)
}

/// A client that passes no XDG variable on uses the usual folders. The servers of neither client may reach the other's.
fn prepare_for_other_clients(dirs: &Dirs, moved: &[&PathBuf]) {
    let [config, state, data] = dirs.usual();
    // Without a home, a start has its state and its data in /tmp, and would lose them if the usual folders appeared.
    let wanted = if dirs.has_home() { vec![&config, &state, &data] } else { vec![&config] };
    for folder in wanted.into_iter().filter(|folder| is_in_own_folder(folder)) {
        // Where the caller cannot write, neither can a server.
        let _ = create_private(folder);
    }
    if state.exists() && is_in_own_folder(&state) {
        for folder in moved {
            // Another start may have come first.
            let _ = remember_moved(folder, &dirs.links_to_moved());
        }
    }
}

fn remember_moved(folder: &Path, links: &Path) -> Result<()> {
    let link = links.join(digest([folder.as_os_str().as_encoded_bytes()]));
    if link.is_symlink() {
        return Ok(());
    }
    create_private(links)?;
    for old in links.read_dir()?.flatten().filter(|old| !old.path().exists()) {
        let _ = std::fs::remove_file(old.path());
    }
    Ok(std::os::unix::fs::symlink(folder, link)?)
}

/// Root may be using another user's HOME, and must leave no folder there.
fn is_in_own_folder(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok());
    nearest.is_some_and(|folder| folder.uid() == rustix::process::geteuid().as_raw())
}

/// `docker exec --user root` and `sudo -E` keep the agent's HOME. What root made there, the agent could not use.
fn check_root_takes_no_users_folders(dirs: &Dirs) -> Result<()> {
    // Elsewhere, a machine whose only user is root may well have a HOME that belongs to another.
    if !rustix::process::geteuid().is_root() || !Path::new(DELEGATED).exists() {
        return Ok(());
    }
    let owner_of = |path: &Path| path.metadata().ok().map(|it| it.uid());
    for folder in [&dirs.state, &dirs.data].into_iter().filter(|folder| folder.starts_with(&dirs.home)) {
        if let Some(owner @ 1..) = owner_of(folder).or_else(|| owner_of(&dirs.home)) {
            bail!(
                "this runs as root, and {} is for the user {owner}, who could not use what root leaves there\n  \
                 run it as that user, or with HOME=/root, or set XDG_STATE_HOME and XDG_DATA_HOME to folders outside HOME",
                folder.display()
            );
        }
    }
    Ok(())
}

/// So that a later start which does not find the policy knows that there should be one.
pub fn remember_policy(dirs: &Dirs) -> Result<()> {
    let (policy, record) = (dirs.default_policy(), dirs.last_policy());
    if !policy.exists() || record.read_link().is_ok_and(|last| last == policy) {
        return Ok(());
    }
    create_private(&dirs.state)?;
    let make = || -> Result<()> {
        let draft = tempfile::Builder::new().make_in(&dirs.state, |path| std::os::unix::fs::symlink(&policy, path))?;
        Ok(draft.persist(&record)?)
    };
    make().with_context(|| format!("cannot write {}", record.display()))
}

/// Must come before any runtime starts the sandbox.
pub fn prepare_sandbox(sandbox: &Sandbox, dirs: &Dirs) -> Result<()> {
    let is_new = !sandbox.home.exists();
    for folder in [&sandbox.home].into_iter().chain(&sandbox.own_folders) {
        create_private(folder)?;
    }
    // Some runtimes take the working folder in place of one of these that is missing.
    if is_new && sandbox.decision.relay.is_on {
        for folder in [".cache", ".config", ".local/share"] {
            create_granted(&sandbox.home.join(folder), false).with_context(|| format!("cannot create its {folder}"))?;
        }
    }
    for missing in &sandbox.to_create {
        let (Missing::File(path) | Missing::Folder(path)) = missing;
        create_granted(path, matches!(missing, Missing::File(_))).with_context(|| {
            format!("cannot create {}\n  create it yourself, or take it out of the server's grants", path.display())
        })?;
    }
    for (old, new) in sandbox.to_take_along.iter().filter(|(_, new)| !new.exists()) {
        let copy = || -> Result<()> {
            if let Some(folder) = new.parent().filter(|folder| *folder != sandbox.home) {
                create_granted(folder, false)?;
            }
            let mut draft = tempfile::NamedTempFile::new_in(&sandbox.home)?;
            std::io::copy(&mut std::fs::File::open(old)?, &mut draft)?;
            // Another first start may have come first.
            let _ = draft.persist_noclobber(new);
            Ok(())
        };
        copy().with_context(|| format!("cannot copy {} to {}", old.display(), new.display()))?;
    }
    for path in sandbox.paths(Exposure::Write) {
        remember_writable(path, dirs)?;
    }
    Ok(())
}

/// `path` had no link when it was granted. None is followed, since a running server could have put one there since.
fn create_granted(path: &Path, is_file: bool) -> rustix::io::Result<()> {
    let allow_existing = |outcome| if outcome == Err(Errno::EXIST) { Ok(()) } else { outcome };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = open("/", flags, Mode::empty())?;
    let mut names = path.iter().skip(1).peekable();
    while let Some(name) = names.next() {
        if is_file && names.peek().is_none() {
            return allow_existing(mknodat(&folder, name, FileType::RegularFile, Mode::from_raw_mode(0o666), 0));
        }
        allow_existing(mkdirat(&folder, name, Mode::from_raw_mode(0o777)))?;
        folder = openat(&folder, name, flags, Mode::empty())?;
    }
    Ok(())
}

fn remember_writable(directory: &Path, dirs: &Dirs) -> Result<()> {
    let marker = dirs.writable_marker(directory);
    if marker.exists() {
        return Ok(());
    }
    if let Some(folder) = marker.parent() {
        create_private(folder)?;
    }
    let created = std::fs::File::options().append(true).create(true).open(&marker);
    created.map(drop).with_context(|| format!("cannot create {}", marker.display()))
}

/// A path from which a sandbox can run one of Bulkhead's own programs. In a container each of them is a mount of the
/// host's file, and once an upgrade has replaced that file, the kernel refuses to mount it again.
pub fn mountable_program(program: &Path, dirs: &Dirs) -> Result<PathBuf> {
    if !is_replaced(program)? {
        return Ok(program.to_owned());
    }
    let folder = dirs.program_copies();
    let copy = folder.join(program.file_name().context("a program has no name")?);
    let make = || -> Result<()> {
        let content = std::fs::read(program)?;
        if std::fs::read(&copy).is_ok_and(|old| old == content) {
            return Ok(());
        }
        create_private(&folder)?;
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&folder)?;
        draft.write_all(&content)?;
        Ok(draft.into_temp_path().persist(&copy)?)
    };
    make().with_context(|| format!("cannot copy {} to {}", program.display(), folder.display()))?;
    Ok(copy)
}
