//! The store's folders. Each order has a folder:
//!
//! ```text
//! pin.json            replaced last, and by rename
//! pin.json.previous   the pin that an update has replaced
//! pin.json.candidate  the pin of an update that the user has yet to accept
//! lock                held by whoever changes the folder; its age tells when a server last started
//! tree-PIN-VARIANT/   a finished install, held under a shared lock by each server that runs from it
//! draft-*/ cache-*/   what an install leaves if it is killed
//! ```

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};

use crate::pin::LaterFormat;
use crate::registry::{ignores_scripts, scripts_allowed_in};
use crate::{Ecosystem, PACKAGE, PackageRequest, Pin, PinFile, Registry, digest};

pub(crate) const PIN: &str = "pin.json";
pub(crate) const PREVIOUS_PIN: &str = "pin.json.previous";
pub(crate) const CANDIDATE_PIN: &str = "pin.json.candidate";
pub(crate) const LOCK: &str = "lock";
pub(crate) const TREE: &str = "tree-";
pub(crate) const DRAFT: &str = "draft-";
pub(crate) const CACHE: &str = "cache-";
/// uv's cache: in a draft's content while uv runs, and beside the drafts after a kill.
pub(crate) const UV_DOWNLOADS: &str = "cache-of-uv";
/// In a tree: what the sandbox sees, and a link to the runtime that it was made with.
pub(crate) const CONTENT: &str = "package";
pub(crate) const RUNTIME: &str = "runtime";
/// Also in a tree, unless an earlier release made it: the digest of its content. It has a copy of its pin too.
pub(crate) const CHECKSUM: &str = "checksum";
/// Also in a tree, if it is one server's own copy, which that may change.
pub(crate) const OWN_COPY: &str = "own-copy";
/// Also in a tree, if its Python files have not been compiled.
pub(crate) const NO_BYTECODE: &str = "no-bytecode";
/// Also in a tree, if a repository in it was fetched with the user's git login.
pub(crate) const FROM_PRIVATE_REPOSITORY: &str = "from-private-repository";

pub struct Store {
    root: PathBuf,
}

/// An order, as one server on this machine needs it.
pub struct InstallTarget {
    pub order: PackageRequest,
    pub registry: Registry,
    pub server: String,
    /// The server that gets a copy of its own.
    pub owner: Option<String>,
    /// Node's [`crate::Runtime::abi`].
    pub node_abi: String,
    /// The user's own Python project, of which the order holds the dependencies.
    pub project: Option<EditableProject>,
}

/// A project that is installed beside its dependencies, and whose code stays where it is.
#[derive(Clone)]
pub struct EditableProject {
    pub folder: PathBuf,
    /// Of its `pyproject.toml`, which names its programs.
    pub digest: String,
}

pub struct PackageDir {
    pub(crate) folder: PathBuf,
}

pub struct Installed {
    /// To be mounted at [`PACKAGE`].
    pub folder: PathBuf,
    /// Changes with the code.
    pub id: String,
    /// The Python that its programs name.
    pub runtime: PathBuf,
    pub pin: Pin,
    /// Keeps the tree from being pruned.
    pub hold: File,
}

impl Store {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn package_dir(&self, want: &InstallTarget) -> PackageDir {
        let PackageRequest { ecosystem, packages, options, registries, python, min_release_age_seconds, for_bun: _ } =
            &want.order;
        let tagged = |tag: &'static str, parts: Vec<String>| parts.into_iter().map(move |part| format!("{tag} {part}"));
        let parts = tagged(ecosystem.name(), packages.clone())
            .chain(tagged("option", options.clone()))
            .chain(tagged("chosen", registries.iter().map(|(name, url)| format!("{name}={url}")).collect()))
            .chain(tagged("origin", want.registry.origin(&want.order)))
            .chain(tagged("python", python.iter().cloned().collect()))
            .chain(tagged("age", min_release_age_seconds.iter().map(u64::to_string).collect()));
        PackageDir { folder: self.root.join(digest(parts)) }
    }

