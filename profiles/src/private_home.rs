//! Which files in a server's private home its user would look for outside, and the grant that would keep them there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bulkhead_policy::advice::Advice;
use bulkhead_policy::protected::is_protected;
use serde::Serialize;

use crate::builtin::SYSTEM;
use crate::write_advice::{WriteGrant, is_journal};

/// Folders in HOME that hold a folder for each program.
pub(crate) const PROGRAM_FOLDERS: [&str; 3] = [".config", ".local/share", ".local/state"];

/// For a server whose private home is at the path of the caller's HOME.
#[derive(Clone)]
#[non_exhaustive]
pub struct PrivateHome {
    pub at: PathBuf,
    /// The server's working directory, if the caller's files in it are out of its sight.
    pub working_folder: Option<PathBuf>,
    /// The files in which the catalog has the server keep its own state.
    pub(crate) own_files: Vec<PathBuf>,
    /// The paths in it at which something else is mounted.
    pub(crate) mount_points: BTreeSet<PathBuf>,
}

/// A path that the server and its user take for different files.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Redirect {
    /// As the server names it.
    pub path: PathBuf,
    /// Where the server's file is, or would be. `None` if it has none that lasts.
    pub real_path: Option<PathBuf>,
    /// The flag that would make them one file.
    pub grant: String,
    #[serde(skip)]
    pub problem: String,
    #[serde(skip)]
    pub fix: String,
    /// Whether it is a database that the user has, and that no answer can give the server where it lies.
    #[serde(skip)]
    pub has_to_move: bool,
}

impl Redirect {
    pub fn message(&self) -> String {
        format!("{}\n  {}", self.problem, self.fix)
    }
}

impl PrivateHome {
    /// `path` is the server's.
    pub fn is_looked_for_outside(&self, path: &Path) -> bool {
        let is_own =
            |own: &PathBuf| path.as_os_str().as_encoded_bytes().starts_with(own.as_os_str().as_encoded_bytes());
        let has_no_dot = |rest: &Path| !rest.as_os_str().as_encoded_bytes().starts_with(b".");
        let is_in_working_folder = self.working_folder.as_ref().is_some_and(|folder| path.starts_with(folder));
        (is_in_working_folder || path.strip_prefix(&self.at).is_ok_and(has_no_dot))
            && !self.own_files.iter().any(is_own)
            && !is_journal(path)
    }

    /// Whether `path` is in the working folder, or directly in HOME, and so not another project's.
    pub fn is_at_hand(&self, path: &Path) -> bool {
        self.working_folder.as_ref().is_some_and(|folder| path.starts_with(folder)) || path.parent() == Some(&self.at)
    }

    /// The mount that keeps the server from seeing its private home's file at `path`.
    pub fn mount_over<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|place| self.mount_points.contains(*place)).last()
    }

    /// The file or folder that one program has in HOME, such as `~/.notes` or `~/.config/notes`, if `path` lies in one.
    pub fn program_data_around(&self, path: &Path) -> Option<PathBuf> {
        let parents = PROGRAM_FOLDERS.iter().map(|folder| self.at.join(folder)).chain([self.at.clone()]);
        let data = parents
            .into_iter()
            .find_map(|parent| Some(parent.join(path.strip_prefix(&parent).ok()?.iter().next()?)))?;
        let is_shared = SYSTEM.shared_in_home.iter().any(|name| data.ends_with(name));
        let is_data = !is_shared && !is_protected(&data, &self.at) && !is_journal(path);
        is_data.then_some(data)
    }

    /// For a file or an empty folder that the server has made. `real_path` is `None` if that is in its private `/tmp`.
    pub fn lost_write(&self, path: &Path, is_folder: bool, real_path: Option<&Path>, advice: &Advice) -> Redirect {
        let in_working_folder = self.working_folder.as_deref().filter(|folder| path.starts_with(folder));
        let file = if is_folder { path.join("file") } else { path.to_owned() };
        let grant = match in_working_folder {
            Some(folder) => WriteGrant::of(folder),
            None => WriteGrant::for_file(&file, &self.at).with_database_at(real_path),
        };
        let place = match real_path {
            Some(real_path) if is_folder => format!("its private home: the folder is at {}", real_path.display()),
            Some(real_path) => format!("its private home: the file is at {}", real_path.display()),
            None => "its private /tmp, which is gone when it ends".into(),
        };
        let has_own_file = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let other =
            if has_own_file { "\n  your own file of that name is unchanged, and it does not see that" } else { "" };
        Redirect {
            has_to_move: false,
            path: path.to_owned(),
            real_path: real_path.map(Path::to_owned),
            grant: grant.flag(),
            problem: format!("wrote {}, but in {place}{other}", path.display()),
            fix: format!("to keep such files where you look for them, {}", grant.fix(advice)),
        }
    }

    /// For a file that the server has from an earlier run, where the caller has one too.
    pub fn other_version(&self, path: &Path, real_path: &Path, advice: &Advice) -> String {
        let Redirect { fix, .. } = self.lost_write(path, false, Some(real_path), advice);
        format!(
            "does not see your {}, but a file of its own, at {}\n  if it needs neither, remove that one\n  {fix}",
            path.display(),
            real_path.display()
        )
    }

    /// For the data of a server that has begun anew in its private home, although the caller has data of that name.
    pub fn fresh_start(&self, data: &Path, real_path: &Path, advice: &Advice) -> Redirect {
        let grant = WriteGrant::of(data);
        Redirect {
            has_to_move: false,
            path: data.to_owned(),
            real_path: Some(real_path.to_owned()),
            grant: grant.flag(),
            problem: format!("does not see your {}, and has begun anew at {}", data.display(), real_path.display()),
            fix: format!("if that is this server's data, {}", grant.fix(advice)),
        }
    }
}
