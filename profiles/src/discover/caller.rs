//! Who is launching, and from where.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

use super::paths::{Found, resolve};
use crate::Dirs;
use crate::builtin::SYSTEM_PATH;
use crate::profile::Profiles;

#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub hostname: String,
    pub cwd: PathBuf,
    pub home: Found,
    pub home_as_typed: PathBuf,
    pub search_path: Vec<PathBuf>,
    pub profiles: Rc<Profiles>,
}

pub struct Account {
    pub name: String,
    pub home: Option<PathBuf>,
}

/// Read directly, because a static binary cannot load the C library's name service modules.
pub fn account() -> Option<Account> {
    let (table, uid) = (std::fs::read_to_string("/etc/passwd").ok()?, geteuid().as_raw());
    let own = bulkhead_shim::accounts::parse(&table).find(|account| account.id == uid)?;
    Some(Account { name: own.name.to_owned(), home: own.home.filter(|home| home.starts_with('/')).map(Into::into) })
}

impl Caller {
    pub(crate) fn find(dirs: &Dirs) -> Result<Self> {
        let is_plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
        let user = account().map(|account| account.name).or_else(|| std::env::var("USER").ok().filter(is_plain));
        let search_path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.join(":").into());
        Ok(Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            user: user.unwrap_or_else(|| "bulkhead".into()),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            cwd: std::env::current_dir().context("the working directory is gone\n  change to one that exists")?,
            home: resolve(&dirs.home)?,
            home_as_typed: dirs.home.clone(),
            search_path: std::env::split_paths(&search_path).collect(),
            profiles: Rc::new(Profiles::load(&dirs.config.join("profiles"))?),
        })
    }

    /// The repository around the working directory, or else that directory, unless it is too wide.
    pub fn project(&self) -> Option<&Path> {
        let mut around = self.cwd.ancestors().take_while(|folder| !self.is_too_wide(folder));
        around.clone().find(|folder| folder.join(".git").exists()).or(around.next())
    }

    /// Whether a directory holds too much else ever to be taken for a package or an installation: HOME and its
    /// ancestors, `~/.local`, and shared places such as `/tmp`.
    pub fn is_too_wide(&self, directory: &Path) -> bool {
        const STICKY: u32 = 0o1000;
        self.home.path.starts_with(directory)
            || directory == self.home.path.join(".local")
            || directory.metadata().is_ok_and(|metadata| metadata.permissions().mode() & STICKY != 0)
    }
}