    pub fn package_dirs(&self) -> Result<Vec<PackageDir>> {
        let entries = match self.root.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("cannot list {}", self.root.display()))?,
        };
        let folders = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        Ok(folders.into_iter().filter(|folder| folder.is_dir()).map(|folder| PackageDir { folder }).collect())
    }

    /// For each pin that cannot be read: why, and the fix.
    pub fn damaged_pins(&self) -> Result<Vec<anyhow::Error>> {
        Ok(self.package_dirs()?.iter().filter_map(|package_dir| package_dir.pin().err()).collect())
    }

    /// Those that have one of `names`, or all. For one of [`Self::damaged_pins`] it gives the copy, if there is one.
    pub fn pins(&self, names: &[String]) -> Result<Vec<(PackageDir, Pin)>> {
        let mut pins = Vec::new();
        for package_dir in self.package_dirs()? {
            pins.extend(package_dir.pin().unwrap_or_else(|_| package_dir.copy_of_pin()).map(|pin| (package_dir, pin)));
        }
        if let Some(unknown) = names.iter().find(|name| !pins.iter().any(|(_, pin)| pin.goes_by(name))) {
            bail!("nothing called {unknown} is installed\n  `bulkhead list` shows what is");
        }
        pins.retain(|(_, pin)| names.is_empty() || names.iter().any(|name| pin.goes_by(name)));
        pins.sort_by_key(|(_, pin)| (pin.server.clone(), pin.order.label()));
        Ok(pins)
    }
}

impl PackageDir {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn pin_file(&self) -> PathBuf {
        self.folder.join(PIN)
    }

    pub fn pin(&self) -> Result<Option<Pin>> {
        match PinFile::read(&self.folder.join(PIN)) {
            Ok(None) => Ok(None),
            Ok(Some(file)) => file.pins.into_iter().next().map(Some).ok_or_else(|| self.damaged("it is empty")),
            Err(error) if error.is::<LaterFormat>() => Err(error),
            Err(error) => Err(self.damaged(error.root_cause().to_string().lines().next().unwrap_or_default())),
        }
    }

    /// A damaged one counts if it can be restored.
    pub fn has_pin(&self) -> bool {
        self.pin().map_or_else(|_| self.copy_of_pin().is_some(), |pin| pin.is_some())
    }

    fn damaged(&self, cause: &str) -> anyhow::Error {
        let fix = match self.copy_of_pin() {
            Some(pin) => format!("run: bulkhead install --pins '{}'", self.tree_with_copy_of(&pin).join(PIN).display()),
            None => "run its server's command behind `bulkhead install --`, which pins it anew".into(),
        };
        anyhow!("the pin {} is damaged: {cause}\n  to repair it, {fix}", self.folder.join(PIN).display())
    }

    /// The one in the tree that was made last.
    pub(crate) fn copy_of_pin(&self) -> Option<Pin> {
        let mut copies: Vec<PathBuf> = self.entries(TREE).iter().map(|tree| tree.join(PIN)).collect();
        copies.sort_by_key(|copy| copy.metadata().and_then(|it| it.modified()).ok());
        copies.iter().rev().find_map(|copy| PinFile::read(copy).ok()??.pins.pop())
    }

    fn tree_with_copy_of(&self, pin: &Pin) -> PathBuf {
        let trees = self.entries(&format!("{TREE}{}", pin.digest()));
        trees.into_iter().find(|tree| tree.join(PIN).is_file()).unwrap_or_default()
    }

    pub fn last_used(&self) -> Option<SystemTime> {
        self.folder.join(LOCK).metadata().and_then(|it| it.modified()).ok()
    }

    /// A store that is part of a read-only image still serves.
    pub fn note_use(&self) {
        let _ = File::open(self.folder.join(LOCK)).and_then(|lock| lock.set_modified(SystemTime::now()));
    }

