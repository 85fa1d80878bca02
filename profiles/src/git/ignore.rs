//! Whether git ignores a path.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;

use super::{MAX_TEXT, Repository, read_file};

pub struct Ignores {
    work_tree: PathBuf,
    /// Later lists count before earlier ones.
    search: Search,
    /// The files that have been looked for. A change to one may change an answer.
    pub files: BTreeSet<PathBuf>,
}

impl Ignores {
    /// `global` is the text of the file that `core.excludesFile` names.
    pub fn new(repository: &Repository, global: &[u8]) -> Self {
        let mut ignores =
            Self { work_tree: repository.work_tree.clone(), search: Search::default(), files: BTreeSet::new() };
        // Only a list for a folder can be refused.
        let _ = ignores.search.add_patterns_buffer(global, "", None, Default::default());
        ignores.add_file(repository.common_dir.join("info/exclude"), None);
        ignores
    }

    /// `path` is within the work tree. All that is in an ignored folder is ignored, whatever a later pattern says.
    pub fn has(&mut self, path: &Path, is_folder: bool) -> bool {
        let mut so_far = PathBuf::new();
        for name in path {
            let work_tree = self.work_tree.clone();
            self.add_file(work_tree.join(&so_far).join(".gitignore"), Some(&work_tree));
            so_far.push(name);
            let (bytes, is_folder) = (so_far.as_os_str().as_bytes(), is_folder || so_far != path);
            let found = self.search.pattern_matching_relative_path(bytes.into(), Some(is_folder), Case::Sensitive);
            if found.is_some_and(|found| !found.pattern.is_negative()) {
                return true;
            }
        }
        false
    }

    /// Like git, it passes over a file that it cannot read.
    fn add_file(&mut self, path: PathBuf, work_tree: Option<&Path>) {
        if self.files.insert(path.clone())
            && let Ok(bytes) = read_file(&path, MAX_TEXT)
        {
            let _ = self.search.add_patterns_buffer(&bytes, path, work_tree, Default::default());
        }
    }
}
