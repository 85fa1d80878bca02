//! Which paths are worth telling of, and which folder may be offered for each.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::protected::{is_protected, is_secret};
use bulkhead_policy::{Inferred, NamedPath, Permission, name_matches};
use bulkhead_settings::inert;

use super::finding::{Finding, Offer, Weight};
use super::lack::{Circumstances, LostWrite, MissingPermission};
use super::ways_out::{ENGINE_SOCKET, is_engine_socket};
use crate::builtin::{LEARNING, SYSTEM};
use crate::dirs::Dirs;
use crate::layout::Exposure;
use crate::paths::names_in;
use crate::planning::never_granted;
use crate::private_home::PROGRAM_FOLDERS;
use crate::write_advice::{Missing, WriteGrant};

/// How much of a folder is searched for secrets, from its top down.
const MAX_ENTRIES: usize = 20_000;
/// A folder with more secrets than this is not offered.
const MAX_HIDDEN: usize = 10;
/// These are closed to others as a rule, whatever they hold.
const USUALLY_CLOSED: [&str; 4] = [".cache", ".config", ".local", ".local/share"];

pub const SECRET: &str = "may hold a secret, or run code later";

pub struct PathJudge<'a> {
    circumstances: &'a Circumstances<'a>,
    is_for_relay: bool,
    home: PathBuf,
    /// Set if it is to be offered as `project`.
    project: Option<&'a Path>,
    /// Whether a subfolder of HOME takes the project's place, as on a platform whose agent works in HOME.
    works_in_home: bool,
    never: Vec<PathBuf>,
    offered_secrets: Vec<PathBuf>,
    search_path: Vec<PathBuf>,
    /// What `secrets_in` has found in each folder.
    searched: RefCell<BTreeMap<PathBuf, Option<Vec<PathBuf>>>>,
    /// How many more entries it may look at. A call's answer waits meanwhile.
    budget: Cell<usize>,
}

fn quoted(path: &Path) -> String {
    inert::quoted(&path.to_string_lossy())
}