    /// Its name is new, so that no step of an install that was killed can still write to it.
    pub(crate) fn new_draft(&self) -> Result<PathBuf> {
        let made = tempfile::Builder::new().prefix(DRAFT).tempdir_in(&self.folder).map(tempfile::TempDir::keep);
        let made = made.and_then(|draft| std::fs::create_dir(draft.join(CONTENT)).map(|()| draft));
        made.with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    pub(crate) fn tree(&self, pin: &Pin, want: &InstallTarget) -> PathBuf {
        let abi = if pin.has_scripts { want.node_abi.as_str() } else { "" };
        let mut parts = vec![abi.to_owned(), want.owner.clone().unwrap_or_default()];
        if pin.has_scripts {
            parts.extend(scripts_allowed_in(&pin.lock, &want.registry.settings));
        }
        parts.extend(want.project.iter().map(|it| format!("project {} {}", it.digest, it.folder.display())));
        let path = |parts: &[String]| self.folder.join(format!("{TREE}{}-{}", pin.digest(), &digest(parts)[..16]));
        // A tree whose scripts were skipped must not serve once they are wanted. One whose scripts have run always does.
        let skips_scripts = ignores_scripts(&want.registry.settings) || want.registry.forbids_scripts;
        if pin.has_scripts && skips_scripts && !path(&parts).exists() {
            parts.push("no scripts".into());
        }
        path(&parts)
    }

    pub fn installed(&self, want: &InstallTarget) -> Result<Option<Installed>> {
        Ok(self.pin()?.and_then(|pin| self.made_from(pin, want)))
    }

    /// What [`crate::Versions::Candidate`] has installed.
    pub fn candidate(&self, want: &InstallTarget) -> Option<Installed> {
        self.made_from(self.further_pin(CANDIDATE_PIN)?, want)
    }

    pub fn previous_pin(&self) -> Option<Pin> {
        self.further_pin(PREVIOUS_PIN)
    }

    pub(crate) fn further_pin(&self, name: &str) -> Option<Pin> {
        PinFile::read(&self.folder.join(name)).ok()??.pins.pop()
    }

    pub(crate) fn made_from(&self, pin: Pin, want: &InstallTarget) -> Option<Installed> {
        let tree = self.tree(&pin, want);
        let hold = File::open(&tree).ok()?;
        hold.lock_shared().ok()?;
        // It may have been pruned before the lock was ours.
        if tree.metadata().ok()?.ino() != hold.metadata().ok()?.ino() {
            return None;
        }
        let runtime = tree.join(RUNTIME).read_link().ok()?;
        let id = tree.file_name()?.to_str()?.strip_prefix(TREE)?.to_owned();
        (tree.join(CONTENT).is_dir() && (pin.python.is_none() || runtime.exists())).then(|| Installed {
            folder: tree.join(CONTENT),
            id,
            runtime,
            pin,
            hold,
        })
    }
}

impl Installed {
    pub fn is_from_private_repository(&self) -> bool {
        self.folder.with_file_name(FROM_PRIVATE_REPOSITORY).exists()
    }

    pub fn lacks_bytecode(&self) -> bool {
        self.pin.python.is_some() && self.folder.with_file_name(NO_BYTECODE).exists()
    }
}

impl Ecosystem {
    /// Where the packages' programs are, in a sandbox.
    pub fn programs(self) -> PathBuf {
        Path::new(PACKAGE).join(self.programs_in_tree())
    }

    fn programs_in_tree(self) -> &'static str {
        match self {
            Self::Npm => "node_modules/.bin",
            Self::Pypi => "venv/bin",
            Self::Oci => crate::image::ROOTFS,
        }
    }
}

impl Installed {
    /// The path, in the sandbox, of the program that a launcher would run for the first package.
    pub fn default_program(&self) -> Result<PathBuf> {
        let package = self.pin.packages.first();
        self.program(package.map_or("", |it| it.program.as_ref().unwrap_or(&it.name)))
    }

    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let (ecosystem, label) = (self.pin.order.ecosystem, &self.pin.order.packages[0]);
        let entries = self.folder.join(ecosystem.programs_in_tree()).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        if names.iter().any(|it| it == name) {
            return Ok(ecosystem.programs().join(name));
        }
        // A venv brings these itself.
        names.retain(|it| !it.contains("activate") && !it.starts_with("python") && !it.ends_with(".bat"));
        names.sort();
        let example = if ecosystem == Ecosystem::Npm { "npx -p" } else { "uvx --from" };
        bail!(
            "{label} has no program called {name}\n  name one of [{}], as in: {example} {label} PROGRAM\n  \
             if it had one before, the same command behind `bulkhead install --` repairs it",
            names.join(", ")
        )
    }
}
