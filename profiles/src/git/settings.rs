//! The user's settings for git, as a server gets them: who the user is, what git ignores, and what else decides what it
//! reports and commits. Only listed settings are taken, so no credential is.
//!
//! They become the sandbox's `/etc/gitconfig`, which git's libraries read too. A conditional include stays one, so that
//! git itself decides which address goes with which repository.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bulkhead_policy::name_matches;

use super::config::{self, Setting};
use super::{MAX_TEXT, Repository, read_file};
use crate::builtin::GIT;

pub const SYSTEM_CONFIG: &str = "/etc/gitconfig";
const FOLDER: &str = "/etc/gitconfig.d";
/// Git allows includes ten deep. This bounds their number too.
const MAX_FILES: usize = 64;
/// `git gc` would otherwise delete a worktree that the server cannot see, or fail on one that is read-only.
const NEVER_EXPIRING: [&str; 3] = ["worktreepruneexpire", "reflogexpire", "reflogexpireunreachable"];

#[derive(Clone, Default)]
pub struct UserSettings {
    /// By their paths in the sandbox.
    pub files: BTreeMap<PathBuf, String>,
    /// The patterns that git ignores in every repository. Empty if they differ from one to another.
    pub ignored: String,
    /// What a setting names, that git in the sandbox will miss unless it is granted, with the name of the setting.
    pub needs: Vec<(PathBuf, String)>,
    pub signs_commits: bool,
}

struct Reader<'a> {
    home: &'a Path,
    /// Gives the real path of a file whose text may be copied into the sandbox.
    may_copy: &'a dyn Fn(&Path) -> Option<PathBuf>,
    files_read: usize,
    has_conditional_ignores: bool,
    found: UserSettings,
}

impl UserSettings {
    pub fn find(home: &Path, repositories: &[Repository], may_copy: &dyn Fn(&Path) -> Option<PathBuf>) -> Self {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git");
        let mut sources = Vec::new();
        if std::env::var("GIT_CONFIG_NOSYSTEM").ok().is_none_or(|value| !is_true(&value)) {
            sources.push(variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| SYSTEM_CONFIG.into()));
        }
        match variable("GIT_CONFIG_GLOBAL") {
            Some(only) => sources.push(only),
            None => sources.extend([folder.join("config"), home.join(".gitconfig")]),
        }

        let mut reader =
            Reader { home, may_copy, files_read: 0, has_conditional_ignores: false, found: Self::default() };
        let mut settings = Vec::from(NEVER_EXPIRING.map(|key| Setting::new("gc", key, "never")));
        for (key, usual) in [("excludesfile", folder.join("ignore")), ("attributesfile", folder.join("attributes"))] {
            if usual.exists() {
                settings.push(reader.with_copy(Setting::new("core", key, &usual.to_string_lossy()), false));
            }
        }
        for source in sources {
            settings.extend(reader.read(&source, false));
        }
        if reader.has_conditional_ignores {
            reader.found.ignored.clear();
        }
        reader.found.files.insert(SYSTEM_CONFIG.into(), config::text(&settings));
        reader.found.needs.extend(repositories.iter().flat_map(|repository| named_by(repository, home)));
        // A server can write a repository's config where there was none, and must not have the user asked for a secret.
        let needs = std::mem::take(&mut reader.found.needs).into_iter().filter(|(path, _)| path.is_absolute());
        reader.found.needs = needs.filter_map(|(path, setting)| Some((may_copy(&path)?, setting))).collect();
        reader.found
    }
}

/// The files that a repository's own config names.
fn named_by(repository: &Repository, home: &Path) -> Vec<(PathBuf, String)> {
    let mut named = Vec::new();
    for setting in repository.config() {
        let base = match setting.name().as_str() {
            "core.excludesfile" | "core.attributesfile" | "core.hookspath" => &repository.work_tree,
            "include.path" | "includeif.path" => &repository.common_dir,
            _ => continue,
        };
        named.push((base.join(expand(&setting.value, home)), setting.name()));
    }
    named
}

fn is_true(value: &str) -> bool {
    ["true", "yes", "on", "1"].contains(&value.to_lowercase().as_str())
}

