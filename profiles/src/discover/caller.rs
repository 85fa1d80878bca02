//! Who is launching, and from where.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bulkhead_policy::proposals::Access;
use bulkhead_policy::{Environment, Settings};
use rustix::process::{getegid, geteuid};

use crate::account::account;
use crate::builtin::SYSTEM_PATH;
use crate::dirs::Dirs;
use crate::paths::{Found, resolve, without_fnm_link};
use crate::profile::Profiles;

#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub hostname: String,
    pub cwd: PathBuf,
    /// The repository around the working directory, or else that directory, unless it is too wide. A launcher's flag
    /// such as `--directory` does not change it.
    pub project: Option<PathBuf>,
    /// The client's working folder, with no link in it.
    pub client_folder: PathBuf,
    pub home: Found,
    pub home_as_typed: PathBuf,
    pub search_path: Vec<PathBuf>,
    pub profiles: Arc<Profiles>,
    pub dirs: Dirs,
}

/// Claude Code names it, since it may start a server in another.
fn client_folder(environment: &Environment) -> Option<PathBuf> {
    let named = Path::new(environment.get("CLAUDE_PROJECT_DIR")?);
    if named.is_absolute() && named.is_dir() { named.canonicalize().ok() } else { None }
}

impl Caller {
    pub fn find(dirs: &Dirs, environment: &Environment) -> Result<Self> {
        let cwd = std::env::current_dir().context("the working directory is gone\n  change to one that exists")?;
        Self::in_folder(cwd, dirs, environment)
    }

    /// `cwd` must have no link in it.
    pub fn in_folder(cwd: PathBuf, dirs: &Dirs, environment: &Environment) -> Result<Self> {
        let is_plain = |name: &&str| !name.is_empty() && !name.contains([':', '\n']);
        let by_variable = || Some(environment.get("USER")?.to_str().filter(is_plain)?.to_owned());
        let search_path = environment.get("PATH").map_or_else(|| SYSTEM_PATH.join(":").into(), ToOwned::to_owned);
        let mut caller = Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            user: account().map(|account| account.name).or_else(by_variable).unwrap_or_else(|| "bulkhead".into()),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            client_folder: client_folder(environment).unwrap_or_else(|| cwd.clone()),
            cwd,
            project: None,
            home: resolve(&dirs.home)?,
            home_as_typed: dirs.home.clone(),
            search_path: std::env::split_paths(&search_path).map(|folder| without_fnm_link(&folder)).collect(),
            profiles: Arc::new(Profiles::load(&dirs.config.join("profiles"))?),
            dirs: dirs.clone(),
        };
        caller.project = caller.repository_around(&caller.cwd).map(Path::to_owned);
        if caller.project.is_none() && !caller.is_too_wide(&caller.cwd) {
            caller.project = Some(caller.cwd.clone());
        }
        Ok(caller)
    }

    pub fn repository_around<'a>(&self, folder: &'a Path) -> Option<&'a Path> {
        folder.ancestors().take_while(|it| !self.is_too_wide(it)).find(|it| it.join(".git").exists())
    }

    /// What `project` grants.
    pub fn client_project(&self) -> Option<&Path> {
        if self.is_too_wide(&self.client_folder) { None } else { Some(&self.client_folder) }
    }

    pub fn is_in_project(&self, path: &Path) -> bool {
        self.project.as_ref().is_some_and(|project| path.starts_with(project))
    }

    /// An absolute path for one that may start with `~`, or be relative.
    pub fn locate(&self, typed: &Path) -> PathBuf {
        self.cwd.join(self.dirs.expand(typed))
    }

    pub fn is_too_wide(&self, directory: &Path) -> bool {
        is_too_wide(directory, &self.home.path)
    }
}

/// Whether a directory holds too much else ever to be taken for a project, a package or an installation: HOME and its
/// ancestors, `~/.local`, and shared places such as `/tmp`. Neither path has a link in it.
pub fn is_too_wide(directory: &Path, home: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    home.starts_with(directory)
        || directory == home.join(".local")
        || directory.metadata().is_ok_and(|metadata| metadata.permissions().mode() & STICKY != 0)
}

/// Whether `read` or `write` covers it.
pub fn asks_for(wanted: &Path, settings: &Settings, caller: &Caller) -> bool {
    let granted = settings.asked_paths().into_iter().filter(|(access, _)| *access != Access::Hide);
    granted.filter_map(|(_, path)| caller.locate(&path.value).canonicalize().ok()).any(|path| wanted.starts_with(path))
}
