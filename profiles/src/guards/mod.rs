//! What has to cover which of the caller's files, as those files are now. The supervisor asks again whenever they change.

mod index_history;
mod stand_ins;
mod tracked;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_shim::mount_helper::Cover;

use self::index_history::IndexHistory;
use self::worktrees::WorktreeCheck;
pub use self::worktrees::names_git_dir;
use crate::facts::{Facts, Protections, Role};
use crate::layout::{self, Area, Reason, View, Watch};
use crate::paths::{Found, Kind, resolve};

/// What a plan's masks were made from.
#[derive(Clone)]
pub struct Guards {
    facts: Facts,
    view: View,
}

/// Every path is the caller's own.
#[derive(Default)]
#[non_exhaustive]
pub struct Survey {
    /// Masks, read-only files and pinned folders.
    pub covers: BTreeMap<PathBuf, Cover>,
    /// What goes over a mask that would show git a false change.
    pub stand_ins: BTreeMap<PathBuf, Cover>,
    pub watch: Watch,
    /// Files with protected names that have appeared since the start, and get no cover until the next.
    pub unprotected: Vec<PathBuf>,
    /// A change at or below one of these paths may change the stand-ins.
    pub inputs: BTreeSet<PathBuf>,
    /// The folders in which those changes can be seen.
    pub input_folders: BTreeSet<PathBuf>,
    /// For the user: what the server cannot read, and why.
    pub notices: Vec<String>,
    /// The same for what has happened to git's index since the last survey.
    pub index_notices: Vec<String>,
}

impl Survey {
    fn depends_on(&mut self, path: PathBuf) {
        self.input_folders.extend(path.parent().map(Path::to_owned));
        self.inputs.insert(path);
    }
}

pub struct Surveyor<'a> {
    planned: &'a Guards,
    view: View,
    index_history: IndexHistory,
    pub worktree_check: WorktreeCheck,
}

impl Guards {
    pub(crate) fn new(facts: &Facts, view: &View) -> Self {
        Self { facts: facts.clone(), view: view.clone() }
    }

    pub fn surveyor(&self) -> Surveyor<'_> {
        Surveyor {
            planned: self,
            view: self.view.clone(),
            index_history: IndexHistory::default(),
            worktree_check: Box::new(names_git_dir),
        }
    }

    /// The covers that the sandbox is built with.
    pub fn covers(&self) -> BTreeMap<PathBuf, Cover> {
        covers(&self.view)
    }

    /// The folders at whose top level files are protected.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.facts.protections.folders.iter()
    }

    /// The files and folders in which a survey reads a file's content. No file of a server's has a say in them.
    pub fn read_by_surveys(&self) -> impl Iterator<Item = &PathBuf> {
        let Facts { grants, protections, .. } = &self.facts;
        let is_elsewhere = |path: &&PathBuf| !protections.folders.iter().any(|folder| path.starts_with(folder));
        let code = self.facts.decision.code.parts.iter().map(|part| &part.value.path);
        let granted = grants.iter().map(|grant| &grant.found.path);
        self.folders().chain(granted.chain(code).filter(is_elsewhere))
    }

    /// The grants that give more than the folder around them. When one is replaced, it stays a grant of the old one.
    pub fn lone_grants(&self) -> impl Iterator<Item = &PathBuf> {
        let is_in_read_only = |path: &Path| path.parent().is_some_and(|folder| !self.view.lets_write(folder));
        let lone =
            self.facts.grants.iter().filter(move |it| {
                self.hides_parent_of(&it.found.path) || it.writable && is_in_read_only(&it.found.path)
            });
        lone.map(|grant| &grant.found.path)
    }

    pub(crate) fn hides_parent_of(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| !self.view.shows(folder))
    }

    /// Where the server sees one of the caller's paths. An image may have it in several places.
    pub fn inside(&self, path: &Path) -> Vec<PathBuf> {
        let Some(image) = &self.facts.image else { return vec![path.to_owned()] };
        let places = image.volumes.iter().filter_map(|volume| moved(path, volume.source()?, &volume.at));
        places.filter(|place| self.outside(place).as_deref() == Some(path)).collect()
    }

    /// The caller's path for one of the server's.
    pub fn outside(&self, path: &Path) -> Option<PathBuf> {
        let Some(image) = &self.facts.image else { return Some(path.to_owned()) };
        let volume = image.volumes.iter().rfind(|volume| path.starts_with(&volume.at))?;
        moved(path, &volume.at, volume.source()?)
    }
}

fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

