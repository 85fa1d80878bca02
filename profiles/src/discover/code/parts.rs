//! Collects the parts of a server's code, each with who chose it.

use std::path::{Path, PathBuf};

use bulkhead_policy::Source;
use bulkhead_policy::proposals::{CodePart, CodeRole};

use crate::builtin::SYSTEM;
use crate::discover::caller::Caller;
use crate::discover::manifests::VENV_FILE;
use crate::paths::{Found, plain_child};
use crate::profile::Profile;

pub struct Parts<'a> {
    pub caller: &'a Caller,
    pub proposed: Vec<CodePart>,
    /// What the code refers to in a way that is not to be believed, with the reason why it seems wanted.
    pub doubted: Vec<(PathBuf, String)>,
}

impl Parts<'_> {
    /// `chooser` has named the path, unless a link in the project has led out of that. Returns which it was, since what is
    /// found from this part has the same source.
    pub fn add(&mut self, found: &Found, role: CodeRole, chooser: &Source) -> Source {
        let source = match found.links.iter().find(|link| self.caller.is_in_project(&link.at)) {
            Some(link) if !self.caller.is_in_project(&found.path) && *chooser != Source::Caller => {
                Source::ProjectFile(link.at.clone())
            }
            _ => chooser.clone(),
        };
        self.proposed.push(CodePart { found: found.clone(), role, source: source.clone() });
        source
    }

    /// Only the folders that the profile lists: a prefix also holds settings such as `etc/npmrc`.
    pub fn add_installation(&mut self, binary: &Found, profile: &Profile, role: CodeRole, source: &Source) {
        let prefix = binary.path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        if let Some(prefix) = prefix.filter(|prefix| !self.caller.is_too_wide(prefix)) {
            // A venv that has a copy of its interpreter is still somebody's project.
            let role = if prefix.join(VENV_FILE).exists() { CodeRole::Libraries } else { role };
            for folder in profile.installation.iter().filter_map(|folder| plain_child(prefix, folder)) {
                self.add(&folder, role, source);
            }
        }
        for store in &SYSTEM.stores {
            let root = binary.path.ancestors().find(|folder| folder.ends_with(&store.inside)).and_then(Path::parent);
            let Some(root) = root.filter(|root| !self.caller.is_too_wide(root)) else { continue };
            for folder in store.read.iter().filter_map(|folder| plain_child(root, folder)) {
                self.add(&folder, CodeRole::Runtime, source);
            }
        }
    }
}

/// Whether a package may ask for `path` by naming it: it has to lie in the package's own project, and in no hidden
/// folder, which is where secrets are kept.
pub fn is_open_part_of(project: &Path, path: &Path) -> bool {
    path.strip_prefix(project).is_ok_and(|rest| rest.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")))
}
