//! Where Bulkhead keeps its own files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_policy::ServerName;
use bulkhead_store::{Store, digest};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::account::account;

const CONFIG: (&str, &str) = ("XDG_CONFIG_HOME", ".config");
const STATE: (&str, &str) = ("XDG_STATE_HOME", ".local/state");
const DATA: (&str, &str) = ("XDG_DATA_HOME", ".local/share");
/// Where an operator puts what `bulkhead export` has written, for every user of an image.
pub const PREINSTALLED: &str = "/var/lib/bulkhead";
const SHARED: &str = "shared";
const VOLUMES: &str = "volumes";

#[derive(Clone)]
pub struct Dirs {
    /// The caller's HOME, as typed.
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    pub data: PathBuf,
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// For a caller that has no home, such as a container's uid with no passwd entry.
fn fallback_folder() -> PathBuf {
    format!("/tmp/bulkhead-{}", geteuid().as_raw()).into()
}

fn is_usable(home: &Path) -> bool {
    home != Path::new("/") && access(home, Access::WRITE_OK).is_ok()
}

impl Dirs {
    pub fn find() -> Result<Self> {
        let home = absolute_variable("HOME").or_else(|| account()?.home).unwrap_or_else(|| "/".into());
        ensure!(
            access(&home, Access::EXEC_OK) != Err(Errno::ACCESS),
            "HOME is {}, which this user cannot enter\n  set HOME to this user's own",
            home.display()
        );
        let has_home = is_usable(&home);
        let locate = |(variable, usual): (&str, &str), needs_writing: bool| -> Result<PathBuf> {
            let usual_place = home.join(usual).join("bulkhead");
            match absolute_variable(variable) {
                Some(base) => Ok(base.join("bulkhead")),
                // What is already there is never passed over: it may hold bindings.
                None if has_home || !needs_writing || usual_place.exists() => Ok(usual_place),
                None => Ok(own_fallback_folder(variable)?.join(usual)),
            }
        };
        Ok(Self { config: locate(CONFIG, false)?, state: locate(STATE, true)?, data: locate(DATA, true)?, home })
    }

    /// If not, the state and the data are in `/tmp`, unless their usual folders exist.
    pub fn has_home(&self) -> bool {
        is_usable(&self.home)
    }

    pub fn default_policy(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    /// It is here even under `--policy`, since a server might get to write beside that file.
    pub fn approvals(&self) -> PathBuf {
        self.config.join("approvals.toml")
    }

    /// A link to the default policy that was last used, by which a start can tell that it has gone missing.
    pub fn last_policy(&self) -> PathBuf {
        self.state.join("policy")
    }

    /// Where the configuration is for a client that passes no XDG variable on.
    pub fn usual_config(&self) -> PathBuf {
        self.home.join(CONFIG.1).join("bulkhead")
    }

    /// An entry that is not trusted chooses its own name, so what its relay stores is kept apart from the user's entries'.
    pub fn state_of_entries(&self, is_trusted: bool) -> PathBuf {
        if is_trusted { self.state.clone() } else { self.state.join("untrusted") }
    }

    /// Holds the identity that first used this table of this policy.
    pub fn binding(&self, name: &ServerName, policy: &Path) -> PathBuf {
        self.state.join("bindings").join(format!("{name}-{}.json", digest([policy.as_os_str().as_encoded_bytes()])))
    }

    pub fn homes(&self) -> PathBuf {
        self.data.join("homes")
    }

    pub(crate) fn server_home(&self, name: &ServerName, digest: &str) -> PathBuf {
        self.homes().join(format!("{name}-{digest}"))
    }

    /// What a server makes for its caller to open. It has the same path inside the sandbox.
    pub(crate) fn shared_folder(&self, name: &ServerName, digest: &str) -> PathBuf {
        self.data.join(SHARED).join(format!("{name}-{digest}"))
    }

    /// Holds a folder for each volume that the server's `docker run` names.
    pub(crate) fn volumes(&self, name: &ServerName, digest: &str) -> PathBuf {
        self.data.join(VOLUMES).join(format!("{name}-{digest}"))
    }

    /// The home of this name, and the other folders that are kept for its server. Those need not exist.
    pub fn folders_of_home(&self, id: &std::ffi::OsStr) -> [PathBuf; 3] {
        [self.homes(), self.data.join(SHARED), self.data.join(VOLUMES)].map(|folder| folder.join(id))
    }

    /// An empty file whose existence says that a server could once write `directory`, and whose age says since when.
    pub fn writable_marker(&self, directory: &Path) -> PathBuf {
        self.state.join("writable").join(digest([directory.as_os_str().as_encoded_bytes()]))
    }

    pub fn store(&self) -> Store {
        Store::new(self.data.join("store"))
    }

    /// It is only read.
    pub(crate) fn preinstalled_store(&self) -> Store {
        Store::new(Path::new(PREINSTALLED).join("store"))
    }

    /// Holds copies of Bulkhead's own programs, for sandboxes that cannot mount the originals.
    pub fn program_copies(&self) -> PathBuf {
        self.data.join("programs")
    }

    /// Where each running server has its record.
    pub fn running(&self) -> PathBuf {
        self.state.join(bulkhead_shim::record::SERVERS)
    }

    /// An empty directory, over which each sandbox builds its root in its own mount namespace.
    pub fn staging(&self) -> PathBuf {
        self.state.join("staging")
    }

    /// Where a start with no XDG variable has its configuration, its state and its data.
    pub fn usual(&self) -> [PathBuf; 3] {
        [CONFIG, STATE, DATA].map(|(_, usual)| self.home.join(usual).join("bulkhead"))
    }

    /// Holds a link to each folder that a variable has ever moved, so that a start without that variable can hide it too.
    pub fn links_to_moved(&self) -> PathBuf {
        self.home.join(STATE.1).join("bulkhead/moved")
    }

    /// The folders that are not in their usual places.
    pub fn moved(&self) -> Vec<&PathBuf> {
        let mut folders = vec![&self.config, &self.state, &self.data];
        folders.retain(|folder| !self.usual().contains(folder) && !folder.starts_with(fallback_folder()));
        folders
    }

    /// The folders in use, and those of launches with other variables.
    pub(crate) fn all_own(&self) -> Vec<PathBuf> {
        let mut all = vec![self.config.clone(), self.state.clone(), self.data.clone(), fallback_folder()];
        let links = self.links_to_moved().read_dir().into_iter().flatten().flatten();
        let moved = links.filter_map(|link| link.path().read_link().ok()).filter(|folder| folder.is_dir());
        for folder in self.usual().into_iter().chain(moved) {
            if !all.contains(&folder) {
                all.push(folder);
            }
        }
        if Path::new(PREINSTALLED).exists() {
            all.push(PREINSTALLED.into());
        }
        all
    }

    pub fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.home.join(rest))
    }
}

/// Anybody can make a name in `/tmp`, so it is made here and now, or checked.
fn own_fallback_folder(variable: &str) -> Result<PathBuf> {
    let path = fallback_folder();
    if let Some(error) = rustix::fs::mkdir(&path, rustix::fs::Mode::RWXU).err().filter(|error| *error != Errno::EXIST) {
        bail!(
            "neither HOME nor /tmp is writable: {error}\n  mount a tmpfs on /tmp, or set {variable} to a writable folder"
        );
    }
    let is_own =
        |found: std::fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    ensure!(
        path.symlink_metadata().is_ok_and(is_own),
        "HOME is not writable, and {} is not a private folder of this user\n  set {variable} to a writable folder",
        path.display()
    );
    Ok(path)
}
