//! Finds the facts about this machine that a plan depends on. It only reads, and it runs nothing.

pub mod data;
pub mod docker;
pub mod image;

mod borrowing;
mod caller;
mod certificates;
mod code;
mod fallback;
mod foreign;
mod invocation;
mod links;
mod local;
mod node;
mod own_copy;
mod package;
mod paths;
mod presets;
mod program;
mod protected;
mod python;
mod runtimes;
mod sources;
mod target;
mod version_managers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bulkhead_shim::program::own_path;
use bulkhead_store::image::PULLER;

pub use self::borrowing::borrowing;
pub use self::caller::{Caller, account};
pub use self::code::Code;
pub use self::fallback::Fallback;
pub use self::foreign::{refuse_foreign_code, refuse_what_is_no_code};
pub use self::invocation::Invocation;
use self::links::LinkGuard;
pub use self::package::StoredPackage;
use self::paths::existing;
pub use self::paths::{Found, Kind, Link, names_in, resolve};
pub use self::presets::Adoption;
pub use self::protected::{MAX_NESTED_GIT_DIRS, Protections, Role, is_protected, is_secret, matches_protected, never};
pub use self::runtimes::Toolbox;
pub use self::sources::{Question, Sources};
pub use self::target::{Decisive, Target};
use crate::advice::Advice;
use crate::builtin::{GIT, SYSTEM};
use crate::git::settings::UserSettings;
use crate::policy::Settings;
use crate::profile::Profile;
use crate::{Borrowing, Dirs};

#[derive(Clone)]
pub struct Facts {
    pub caller: Caller,
    pub invocation: Invocation,
    /// The launcher's, where the invocation's is its runtime's.
    pub profile: Rc<Profile>,
    pub placements: Vec<Placement>,
    /// In place of the system's files and the code.
    pub image: Option<image::Image>,
    /// The folder that the server shares with its caller. It may not exist yet.
    pub shared: Option<PathBuf>,
    pub borrowing: Option<Borrowing>,
    /// Names the installed code, where that comes from the store.
    pub code_id: Option<String>,
    pub system: Vec<Found>,
    pub concealed: Vec<Found>,
    pub code: Code,
    pub grants: Vec<Grant>,
    pub hidden: Vec<Found>,
    pub never: Vec<Found>,
    pub protections: Protections,
    /// For a server that may come to run git on the user's files.
    pub git: Option<UserSettings>,
    /// Further files for the sandbox's `/etc`, by their paths.
    pub settings_files: BTreeMap<PathBuf, String>,
    /// Whether the server's own variables change git's settings.
    pub overrides_git: bool,
    /// Its own `.env`, and what its entry names.
    pub likely_needed: BTreeSet<PathBuf>,
    pub data: data::Data,
    pub advice: Advice,
    /// Where the server's private home is kept. It may not exist yet.
    pub server_home: PathBuf,
    pub server_home_is_new: bool,
    pub server_home_is_noexec: bool,
    /// Those of the variables that the server may be passed which the caller has.
    pub variables_present: BTreeSet<String>,
    /// The folders that its scratch variables name.
    pub scratch_folders: BTreeMap<String, Found>,
}

