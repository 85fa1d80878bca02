//! The grant that lets a server save a file where its user looks for it, and what has to be done first.

use std::path::{Path, PathBuf};

use bulkhead_policy::Permission;
use bulkhead_policy::advice::{Advice, word};
use serde::{Deserialize, Serialize};

const DATABASE_SUFFIXES: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];
const JOURNAL_ENDINGS: [&str; 4] = ["-journal", "-wal", "-shm", ".wal"];

/// A database keeps its journal in files beside it, so it cannot be granted without its folder.
pub fn is_database(path: &Path) -> bool {
    path.extension().is_some_and(|own| DATABASE_SUFFIXES.iter().any(|suffix| own == *suffix))
}

/// Whether it is one of those files.
pub(crate) fn is_journal(path: &Path) -> bool {
    let text = path.to_string_lossy();
    JOURNAL_ENDINGS.iter().filter_map(|ending| text.strip_suffix(ending)).any(|rest| is_database(rest.as_ref()))
}

/// A folder such as `~/.config` is other programs' too.
fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub(crate) struct WriteGrant {
    pub path: PathBuf,
    first: Option<Preparation>,
}

enum Preparation {
    MakeFile,
    MakeFolder,
    MoveDatabase(PathBuf),
}

/// A path that has to be made before it can be granted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    File(PathBuf),
    Folder(PathBuf),
}

impl Missing {
    /// The command that makes it.
    pub fn command(&self) -> String {
        match self {
            Self::File(path) => format!("touch {}", word(path)),
            Self::Folder(path) => format!("mkdir -p {}", word(path)),
        }
    }
}

impl WriteGrant {
    pub fn of(existing: &Path) -> Self {
        Self { path: existing.to_owned(), first: None }
    }

    /// The file's folder, since a journal or a rename needs that. In HOME or `/tmp` it is the file alone.
    pub fn for_file(file: &Path, home: &Path) -> Self {
        let is_grantable = |folder: &&Path| !home.starts_with(folder) && *folder != Path::new("/tmp");
        if let Some(folder) = file.parent().filter(is_grantable) {
            // One grant then serves all the files of a new tree.
            return match folder.ancestors().take_while(|it| !it.exists() && is_grantable(it)).last() {
                Some(new) if !is_hidden(new.strip_prefix(home).unwrap_or(new)) => {
                    Self { path: new.to_owned(), first: Some(Preparation::MakeFolder) }
                }
                Some(_) => Self { path: folder.to_owned(), first: Some(Preparation::MakeFolder) },
                None => Self::of(folder),
            };
        }
        if is_database(file) {
            let name = format!("{}-data", file.file_stem().unwrap_or_default().to_string_lossy());
            return Self { path: file.with_file_name(name), first: Some(Preparation::MoveDatabase(file.to_owned())) };
        }
        Self { path: file.to_owned(), first: (!file.exists()).then_some(Preparation::MakeFile) }
    }

    /// For a path that may stand for a file or a folder. A new name without a suffix is taken for a folder's.
    pub fn for_name(path: &Path, home: &Path) -> Self {
        let grant = Self::for_file(path, home);
        if path.is_dir() {
            Self::of(path)
        } else if matches!(grant.first, Some(Preparation::MakeFile)) && path.extension().is_none() {
            Self { first: Some(Preparation::MakeFolder), ..grant }
        } else {
            grant
        }
    }

    /// If the caller has no such database, the one to move is the server's, at `real_path`.
    pub fn with_database_at(mut self, real_path: Option<&Path>) -> Self {
        if let (Some(Preparation::MoveDatabase(file)), Some(real_path)) = (&mut self.first, real_path)
            && !file.exists()
        {
            *file = real_path.to_owned();
        }
        self
    }

    pub fn flag(&self) -> String {
        format!("--write {}", word(&self.path))
    }

    pub fn moves_database(&self) -> bool {
        matches!(self.first, Some(Preparation::MoveDatabase(_)))
    }

    pub fn missing(&self) -> Option<Missing> {
        match self.first {
            Some(Preparation::MakeFile) => Some(Missing::File(self.path.clone())),
            Some(Preparation::MakeFolder) => Some(Missing::Folder(self.path.clone())),
            _ => None,
        }
    }

    pub fn fix(&self, advice: &Advice) -> String {
        let (path, first) = (word(&self.path), self.missing().map(|missing| missing.command()));
        let grant = advice.permit_after(first.as_deref(), Permission::new("write", self.path.display()));
        match &self.first {
            None | Some(Preparation::MakeFile | Preparation::MakeFolder) => grant,
            Some(Preparation::MoveDatabase(file)) => {
                let (old, endings) = (word(file), JOURNAL_ENDINGS.join(" "));
                let moving = format!("for end in '' {endings}; do [ ! -e {old}$end ] || mv -nv {old}$end {path}; done");
                format!(
                    "give the database a folder of its own; while nothing uses it, run: mkdir -p {path} && {moving}\n  \
                     then put this path wherever its entry or a grant has the old one: {}\n  and {grant}",
                    word(&self.path.join(file.file_name().unwrap_or_default()))
                )
            }
        }
    }
}
