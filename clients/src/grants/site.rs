//! Where a config is, and so what the paths in it mean.

use std::path::{Path, PathBuf};

use crate::document::Node;
use crate::entry::Stdio;

const HOME_SPELLINGS: [&str; 6] = ["~", "${userHome}", "${HOME}", "$HOME", "${env:HOME}", "{env:HOME}"];
const PROJECT_SPELLINGS: [&str; 4] =
    ["${workspaceFolder}", "${workspaceRoot}", "${CLAUDE_PROJECT_DIR}", "${CLAUDE_PROJECT_DIR:-.}"];

/// Where a config is, as far as that tells what its paths mean.
#[derive(Clone)]
pub struct Site {
    pub home: PathBuf,
    /// `None` for a config that serves every project.
    pub project: Option<PathBuf>,
    /// The user's, if there is one.
    pub policy: Option<PathBuf>,
    /// Bulkhead's full path, if entries name it without.
    pub launcher_path: Option<String>,
    /// What no server may be given.
    pub forbidden: Vec<PathBuf>,
}

impl Site {
    pub(crate) fn for_project(&self, project: Option<&str>) -> Self {
        Self { project: project.map(PathBuf::from).or(self.project.clone()), ..self.clone() }
    }

    /// The entry's `cwd`, if it has one that means the same wherever the client is started.
    pub(crate) fn working_folder(&self, stdio: &Stdio) -> Option<PathBuf> {
        self.resolve(stdio.table.get("cwd").and_then(Node::text)?, None)?.ok()
    }

    pub(crate) fn real_home(&self) -> PathBuf {
        self.home.canonicalize().unwrap_or_default()
    }

    pub(crate) fn real_project(&self) -> Option<PathBuf> {
        self.project.as_ref()?.canonicalize().ok()
    }

    /// What `project` can mean for an entry: the folder that it is started in, or its config's project. HOME
    /// counts too, since the client may then name any folder in it as the project.
    pub(crate) fn real_projects(&self, stdio: &Stdio) -> Vec<PathBuf> {
        let folders = self.working_folder(stdio).into_iter().chain(self.project.clone());
        folders.filter_map(|folder| folder.canonicalize().ok()).collect()
    }

    /// `None` if the text is no path, and an error if it is one that only the client can resolve.
    pub(crate) fn resolve(&self, text: &str, cwd: Option<&Path>) -> Option<Result<PathBuf, ()>> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let base = match first {
            "" if !text.is_empty() => Some(Path::new("/")),
            _ if HOME_SPELLINGS.contains(&first) => Some(self.home.as_path()),
            _ if PROJECT_SPELLINGS.contains(&first) => self.project.as_deref(),
            "." | ".." => return Some(cwd.or(self.project.as_deref()).map(|base| base.join(text)).ok_or(())),
            _ if first.starts_with('$') && text.contains('/') || ["${PWD}", "$PWD"].contains(&first) => None,
            _ if first.starts_with('{') && first.ends_with('}') && text.contains('/') => None,
            _ => return None,
        };
        Some(base.filter(|_| !rest.contains("${") && !rest.contains("{env:")).map(|base| base.join(rest)).ok_or(()))
    }
}
