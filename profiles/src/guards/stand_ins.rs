//! A mask must never show git a false change. To git, an empty mask is a file that has been emptied, so in a repository
//! something else goes over it:
//!
//! | The masked file | The server gets |
//! |---|---|
//! | has the bytes that the index has | a copy, since the repository's objects show it the same |
//! | is any other that git does not ignore | a file that it cannot read, on which git fails |
//! | is ignored | the empty mask |
//!
//! It is a copy, and not the file, so that a secret which the user adds later never shows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bulkhead_policy::advice::word;
use bulkhead_shim::mount_helper::{Cover, StandIn};

use super::Survey;
use super::index_history::IndexHistory;
use super::tracked::{MAX_COPY, MAX_FILES, copy_of};
use crate::facts::Facts;
use crate::git::{self, Ignores, Index, Repository, Tracked};
use crate::layout::View;
use crate::paths::resolve;

/// For one masked folder: the bytes that are copied.
const MAX_BYTES: usize = 16 << 20;
/// In a masked folder, it takes the place of all untracked files, whose names are not told.
const UNTRACKED: &str = "hidden-by-bulkhead";
const CLOSED: u32 = 0;

type Parts = Vec<(OsString, StandIn)>;

pub fn add(survey: &mut Survey, facts: &Facts, view: &View, history: &mut IndexHistory) {
    let mut readers: BTreeMap<PathBuf, Reader> = BTreeMap::new();
    for (path, cover) in survey.covers.clone().into_iter().filter(|(_, cover)| *cover != Cover::Pin) {
        if path.with_file_name("HEAD").exists() && (path.ends_with("config") || path.ends_with("config.worktree")) {
            add_git_config(survey, facts, &path, &cover);
            continue;
        }
        if let Some(repository) = repository_around(&path, view) {
            let work_tree = repository.work_tree.clone();
            let reader = readers.entry(work_tree).or_insert_with(|| Reader::new(repository, facts, view));
            if let (Ok(index), true) = (&reader.index, view.lets_write(&reader.repository.git_dir)) {
                survey.index_notices.extend(history.compare(&path, &reader.repository, index, &mut reader.ignores));
            }
            if cover == Cover::Mask {
                reader.add_stand_in(&path, survey);
            }
        }
        if cover == Cover::Mask && facts.likely_needed.contains(&path) && !survey.stand_ins.contains_key(&path) {
            let advice = facts.advice.grant("read", &path);
            survey
                .notices
                .push(format!("{} is masked, and the server may need it\n  to show it, {advice}", path.display()));
        }
    }
    for Reader { repository, ignores, .. } in readers.into_values() {
        let files = [repository.git_dir.join("index"), repository.common_dir.join("config")];
        for file in files.into_iter().chain(ignores.files) {
            survey.depends_on(file);
        }
    }
}

/// Git cannot do without its config, so one that holds a credential is shown without that.
fn add_git_config(survey: &mut Survey, facts: &Facts, path: &Path, cover: &Cover) {
    survey.depends_on(path.to_owned());
    if *cover != Cover::Mask || is_hidden(path, facts) {
        return;
    }
    let Some(settings) = git::config::read(path) else { return };
    let clean: Vec<_> = settings.iter().filter_map(git::config::Setting::without_credential).collect();
    let content = git::config::text(&clean).into_bytes();
    survey
        .stand_ins
        .insert(path.to_owned(), Cover::StandIn(vec![(OsString::new(), StandIn::File { content, mode: 0o644 })]));
    if clean != settings {
        let (shown, advice) = (path.display(), facts.advice.grant("read", path));
        survey
            .notices
            .push(format!("the server gets {shown} without the credential in it\n  to show it whole, {advice}"));
    }
}

/// The nearest one that has `path` in its work tree, if git in the sandbox can use it.
fn repository_around(path: &Path, view: &View) -> Option<Repository> {
    let repository = path.ancestors().skip(1).take_while(|folder| view.shows(folder)).find_map(Repository::at)?;
    let is_visible = view.shows(&repository.git_dir) && view.shows(&repository.common_dir.join("objects"));
    (is_visible && !path.starts_with(repository.work_tree.join(".git"))).then_some(repository)
}