/// Whether it lies in HOME, and in no hidden folder there.
fn is_in_visible_folder_of_home(path: &Path, home: &Path) -> bool {
    path.strip_prefix(home).is_ok_and(|rest| rest.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")))
}

impl<'a> PathJudge<'a> {
    pub fn new(circumstances: &'a Circumstances<'a>, is_for_relay: bool, dirs: &Dirs) -> Result<Self> {
        let sandbox = circumstances.sandbox;
        let offered = sandbox.decision.relay.offered_secrets.iter();
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let home = dirs.home.canonicalize()?;
        Ok(Self {
            circumstances,
            is_for_relay,
            works_in_home: is_for_relay && std::env::current_dir().is_ok_and(|cwd| cwd == home),
            home,
            project: if is_for_relay { sandbox.client_project.as_deref() } else { None },
            never: never_granted(dirs)?,
            offered_secrets: offered.filter_map(|path| dirs.expand(path).canonicalize().ok()).collect(),
            search_path: std::env::split_paths(&search_path).filter_map(|it| it.canonicalize().ok()).collect(),
            searched: RefCell::default(),
            budget: Cell::new(3 * MAX_ENTRIES),
        })
    }

    /// `all` is what else the server has lacked at the same time.
    pub fn judge(&self, lack: &MissingPermission, all: &[MissingPermission]) -> Vec<Finding> {
        let refusal = |verb: &str, path: &Path, mut weight, offer| {
            if verb == "read" && self.is_system_or_program_file(path) && !self.is_named(path) {
                weight = Weight::Probe;
            }
            vec![Finding { attempt: format!("{verb} {}", quoted(path)), weight, offer }]
        };
        match lack {
            // It has made that in its private /tmp since.
            MissingPermission::Look(path)
                if path.starts_with("/tmp/")
                    && !self.is_named(path.as_ref())
                    && all.contains(&MissingPermission::Diverted(path.clone())) =>
            {
                Vec::new()
            }
            MissingPermission::Look(path) => {
                let mut found = Vec::new();
                for path in self.meant_by_look(path.as_ref(), all).into_iter().filter(|path| !self.is_quiet(path)) {
                    // Libraries look for a `.env` whether or not their server wants one.
                    let mut weight =
                        if is_secret(path) && !self.is_named(path) { Weight::Probe } else { Weight::ProbeAtStart };
                    // A server that does not find its login may look no further, and report success.
                    if self.offered_secret(path).is_some() {
                        weight = Weight::Refusal;
                    }
                    found.extend(refusal("read", path, weight, self.offer_to_read(path)));
                }
                found
            }
            MissingPermission::Read(path)
            | MissingPermission::Write(path)
            | MissingPermission::WriteCheck(path)
            | MissingPermission::Folder(path)
            | MissingPermission::Socket(path)
                if self.is_quiet(path.as_ref()) =>
            {
                Vec::new()
            }
            // `mkdir -p` first tries the last folder, and then makes those on the way to it.
            MissingPermission::Folder(path) if self.is_own_state(path.as_ref()) => Vec::new(),
            MissingPermission::Read(path) => {
                refusal("read", path.as_ref(), Weight::Refusal, self.offer_to_read(path.as_ref()))
            }
            MissingPermission::Write(path) | MissingPermission::Folder(path) => {
                let path = Path::new(path);
                let grant = if path.exists() { WriteGrant::for_name(path, &self.home) } else { self.for_folder(path) };
                refusal("write", path, Weight::Refusal, self.offer_to_write(path, &grant))
            }
            MissingPermission::WriteCheck(path) => {
                let grant = WriteGrant::for_name(path.as_ref(), &self.home);
                refusal("write", path.as_ref(), Weight::Probe, self.offer_to_write(path.as_ref(), &grant))
            }
            MissingPermission::Socket(path) => {
                refusal("connect to the socket", path.as_ref(), Weight::Refusal, self.offer_socket(path.as_ref()))
            }
            MissingPermission::Lost(lost) => self.lost_write(lost).into_iter().collect(),
            // It has made an empty login in the place of the user's.
            MissingPermission::Diverted(folder) if self.offered_secret(folder.as_ref()).is_some() => {
                self.unseen_login(folder.as_ref()).into_iter().collect()
            }
            MissingPermission::Diverted(folder) => self.diverted_writes(folder.as_ref(), all),
            _ => Vec::new(),
        }
    }

    /// For a file that the server has made in a private `folder`. That matters only if it was told to write there.
    fn diverted_writes(&self, folder: &Path, all: &[MissingPermission]) -> Vec<Finding> {
        let is_told = |path: &Path| all.iter().any(|it| matches!(it, MissingPermission::Lost(it) if it.path == path));
        let mut found = Vec::new();
        for path in self.circumstances.named.iter().filter(|path| path.parent() == Some(folder) && !path.is_dir()) {
            if self.is_granted(path) {
                let why =
                    "is granted alone, so no other file can take its place; it needs a folder that can be granted";
                let attempt = format!("replace {}", quoted(path));
                found.push(Finding { attempt, weight: Weight::Probe, offer: Err(why.into()) });
            } else if !folder.starts_with(&self.home) && !is_told(path) {
                found.extend(self.lost_write(&LostWrite { path: path.clone(), real_path: None, is_folder: false }));
            }
        }
        // A name with a leading dot is taken for the server's own state, unless the call has named it.
        for path in self.circumstances.named.iter().filter(|path| path.starts_with(folder) && !is_told(path)) {
            let Ok(in_home) = path.strip_prefix(&self.home) else { continue };
            let real_path = self.circumstances.sandbox.home.join(in_home);
            let is_private = !self.circumstances.sandbox.decision.paths.iter().any(|grant| grant.found.holds(path));
            if is_private && !is_in_visible_folder_of_home(path, &self.home) && real_path.is_file() {
                found.extend(self.lost_write(&LostWrite {
                    path: path.clone(),
                    real_path: Some(real_path),
                    is_folder: false,
                }));
            }
        }
        found
    }

    /// Whether the server has it in its private home by now, under a name that the user would not look for.
    fn is_own_state(&self, path: &Path) -> bool {
        let Ok(in_home) = path.strip_prefix(&self.home) else { return false };
        in_home.as_os_str().as_encoded_bytes().starts_with(b".")
            && self.circumstances.sandbox.home.join(in_home).exists()
    }

    fn is_granted(&self, path: &Path) -> bool {
        self.circumstances.sandbox.decision.paths.iter().any(|grant| grant.found.path == path)
    }

    /// A folder is also looked at on the way to something in it.
    fn meant_by_look<'p>(&'p self, path: &'p Path, all: &[MissingPermission]) -> Vec<&'p Path> {
        let is_below = |other: &Path| other != path && other.starts_with(path);
        let leads_on = all.iter().any(|lack| match lack {
            MissingPermission::Look(other)
            | MissingPermission::Read(other)
            | MissingPermission::Write(other)
            | MissingPermission::Socket(other)
            | MissingPermission::Folder(other) => is_below(other.as_ref()),
            _ => false,
        });
        let named = self.circumstances.named.iter().map(PathBuf::as_path);
        let named: Vec<&Path> = named.filter(|named| is_below(named) && named.exists()).collect();
        if self.is_named(path) || !leads_on && named.is_empty() { vec![path] } else { named }
    }

    fn for_folder(&self, new: &Path) -> WriteGrant {
        match new.parent() {
            Some(parent) if self.objection(parent).is_none() && !self.is_shared(parent) => WriteGrant::of(parent),
            _ => WriteGrant::for_file(&new.join("file"), &self.home),
        }
    }

    fn lost_write(&self, LostWrite { path, real_path, is_folder }: &LostWrite) -> Option<Finding> {
        let is_log = path.extension().is_some_and(|suffix| suffix == "log") || path.ends_with("logs");
        if is_log && !self.is_named(path) {
            return None;
        }
        let place = match real_path {
            Some(real_path) => format!("to its private home, at {}", quoted(real_path)),
            None => "to its private /tmp, which is gone when it ends".into(),
        };
        let file = if *is_folder { path.join("file") } else { path.clone() };
        Some(Finding {
            attempt: format!("write {}, which went {place}", quoted(path)),
            // Many servers make a folder for their output as they start.
            weight: if *is_folder && !self.is_named(path) { Weight::ProbeAtStart } else { Weight::LostWrite },
            offer: self.offer_to_write(path, &WriteGrant::for_file(&file, &self.home)),
        })
    }

    /// Libraries look for files of their own among the system's and the programs', and have defaults for them.
    fn is_system_or_program_file(&self, path: &Path) -> bool {
        let named = NamedPath { path, is_bare: false, home: &self.home, project: None, search_path: &[] };
        path.starts_with("/opt") || named.most_access() == Inferred::Read
    }

    fn is_named(&self, path: &Path) -> bool {
        self.circumstances.named.iter().any(|named| named == path)
    }

    fn is_noise(&self, path: &Path) -> bool {
        let spelled = path.strip_prefix(&self.home).map_or(path.into(), |rest| Path::new("~").join(rest));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_probed = LEARNING.probed_paths.iter().any(|pattern| name_matches(pattern, &spelled.to_string_lossy()))
            || LEARNING.probed_names.iter().any(|pattern| name_matches(pattern, &name));
        let is_system = self.circumstances.sandbox.paths(Exposure::System).any(|system| path.starts_with(system));
        !self.is_named(path) && (is_probed || is_system || self.home.starts_with(path))
    }

    /// The relay tells of what the user has hidden only if the server was asked for it.
    fn is_quiet(&self, path: &Path) -> bool {
        self.is_noise(path) || self.is_for_relay && self.is_hidden(path) && !self.is_named(path)
    }

    fn is_hidden(&self, path: &Path) -> bool {
        self.circumstances.sandbox.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// A folder such as `~/.config`, of which each program has a part.
    fn is_shared(&self, folder: &Path) -> bool {
        let mut names = PROGRAM_FOLDERS.into_iter().chain(SYSTEM.shared_in_home.iter().map(String::as_str));
        names.any(|name| self.home.join(name) == folder) || ["/var/tmp", "/var/lib"].map(Path::new).contains(&folder)
    }

    /// `None` unless the catalog offers it, and the server does not have it yet.
    pub fn unseen_login(&self, path: &Path) -> Option<Finding> {
        let login = self.offered_secret(path).filter(|login| !self.is_granted(login) && !self.is_hidden(login))?;
        let offer = Ok(self.offer_login("read", login));
        Some(Finding { attempt: format!("read {}", quoted(login)), weight: Weight::Refusal, offer })
    }

    /// The folders that the server has made in its private stand-in for `login`. A grant to read that would take them away.
    pub fn own_folders_in(&self, login: &Path) -> Vec<Finding> {
        let Ok(in_home) = login.strip_prefix(&self.home) else { return Vec::new() };
        let (private, mut found) = (self.circumstances.sandbox.home.join(in_home), Vec::new());
        for name in names_in(&private).filter(|name| inert::is_plain(name)).take(2) {
            let path = login.join(&name);
            // One that the user has may hold their login, or code that it runs.
            if private.join(&name).is_dir() && path.symlink_metadata().is_err() && !self.is_granted(&path) {
                let missing = Some(Missing::Folder(path.clone()));
                let offer = Ok(Offer { missing, ..Offer::of(Permission::new("write", path.display())) });
                found.push(Finding { attempt: format!("write {}", quoted(&path)), weight: Weight::Refusal, offer });
            }
        }
        found
    }

    pub fn offered_secret(&self, path: &Path) -> Option<&Path> {
        self.offered_secrets.iter().map(PathBuf::as_path).find(|offered| path.starts_with(offered))
    }

    fn offer_to_read(&self, path: &Path) -> Result<Offer, String> {
        if let Some(offer) = self.offer_project(path, "read") {
            return Ok(offer);
        }
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        // It keeps its own state under that name, and so is going to write there too.
        if self.is_own_state(folder)
            && !self.is_shared(folder)
            && self.offered_secret(path).is_none()
            && let Ok(offer) = self.widest_offer("write", path, folder)
        {
            return Ok(offer);
        }
        self.widest_offer("read", path, folder)
    }

    fn offer_to_write(&self, path: &Path, grant: &WriteGrant) -> Result<Offer, String> {
        if let Some(offer) = self.offer_project(path, "write") {
            return Ok(offer);
        }
        if grant.moves_database() {
            return Err("is a database, which needs a folder of its own before it can be granted".into());
        }
        let Some(missing) = grant.missing() else { return self.widest_offer("write", path, &grant.path) };
        // A new folder in a login that is offered anyway holds nothing of the user's.
        if self.offered_secret(&grant.path).is_none() || self.is_hidden(path) || matches!(missing, Missing::File(_)) {
            self.check(path, "write")?;
            self.check(&grant.path, "write")?;
        }
        Ok(Offer { missing: Some(missing), ..Offer::of(Permission::new("write", grant.path.display())) })
    }

    /// `None` where a grant of the project would not show `path`.
    fn offer_project(&self, path: &Path, access: &str) -> Option<Offer> {
        let project = self.project.filter(|project| path.starts_with(project))?;
        let stays_out = if access == "write" { is_protected(path, &self.home) } else { is_secret(path) };
        let mut grants = self.circumstances.sandbox.decision.paths.iter();
        let is_granted = grants.any(|grant| grant.found.holds(path) && (grant.writable || access == "read"));
        let named =
            NamedPath { path: project, is_bare: true, home: &self.home, project: Some(project), search_path: &[] };
        let is_ordinary = named.most_access() == Inferred::Write && !self.never.iter().any(|it| path.starts_with(it));
        if stays_out || is_granted || self.is_hidden(path) || !is_ordinary {
            return None;
        }
        Some(Offer::of(Permission::new("project", access)))
    }

    fn offer_login(&self, key: &str, login: &Path) -> Offer {
        let key = if self.circumstances.sandbox.decision.relay.writes_offered_secrets { "write" } else { key };
        Offer::of(Permission::new(key, login.display()))
    }

    /// One grant should serve the next call too, so a file is offered alone only if its folder cannot be.
    fn widest_offer(&self, key: &str, path: &Path, folder: &Path) -> Result<Offer, String> {
        if let Some(offered) = self.offered_secret(path)
            && !self.is_hidden(path)
        {
            if key == "read" || self.circumstances.sandbox.decision.relay.writes_offered_secrets {
                return Ok(self.offer_login(key, offered));
            }
            // A login's settings can name a command, which then runs with no sandbox.
            let cache = folder.ancestors().take_while(|it| *it != offered).find(|it| it.ends_with("cache"));
            return match cache.filter(|cache| cache.starts_with(offered)) {
                Some(cache) => Ok(Offer::of(Permission::new(key, cache.display()))),
                None => Err(SECRET.into()),
            };
        }
        self.check(path, key)?;
        let in_home = path.strip_prefix(&self.home).ok().and_then(|rest| Some(self.home.join(rest.iter().next()?)));
        let subfolder = if self.works_in_home { in_home.filter(|it| it.is_dir()) } else { None };
        // A mask is lifted only by a grant of its own name.
        let folders = if is_protected(path, &self.home) { [None, None] } else { [subfolder.as_deref(), Some(folder)] };
        for candidate in folders.into_iter().flatten().chain([path]) {
            if candidate.exists()
                && !self.is_shared(candidate)
                && !self.is_noise(candidate)
                && self.check(candidate, key).is_ok()
                && !self.has_denied_part(candidate, key)
                && let Some(secrets) = self.secrets_in(candidate)
            {
                let mut offer = Offer::of(Permission::new(key, candidate.display()));
                offer.permissions.extend(secrets.iter().map(|secret| Permission::new("hide", secret.display())));
                return Ok(offer);
            }
        }
        Err(SECRET.into())
    }

    /// A yes to the folder would undo an earlier no to something in it.
    fn has_denied_part(&self, folder: &Path, key: &str) -> bool {
        let denied = self.circumstances.sandbox.decision.denied.iter().filter(|it| it.key == "read" || it.key == key);
        denied.filter_map(Permission::path).any(|path| path != folder && path.starts_with(folder))
    }

    fn offer_socket(&self, path: &Path) -> Result<Offer, String> {
        if is_engine_socket(path, &self.home) {
            return Err(ENGINE_SOCKET.into());
        }
        match self.objection(path) {
            Some(why) if why != SECRET || is_secret(path) => Err(why.into()),
            _ => Ok(Offer::of(Permission::new("socket", path.display()))),
        }
    }

    fn check(&self, path: &Path, key: &str) -> Result<(), String> {
        if let Some(why) = self.objection(path) {
            return Err(why.into());
        }
        let named = NamedPath { path, is_bare: false, home: &self.home, project: None, search_path: &self.search_path };
        if key == "write" && (named.most_access() == Inferred::Read || !named.folders_on_path().is_empty()) {
            return Err("holds programs or the system's files".into());
        }
        Ok(())
    }

    fn objection(&self, path: &Path) -> Option<&'static str> {
        let is_named_folder = |path: &Path| self.is_named(path) && path.is_dir();
        let mut on_the_way = path.ancestors().take_while(|it| !self.home.starts_with(it) && !is_named_folder(it));
        if self.never.iter().any(|never| path.starts_with(never)) {
            Some("can be given to no server")
        } else if self.is_hidden(path) {
            Some("is under `hide`")
        } else if self.home.starts_with(path) || path.parent() == Some("/".as_ref()) && !self.is_named(path) {
            Some("is too wide; grant something in it")
        } else if !path.to_str().is_some_and(inert::is_plain) {
            // What cannot be shown as it is cannot be judged either.
            Some("has a name that cannot be shown as it is")
        } else if self.circumstances.with_secrets {
            None
        } else if is_protected(path, &self.home) || on_the_way.any(|it| self.looks_secret(it)) {
            Some(SECRET)
        } else {
            None
        }
    }

    /// By its own name, or because only its owner may read it.
    fn looks_secret(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_closed = path.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o044 == 0);
        // Many programs save a document so.
        let is_document =
            self.is_named(path) && path.extension().is_some() && is_in_visible_folder_of_home(path, &self.home);
        LEARNING.secret_words.iter().any(|word| name.contains(word))
            || is_closed && !is_document && !USUALLY_CLOSED.iter().any(|usual| self.home.join(usual) == path)
    }

    /// What a grant of `folder` would show and should not. `None` if that is too much, or the folder too large to tell.
    fn secrets_in(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        if self.circumstances.with_secrets {
            return Some(Vec::new());
        }
        if !folder.is_dir() {
            return Some(Vec::new());
        }
        self.searched.borrow_mut().entry(folder.into()).or_insert_with(|| self.search(folder)).clone()
    }

    fn search(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let (mut pending, mut secrets, mut seen) = (VecDeque::from([folder.to_owned()]), Vec::new(), 0);
        while let Some(next) = pending.pop_front() {
            for entry in next.read_dir().into_iter().flatten().flatten() {
                seen += 1;
                self.budget.set(self.budget.get().checked_sub(1)?);
                let (path, kind) = (entry.path(), entry.file_type().ok()?);
                let is_protected = is_protected(&path, &self.home);
                // The top level of a grant has masks of its own, and a link shows nothing by itself.
                if is_protected && next == folder || kind.is_symlink() || self.is_noise(&path) || path.ends_with(".git")
                {
                    continue;
                }
                if self.is_granted(&path) {
                    continue;
                }
                if is_protected || self.looks_secret(&path) {
                    path.to_str().filter(|text| inert::is_plain(text))?;
                    secrets.push(path);
                } else if kind.is_dir() {
                    pending.push_back(path);
                }
                if seen > MAX_ENTRIES || secrets.len() > MAX_HIDDEN {
                    return None;
                }
            }
        }
        Some(secrets)
    }
}
