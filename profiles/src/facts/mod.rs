//! What there is to know about a server's grants once they are decided: the protected files in them, and the user's data
//! that they lack. Like discovery, it only reads.

pub mod data;

mod protections;
mod repositories;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bulkhead_policy::advice::Advice;
use bulkhead_policy::proposals::Places;
use bulkhead_policy::{Decision, Environment, Grant, may_copy};

pub use self::protections::{MAX_NESTED_GIT_DIRS, Protections, Role};
use crate::builtin::SYSTEM;
use crate::discover::image::Image;
use crate::discover::{Caller, Invocation, places};
use crate::git::settings::UserSettings;
use crate::paths::{Found, Kind, existing, resolve};
use crate::profile::Profile;

#[derive(Clone)]
pub struct Facts {
    pub decision: Decision,
    pub caller: Caller,
    pub invocation: Invocation,
    /// The launcher's, where the invocation's is its runtime's.
    pub profile: Arc<Profile>,
    pub placements: Vec<Placement>,
    /// In place of the system's files and the code.
    pub image: Option<Image>,
    /// The folder that the server shares with its caller. It may not exist yet.
    pub shared: Option<PathBuf>,
    /// Names the installed code, where that comes from the store.
    pub code_id: Option<String>,
    pub system: Vec<Found>,
    pub concealed: Vec<Found>,
    /// The decision's, as they are now: a running server's files are looked at again when they change.
    pub grants: Vec<Grant>,
    pub hidden: Vec<Found>,
    pub never: Vec<Found>,
    /// What the code refers to and does not get, with the reason why it seems wanted.
    pub left_out: Vec<(PathBuf, String)>,
    pub protections: Protections,
    /// For a server that may come to run git on the user's files.
    pub git: Option<UserSettings>,
    /// Further files for the sandbox's `/etc`, by their paths.
    pub settings_files: BTreeMap<PathBuf, String>,
    /// Its own `.env`, and what its entry names.
    pub likely_needed: BTreeSet<PathBuf>,
    pub data: data::Data,
    pub advice: Advice,
    /// Where the server's private home is kept. It may not exist yet.
    pub server_home: PathBuf,
    pub server_home_is_new: bool,
    pub server_home_is_noexec: bool,
    /// The folders that its scratch variables name.
    pub scratch_folders: BTreeMap<String, Found>,
}

/// A folder of Bulkhead's own, put into the sandbox.
#[derive(Clone)]
pub struct Placement {
    pub at: PathBuf,
    pub source: PathBuf,
    pub writable: bool,
}

impl Placement {
    pub fn new(at: &Path, source: &Path, writable: bool) -> Result<Self> {
        Ok(Self { at: at.to_owned(), source: resolve(source)?.path, writable })
    }
}

impl Facts {
    pub fn share(&mut self, folder: &Path) -> Result<()> {
        let path = resolve(folder)?.path;
        self.placements.push(Placement::new(&path, &path, true)?);
        self.shared = Some(path);
        Ok(())
    }

    pub fn start_in(&self) -> &PathBuf {
        self.invocation.start_in.as_ref().unwrap_or(&self.caller.cwd)
    }

    pub fn gather(
        decision: Decision,
        places: Places,
        (invocation, profile): (Invocation, Arc<Profile>),
        server_home: &Path,
        environment: &Environment,
        caller: &Caller,
    ) -> Result<Self> {
        let is_native = profile.engine.is_none();
        let protections = Protections::scan(&decision.paths, &decision.code.packages, caller, None)?;
        let git = if is_native { git_settings(&decision, &protections, &places, caller) } else { None };
        let scratch_folders = if is_native { scratch_folders(&decision, environment, caller) } else { BTreeMap::new() };
        let server_home = resolve(server_home)?.path;
        let nearest_existing = server_home.ancestors().find(|path| path.exists());
        Ok(Self {
            concealed: SYSTEM.conceal.iter().filter_map(|path| existing(path).ok()).filter(has_content).collect(),
            server_home_is_noexec: nearest_existing.is_some_and(bulkhead_shim::program::is_on_noexec_mount),
            server_home_is_new: !server_home.exists(),
            caller: caller.clone(),
            grants: decision.paths.clone(),
            hidden: decision.hidden.iter().map(|hidden| hidden.value.clone()).collect(),
            left_out: decision.code.left_out.clone(),
            advice: decision.advice.clone(),
            settings_files: git.as_ref().map(|git| git.files.clone()).unwrap_or_default(),
            system: places.system,
            never: places.never,
            placements: Vec::new(),
            image: None,
            shared: None,
            code_id: None,
            likely_needed: BTreeSet::new(),
            data: data::Data::default(),
            decision,
            invocation,
            profile,
            protections,
            git,
            scratch_folders,
            server_home,
        })
    }
}

fn git_settings(
    decision: &Decision,
    protections: &Protections,
    places: &Places,
    caller: &Caller,
) -> Option<UserSettings> {
    let has_repository = |grant: &Grant| protections.repositories.iter().any(|it| grant.found.holds(&it.work_tree));
    if !decision.paths.iter().any(|it| it.found.kind == Kind::Directory && (it.writable || has_repository(it))) {
        return None;
    }
    let copyable = |path: &Path| {
        let (found, mut places) = (existing(path).ok()?, places.clone());
        places::add_links(&found, &mut places, &caller.dirs);
        if may_copy(&found, decision, &places) { Some(found.path) } else { None }
    };
    Some(UserSettings::find(&caller.dirs.home, &protections.repositories, &copyable))
}

fn scratch_folders(decision: &Decision, environment: &Environment, caller: &Caller) -> BTreeMap<String, Found> {
    let folder = |name: &String| {
        let value = decision.variables.get(name)?.value.value(name, environment)?;
        Some((name.clone(), resolve(&caller.cwd.join(value)).ok()?))
    };
    SYSTEM.scratch_variables.iter().filter_map(folder).collect()
}

fn has_content(found: &Found) -> bool {
    found.path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
