//! The caller's variables, as data.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bulkhead_settings::secrets::FOLDER;

/// An untrusted entry's variables reach `bulkhead run` with this before their names, so that none of them acts on it.
pub const ENTRY_PREFIX: &str = "BULKHEAD_ENTRY_";

/// It holds secrets. So it has no `Debug`, and no [`crate::Decision`] refers to it: a sandbox's init is a copy of the
/// process, and this has to be freed, and so wiped, before that is made.
#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<String, OsString>,
    /// The names of the files in the folder to which the hook moves secrets.
    pub secret_files: BTreeSet<String>,
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(name).map(OsString::as_os_str)
    }

    /// The file that should hold the variable's value. It may be missing.
    pub fn secret_file(&self, name: &str) -> Option<PathBuf> {
        match self.get(&format!("{name}_FILE")) {
            Some(path) if !path.is_empty() => Some(path.into()),
            _ if self.secret_files.contains(name) => Some(Path::new(FOLDER).join(name)),
            _ => None,
        }
    }

    /// As [`Self::secret_file`], but a secret that the hook has moved is taken from nowhere else.
    pub(crate) fn file_for_server(&self, name: &str) -> Option<PathBuf> {
        if self.secret_files.contains(name) { self.moved_file(name) } else { self.secret_file(name) }
    }

    /// Only the variable's own file, `NAME` or `NAME.1`: a project's settings can set `NAME_FILE` too.
    pub(crate) fn moved_file(&self, name: &str) -> Option<PathBuf> {
        self.secret_file(name).filter(|path| path.with_extension("") == Path::new(FOLDER).join(name))
    }
}