#[derive(Clone)]
pub struct Grant {
    pub found: Found,
    pub writable: bool,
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
        caller: Caller,
        invocation: Invocation,
        profile: Rc<Profile>,
        settings: &Settings,
        policy: &Path,
        server_home: &Path,
        dirs: &Dirs,
    ) -> Result<Self> {
        let locate = |key: &str, path: &PathBuf| {
            let found = existing(&caller.cwd.join(dirs.expand(path)));
            found.with_context(|| format!("cannot {key} {}", path.display()))
        };
        let mut grants = Vec::new();
        for (key, paths, writable) in [("read", &settings.read, false), ("write", &settings.write, true)] {
            for path in paths {
                grants.extend(spread(locate(key, path)?)?.into_iter().map(|found| Grant { found, writable }));
            }
        }
        let hidden = settings.hide.iter().map(|path| locate("hide", path)).collect::<Result<Vec<_>>>()?;
        let is_native = profile.engine.is_none();
        let system: Vec<Found> =
            SYSTEM.read.iter().filter(|_| is_native).filter_map(|path| existing(path).ok()).collect();

        let links = LinkGuard::new(&grants, &system, dirs);
        grants.iter().try_for_each(|grant| links.check_grant(&grant.found))?;
        let mut code = if is_native { Code::find(&invocation, &caller, &links)? } else { Code::default() };
        let never = never(policy, dirs)?;
        // Under the hook they lie in a folder that no grant may reach.
        let is_own_program = |found: &Found| {
            let is_at = |name| {
                found.path.ends_with(name)
                    && (own_path().is_ok_and(|own| own.with_file_name(name) == found.path)
                        || dirs.program_copies().join(name).canonicalize().is_ok_and(|copy| copy == found.path))
            };
            found.kind == Kind::File && ["bulkhead", PULLER].into_iter().any(is_at)
        };
        for found in
            grants.iter().map(|grant| &grant.found).chain(code.parts.iter().filter(|part| !is_own_program(part)))
        {
            protected::refuse_if_never(found, &never)?;
        }
        if is_native {
            certificates::add_trust_roots(&mut code, settings, &links, &never);
        }
        let protections = Protections::scan(&grants, &code, &caller)?;
        let may_copy = |path: &Path| {
            let found = existing(path).ok().filter(|found| links.check_grant(found).is_ok())?;
            let is_kept_out = never.iter().chain(&hidden).any(|it| found.path.starts_with(&it.path));
            (!is_kept_out && !is_secret(&found.path)).then_some(found.path)
        };
        let may_meet_git = |grant: &Grant| {
            grant.found.kind == Kind::Directory
                && (grant.writable
                    || protections.repositories.iter().any(|it| it.work_tree.starts_with(&grant.found.path)))
        };
        let git = (is_native && grants.iter().any(may_meet_git))
            .then(|| UserSettings::find(&dirs.home, &protections.repositories, &may_copy));

        let passable = SYSTEM.variables.iter().chain(&SYSTEM.trust_variables).chain(settings.variables.keys());
        let passable = passable.chain(git.iter().flat_map(|_| &GIT.variables));
        let scratch_folder =
            |name: &String| Some((name.clone(), resolve(&caller.cwd.join(settings.variable(name)?)).ok()?));
        let server_home = resolve(server_home)?.path;
        let mut nearest_existing = server_home.ancestors().filter(|path| path.exists());
        Ok(Self {
            concealed: SYSTEM.conceal.iter().filter_map(|path| existing(path).ok()).filter(has_content).collect(),
            server_home_is_noexec: nearest_existing.next().is_some_and(bulkhead_shim::program::is_on_noexec_mount),
            server_home_is_new: !server_home.exists(),
            variables_present: passable
                .filter(|name| settings.gives(name) || std::env::var_os(name).is_some())
                .cloned()
                .collect(),
            scratch_folders: SYSTEM.scratch_variables.iter().filter(|_| is_native).filter_map(scratch_folder).collect(),
            caller,
            invocation,
            profile,
            placements: Vec::new(),
            image: None,
            shared: None,
            borrowing: None,
            code_id: None,
            system,
            code,
            grants,
            hidden,
            never,
            protections,
            settings_files: git.as_ref().map(|git| git.files.clone()).unwrap_or_default(),
            git,
            overrides_git: settings.gives("GIT_CONFIG_PARAMETERS"),
            likely_needed: BTreeSet::new(),
            data: data::Data::default(),
            advice: Advice::default(),
            server_home,
        })
    }
}

fn has_content(found: &Found) -> bool {
    found.path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

/// The sandbox has a root of its own, so a grant of `/` is one of everything in it that can be granted.
fn spread(found: Found) -> Result<Vec<Found>> {
    if found.path != Path::new("/") {
        return Ok(vec![found]);
    }
    ensure!(found.links.is_empty(), "{} is a link to /\n  grant / by its own name", found.links[0].at.display());
    let entries = found.path.read_dir()?.filter_map(|entry| existing(&entry.ok()?.path()).ok());
    let is_grantable =
        |top: &Found| top.path != found.path && !["/proc", "/sys", "/dev"].iter().any(|it| top.path.starts_with(it));
    Ok(entries.filter(is_grantable).filter(|top| top.kind == Kind::File || top.path.read_dir().is_ok()).collect())
}