impl Surveyor<'_> {
    /// For the files that the plan found.
    pub fn first(&mut self) -> Survey {
        self.survey(&self.planned.facts)
    }

    /// Searches the grants again. `masked` has the paths at which masks have been, since a mask moves with its file.
    /// `unmasked` has secrets that the server has made itself, and `removed` the granted folders that have been removed.
    pub fn again(
        &mut self,
        masked: &BTreeSet<PathBuf>,
        unmasked: &BTreeSet<PathBuf>,
        removed: &[&Path],
    ) -> Result<Survey> {
        let mut facts = self.planned.facts.clone();
        // The server does not see a new folder at such a path, so nothing in that needs a cover.
        for folder in removed.iter().filter(|folder| self.planned.hides_parent_of(folder)) {
            facts.grants.retain(|grant| !grant.found.path.starts_with(folder));
        }
        for found in facts.never.iter_mut().chain(&mut facts.hidden) {
            // By the name that led to it, which may be a link that has changed.
            let last_link = found.links.iter().find(|link| resolve(&link.at).is_ok_and(|it| it.path == found.path));
            let links = found.links.clone();
            *found = resolve(last_link.map_or(&found.path, |link| &link.at))?;
            found.links.extend(links.into_iter().filter(|link| link.at.is_symlink()));
        }
        let nested = Some(&self.planned.facts.protections.nested);
        facts.protections = Protections::scan(&facts.grants, &facts.decision.code.packages, &facts.caller, nested)?;
        facts.protections.keep(&self.planned.facts.protections)?;
        // A server may be at work on a new folder such as `.git`, so what runs later is protected only if it was at the start.
        let was_guarded = |path: &PathBuf| self.planned.view.guarded.contains(path);
        let is_covered = |(role, found): &(Role, Found)| match role {
            Role::Secret => !unmasked.contains(&found.path) && (was_guarded(&found.path) || !is_temporary(&found.path)),
            Role::RunsLater => was_guarded(&found.path) || found.links.iter().any(|link| was_guarded(&link.at)),
            Role::NestedGitDir(dot_git) => {
                let is_out_of_reach = |it: &PathBuf| {
                    worktrees::is_out_of_reach(&found.path, it, &self.planned.view, &self.worktree_check)
                };
                self.planned.view.areas.contains_key(&found.path) || dot_git.as_ref().is_some_and(is_out_of_reach)
            }
        };
        let (covered, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut facts.protections.found).into_iter().partition(is_covered);
        facts.protections.found = covered;
        for path in masked {
            facts.protections.found.push((Role::Secret, resolve(path)?));
        }
        self.view = layout::outer_view(&facts);
        let mut survey = self.survey(&facts);
        let was_there =
            |path: &PathBuf| self.planned.facts.protections.found.iter().any(|(_, it)| it.exists() && it.path == *path);
        let existing = others.into_iter().filter(|(_, found)| found.exists()).map(|(_, found)| found.path);
        survey.unprotected = existing.filter(|path| !was_there(path)).collect();
        Ok(survey)
    }

    fn survey(&mut self, facts: &Facts) -> Survey {
        let mut survey =
            Survey { covers: covers(&self.view), watch: layout::watch(facts, &self.view), ..Survey::default() };
        worktrees::cover_moved(&mut survey, facts, &self.view, &self.worktree_check);
        survey.watch.guarded.extend(survey.covers.keys().cloned());
        stand_ins::add(&mut survey, facts, &self.view, &mut self.index_history);
        worktrees::watch_for_new(&mut survey, facts, &self.view);
        survey
    }

    /// Whether the server could make or change a file of this name, were it not covered.
    pub fn could_write(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.view.lets_write(folder))
    }

    /// Whether the server would see a new file of this name.
    pub fn could_see(&self, path: &Path) -> bool {
        !self.planned.hides_parent_of(path)
    }

    /// Whether it is one that no server may have or make, such as a policy, and did not exist at the start.
    pub fn is_forbidden(&self, path: &Path) -> bool {
        let Facts { never, protections, .. } = &self.planned.facts;
        // It would have git take its config and hooks from anywhere, and git itself never adds one to a git directory.
        let of_git = protections.found.iter().map(|(_, found)| found).filter(|found| found.path.ends_with("commondir"));
        never.iter().chain(of_git).any(|found| found.kind == Kind::Absent && found.path == path)
    }

    /// Whether the server can write any of the folders that are watched.
    pub fn can_write_any(&self) -> bool {
        self.view.areas.values().any(|area| area.reason().is_some_and(Reason::is_writable))
    }
}

/// A file that is about to be renamed, which a mask would prevent.
fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| suffix == "tmp")
}

fn covers(view: &View) -> BTreeMap<PathBuf, Cover> {
    let mut covers = BTreeMap::new();
    for (path, area) in &view.areas {
        let is_in_writable = path.parent().is_some_and(|folder| view.lets_write(folder));
        let cover = match area {
            Area::Empty if view.guarded.contains(path) => Cover::Mask,
            Area::Bind { why: Reason::Protected | Reason::ReadGrant, .. } if is_in_writable => Cover::ReadOnly,
            Area::Bind { why: Reason::Pin, .. } if is_in_writable => Cover::Pin,
            _ => continue,
        };
        covers.insert(path.clone(), cover);
    }
    covers.extend(view.pinned_links.iter().map(|path| (path.clone(), Cover::ReadOnly)));
    covers.extend(view.masked_files.iter().map(|path| (path.clone(), Cover::Mask)));
    covers
}