/// As git reads a path in a setting.
pub fn expand(value: &str, home: &Path) -> PathBuf {
    value.strip_prefix("~/").map_or_else(|| value.into(), |rest| home.join(rest))
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, is_conditional: bool) -> Vec<Setting> {
        self.files_read += 1;
        let real = if self.files_read <= MAX_FILES { path.canonicalize().ok() } else { None };
        let (mut kept, folder) = (Vec::new(), path.parent().unwrap_or(path));
        for setting in real.and_then(|real| config::read(&real)).unwrap_or_default() {
            let named = || folder.join(expand(&setting.value, self.home));
            match setting.name().as_str() {
                "include.path" => kept.extend(self.read(&named(), is_conditional)),
                "includeif.path" => {
                    let included = config::text(&self.read(&named(), true));
                    let value = self.add_file(included);
                    for condition in self.conditions(setting.subsection.as_deref().unwrap_or_default(), folder) {
                        kept.push(Setting { subsection: Some(condition), value: value.clone(), ..setting.clone() });
                    }
                }
                "core.excludesfile" | "core.attributesfile" => kept.push(self.with_copy(setting, is_conditional)),
                "core.hookspath" => {
                    self.found.needs.push((expand(&setting.value, self.home), setting.name()));
                    kept.push(setting);
                }
                // Any other command may hold a key, or be missing. Git then reports a conflict, and does not merge by itself.
                "merge.driver" if setting.value == "true" => kept.push(setting),
                "merge.driver" => kept.push(Setting { value: "false".into(), ..setting }),
                _ if setting.section == "filter" => kept.extend(filter(setting)),
                name if GIT.settings.iter().any(|it| name_matches(it, name)) && setting.subsection.is_none() => {
                    if name == "commit.gpgsign" {
                        self.found.signs_commits = is_true(&setting.value);
                    }
                    kept.push(setting);
                }
                _ => {}
            }
        }
        kept.iter().filter_map(Setting::without_credential).collect()
    }

    /// A condition on a path may be relative to the file that has it, or to HOME. It may also lead through a link, which
    /// git in the sandbox does not go by, so it is given by its real path too.
    fn conditions(&self, condition: &str, folder: &Path) -> Vec<String> {
        let Some((kind, pattern)) = condition.split_once(':').filter(|(kind, _)| kind.starts_with("gitdir")) else {
            return vec![condition.into()];
        };
        let pattern = match pattern.split_once('/') {
            Some((".", rest)) => format!("{}/{rest}", folder.display()),
            Some(("~", rest)) => format!("{}/{rest}", self.home.display()),
            _ => pattern.into(),
        };
        let with_real_start = |start: &Path| {
            let (real, rest) = (start.canonicalize().ok()?, &pattern[start.as_os_str().len()..]);
            Some(format!("{}{rest}", real.display()))
        };
        let starts =
            Path::new(pattern.trim_end_matches('/')).ancestors().filter(|it| it.is_absolute() && it.parent().is_some());
        let real = starts.into_iter().find_map(with_real_start).filter(|real| *real != pattern);
        [pattern.clone()].into_iter().chain(real).map(|pattern| format!("{kind}:{pattern}")).collect()
    }

    /// Points a setting that names a list of patterns at a copy of that list.
    fn with_copy(&mut self, setting: Setting, is_conditional: bool) -> Setting {
        let path = expand(&setting.value, self.home);
        // Whoever can write a config must not get at any file by naming it there.
        let is_a_list = |real: &PathBuf| {
            let name = real.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            GIT.list_names.iter().any(|word| name.contains(word))
        };
        let real = if path.is_absolute() { (self.may_copy)(&path).filter(is_a_list) } else { None };
        let bytes = real.and_then(|real| read_file(&real, MAX_TEXT).ok());
        let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if setting.key == "excludesfile" {
            self.has_conditional_ignores |= is_conditional;
            self.found.ignored = text.clone().unwrap_or_default();
        }
        match text {
            Some(text) => Setting { value: self.add_file(text), ..setting },
            None => {
                self.found.needs.push((path, setting.name()));
                setting
            }
        }
    }

    /// Returns its path.
    fn add_file(&mut self, text: String) -> String {
        let path = format!("{FOLDER}/{}", self.found.files.len());
        self.found.files.insert(path.clone().into(), text);
        path
    }
}

/// A filter's command may hold a key, so only Git LFS's is taken. Each filter is required, so that git fails on a file
/// that needs one which is missing, and does not commit it unfiltered.
fn filter(setting: Setting) -> Vec<Setting> {
    let required = Setting { key: "required".into(), value: "true".into(), ..setting.clone() };
    if setting.value.starts_with("git-lfs ") { vec![setting, required] } else { vec![required] }
}
