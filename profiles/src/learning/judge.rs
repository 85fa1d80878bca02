//! Which paths are worth proposing, and which may not be.

use std::collections::VecDeque;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::name_matches;
use bulkhead_policy::protected::is_protected;

use super::Circumstances;
use crate::builtin::LEARNING;
use crate::dirs::Dirs;
use crate::layout::Exposure;
use crate::planning::never_granted;

/// How much of a folder is searched for secrets, from its top down.
const MAX_ENTRIES: usize = 20_000;
/// These are closed to others as a rule, whatever they hold.
const USUALLY_CLOSED: [&str; 4] = [".cache", ".config", ".local", ".local/share"];

pub const SECRET: &str = "may hold a secret, or run code later; if the server should have it, pass --secret-files";

pub struct Judge<'a> {
    pub circumstances: &'a Circumstances<'a>,
    pub home: PathBuf,
    never: Vec<PathBuf>,
}

impl<'a> Judge<'a> {
    pub fn new(circumstances: &'a Circumstances<'a>, dirs: &Dirs) -> Result<Self> {
        Ok(Self { circumstances, never: never_granted(dirs)?, home: dirs.home.canonicalize()? })
    }

    pub fn is_named(&self, path: &Path) -> bool {
        self.circumstances.named.iter().any(|named| named == path)
    }

    pub fn is_noise(&self, path: &Path) -> bool {
        let spelled = path.strip_prefix(&self.home).map_or(path.into(), |rest| Path::new("~").join(rest));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_probed = LEARNING.probed_paths.iter().any(|pattern| name_matches(pattern, &spelled.to_string_lossy()))
            || LEARNING.probed_names.iter().any(|pattern| name_matches(pattern, &name));
        let is_system = self.circumstances.sandbox.paths(Exposure::System).any(|system| path.starts_with(system));
        !self.is_named(path) && (is_probed || is_system || self.home.starts_with(path))
    }

    pub fn objection(&self, path: &Path) -> Option<&'static str> {
        let mut on_the_way = path.ancestors().take_while(|it| !self.home.starts_with(it) && !self.is_named_folder(it));
        if self.never.iter().any(|never| path.starts_with(never)) {
            Some("can be given to no server")
        } else if self.circumstances.sandbox.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            Some("is under `hide`")
        } else if self.home.starts_with(path) || path.parent() == Some("/".as_ref()) && !self.is_named(path) {
            Some("is too wide; grant something in it")
        } else if self.circumstances.with_secrets {
            None
        } else {
            (is_protected(path, &self.home) || on_the_way.any(|it| self.looks_secret(it))).then_some(SECRET)
        }
    }

    fn is_named_folder(&self, path: &Path) -> bool {
        self.is_named(path) && path.is_dir()
    }

    /// By its own name, or because only its owner may read it.
    fn looks_secret(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_closed = path.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o044 == 0);
        LEARNING.secret_words.iter().any(|word| name.contains(word))
            || is_closed && !USUALLY_CLOSED.iter().any(|usual| self.home.join(usual) == path)
    }

    /// What a grant of `folder` would show and should not. `None` if it is too large to tell.
    pub fn secrets_in(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        if self.circumstances.with_secrets {
            return Some(Vec::new());
        }
        let (mut pending, mut secrets, mut seen) = (VecDeque::from([folder.to_owned()]), Vec::new(), 0);
        while let Some(next) = pending.pop_front() {
            for entry in next.read_dir().into_iter().flatten().flatten() {
                seen += 1;
                if seen > MAX_ENTRIES {
                    return None;
                }
                let (path, kind) = (entry.path(), entry.file_type().ok()?);
                let is_protected = is_protected(&path, &self.home);
                // The top of a grant has masks of its own, and a link shows nothing by itself.
                if is_protected && next == folder || kind.is_symlink() || self.is_noise(&path) || path.ends_with(".git")
                {
                    continue;
                }
                if is_protected || self.looks_secret(&path) {
                    secrets.push(path);
                } else if kind.is_dir() {
                    pending.push_back(path);
                }
            }
        }
        Some(secrets)
    }
}