/// By the user's own word, or because no server may see it. No copy of such a file is shown.
fn is_hidden(path: &Path, facts: &Facts) -> bool {
    facts.hidden.iter().chain(&facts.never).any(|found| found.path.starts_with(path) || path.starts_with(&found.path))
}

fn unreadable() -> StandIn {
    // Git takes a file of no bytes for empty, without opening it.
    StandIn::File { content: b"Bulkhead hides this file.\n".into(), mode: CLOSED }
}

/// One repository, as git in the sandbox finds it.
struct Reader<'a> {
    repository: Repository,
    index: anyhow::Result<Index>,
    ignores: Ignores,
    facts: &'a Facts,
    view: &'a View,
}

/// Why git will fail on a masked path.
#[derive(Clone, Copy)]
enum Obstacle {
    Changed,
    Untracked,
    Hidden,
}

impl<'a> Reader<'a> {
    fn new(repository: Repository, facts: &'a Facts, view: &'a View) -> Self {
        let global = match git::config::last(&repository.config(), "core.excludesfile") {
            Some(value) => {
                let path = repository.work_tree.join(git::settings::expand(value, &facts.caller.home_as_typed));
                let visible = resolve(&path).ok().filter(|found| view.lets_read(&found.path));
                visible.and_then(|found| git::read_file(&found.path, MAX_COPY).ok())
            }
            None => facts.git.as_ref().map(|git| git.ignored.clone().into_bytes()),
        };
        let ignores = Ignores::new(&repository, &global.unwrap_or_default());
        Self { index: Index::read(&repository), ignores, repository, facts, view }
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.repository.work_tree).unwrap_or(path)
    }

    fn add_stand_in(&mut self, path: &Path, survey: &mut Survey) {
        survey.depends_on(path.to_owned());
        let (is_folder, shown) = (!self.view.masked_files.contains(path), path.display());
        let closed =
            || vec![(OsString::new(), if is_folder { StandIn::Folder { mode: CLOSED } } else { unreadable() })];
        let grant = self.facts.advice.grant("read", path);
        let tracked = match &self.index {
            Ok(index) => index.at_or_below(self.relative(path)),
            Err(error) => {
                survey.notices.push(format!(
                    "cannot read git's index: {error}; so the server cannot read {shown}, and git fails on it\n  to show it, {grant}"
                ));
                survey.stand_ins.insert(path.to_owned(), Cover::StandIn(closed()));
                return;
            }
        };
        // A project's own code is not there for git, and is likelier to fail on a file that it cannot read.
        let is_granted = self.view.reason_at(&self.repository.work_tree).is_some_and(|why| why.is_grant());
        let (parts, obstacle) = if is_hidden(path, self.facts) && !tracked.is_empty() || tracked.len() > MAX_FILES {
            (closed(), Some(Obstacle::Hidden))
        } else if is_folder {
            self.folder(path, &tracked, survey)
        } else if let Some(tracked) = tracked.iter().find(|it| it.path == self.relative(path)) {
            copy_of(&self.repository, tracked)
                .map_or((closed(), Some(Obstacle::Changed)), |copy| (vec![(OsString::new(), copy)], None))
        } else if self.could_add(path, false) {
            (closed(), Some(Obstacle::Untracked))
        } else {
            return;
        };
        if parts.is_empty() || obstacle.is_some() && !is_granted {
            return;
        }
        if self.view.areas.keys().any(|area| area != path && area.starts_with(path)) {
            // A stand-in would cover that mount too.
            survey.notices.push(format!(
                "{shown} is masked but for a part, so git does not find the other files in it\n  to show it whole, {grant}"
            ));
            return;
        }
        survey.stand_ins.insert(path.to_owned(), Cover::StandIn(parts));
        survey.notices.extend(obstacle.map(|obstacle| self.notice(path, obstacle, &grant)));
    }

    fn notice(&self, path: &Path, obstacle: Obstacle, grant: &str) -> String {
        let (shown, outcome) = (path.display(), "so the server cannot read it, and git fails on it");
        let fix = if is_hidden(path, self.facts) { String::new() } else { format!("\n  to show it, {grant}") };
        match obstacle {
            Obstacle::Changed => format!("{shown} is masked and differs from git's index, {outcome}{fix}"),
            Obstacle::Hidden => format!("{shown} is hidden, {outcome}; the repository's history still has it{fix}"),
            Obstacle::Untracked => {
                let (pattern, info) =
                    (Path::new("/").join(self.relative(path)), self.repository.common_dir.join("info"));
                format!(
                    "{shown} is masked and git does not ignore it, {outcome}\n  \
                     to have git ignore it, run: mkdir -p {} && printf '\\n%s\\n' {} >> {}{fix}",
                    word(&info),
                    word(&pattern),
                    word(&info.join("exclude"))
                )
            }
        }
    }

    /// Whether the server's git would add this untracked path to the index.
    fn could_add(&mut self, path: &Path, is_folder: bool) -> bool {
        self.view.lets_write(&self.repository.git_dir) && !self.ignores.has(self.relative(path), is_folder)
    }

    /// No parts if the empty mask will do.
    fn folder(&mut self, top: &Path, tracked: &[Tracked], survey: &mut Survey) -> (Parts, Option<Obstacle>) {
        let (mut parts, mut obstacle, mut bytes) = (BTreeMap::new(), None, 0);
        for file in tracked {
            let path = self.repository.work_tree.join(&file.path);
            survey
                .input_folders
                .extend(path.ancestors().skip(1).take_while(|it| it.starts_with(top)).map(Path::to_owned));
            // Git is right to take it for deleted.
            if path == top || !resolve(path.parent().unwrap_or(top)).is_ok_and(|it| it.links.is_empty()) {
                continue;
            }
            if !path.symlink_metadata().is_ok_and(|it| !it.is_dir()) {
                continue;
            }
            let copy = if bytes <= MAX_BYTES { copy_of(&self.repository, file) } else { None };
            match &copy {
                Some(StandIn::File { content, .. }) => bytes += content.len(),
                Some(_) => {}
                None => obstacle = Some(Obstacle::Changed),
            }
            parts.insert(path, copy.unwrap_or_else(unreadable));
        }
        if self.has_untracked_file(top, &parts, survey) {
            parts.insert(top.join(UNTRACKED), unreadable());
            if self.view.lets_write(&self.repository.git_dir) {
                obstacle = obstacle.or(Some(Obstacle::Untracked));
            }
        }
        let folders = parts.keys().flat_map(|path| path.ancestors().skip(1)).filter(|it| it.starts_with(top));
        let folders: Vec<PathBuf> = folders.map(Path::to_owned).collect();
        parts.extend(folders.into_iter().map(|folder| (folder, StandIn::Folder { mode: 0o755 })));
        let relative = |(path, part): (PathBuf, StandIn)| Some((path.strip_prefix(top).ok()?.into(), part));
        (parts.into_iter().filter_map(relative).collect(), obstacle)
    }

    /// Whether the folder has a file that git neither tracks nor ignores. One that is too large to search is taken to.
    fn has_untracked_file(&mut self, top: &Path, tracked: &BTreeMap<PathBuf, StandIn>, survey: &mut Survey) -> bool {
        let mut pending = vec![(top.to_owned(), true)];
        for _ in 0..2 * MAX_FILES {
            let Some((path, is_folder)) = pending.pop() else { return false };
            if tracked.contains_key(&path) || self.ignores.has(self.relative(&path), is_folder) {
                continue;
            }
            if !is_folder {
                return true;
            }
            let entries = path.read_dir().into_iter().flatten().flatten().take(2 * MAX_FILES);
            pending.extend(entries.map(|it| (it.path(), it.file_type().is_ok_and(|kind| kind.is_dir()))));
            survey.input_folders.insert(path);
        }
        true
    }
}
