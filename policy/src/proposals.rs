//! What discovery has found on the machine. Nothing here is granted yet: each path is resolved, and says who chose it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bulkhead_egress::Rule;
use bulkhead_settings::quantities::{Cpus, Memory, Tasks};

use crate::binding::Binding;
use crate::path::{Found, Link};
use crate::preset::Preset;
use crate::refusal::Refusal;
use crate::relay::ProjectAccess;
use crate::source::{Source, Sourced};
use crate::variables::Variable;

/// It may hold secrets, in `arguments` and in `image`, so it has no `Debug`.
pub struct Proposals {
    pub places: Places,
    pub subject: Subject,
    /// The program and its arguments, as the sandbox would run them.
    pub arguments: Vec<String>,
    /// What [`crate::Settings::asked_paths`] lists.
    pub paths: Vec<PathProposal>,
    /// Those of an approval that are no longer there.
    pub absent_approvals: Vec<(Access, PathBuf)>,
    /// The client's working folder, unless that is HOME, above it, or a shared place such as `/tmp`.
    pub client_project: Option<Found>,
    /// What `socket` names, with no link in it.
    pub sockets: Vec<PathBuf>,
    /// Whether its code has a version, as a package or an image in the store has, or it is a remote server.
    pub is_versioned: bool,
    /// Whether the store has its package, and needed the user's git login to fetch it.
    pub is_from_private_repository: bool,
    pub code: Code,
    pub programs: Vec<ProgramProposal>,
    /// What variables such as `SSL_CERT_FILE` name.
    pub certificates: Vec<Certificates>,
    /// The files that hold the values of secrets, by their variables' names.
    pub secret_files: BTreeMap<String, Found>,
    /// The secrets that the command gives by a flag which the catalog knows, by their variables' names. Each can be read
    /// at its path.
    pub secrets_in_arguments: BTreeMap<String, PathBuf>,
    /// The catalog's entry, and then the profiles. Of two, the first wins.
    pub presets: Vec<PresetProposal>,
    /// The further system calls that its profile allows.
    pub syscalls: Vec<Sourced<String>>,
    /// The variables that say where packages come from. They are for fetching, and may hold a registry's credentials.
    pub registry_variables: Vec<String>,
    pub image: Option<ImageRun>,
    pub install: Option<Install>,
    pub real_launcher: Option<RealLauncher>,
    /// Variables that Bulkhead itself has composed, for an installer or for the real launcher.
    pub tool_variables: Vec<(String, Variable)>,
}

/// The code that a command runs, as far as that tells which other tables are for it.
#[derive(Clone, Default)]
pub struct Subject {
    /// Without versions. An image counts as a package.
    pub packages: Vec<String>,
    /// The digest of its identity.
    pub digest: String,
}

/// The folders by which a path is judged.
#[derive(Clone)]
pub struct Places {
    pub home: Found,
    pub home_as_typed: PathBuf,
    pub working_folder: PathBuf,
    /// The repository around the working folder, or else that folder. HOME is none.
    pub project: Option<PathBuf>,
    /// The folders on the caller's PATH. They are only needed where an entry names a path, or a path has a link.
    pub search_path: Vec<PathBuf>,
    /// What every server can read.
    pub system: Vec<Found>,
    /// What no server may have, whether it exists yet or not.
    pub never: Vec<Found>,
    /// What a grant of `/` stands for, since a sandbox has a root of its own.
    pub in_root: Vec<Found>,
    /// For each link on the way to a proposal, by its path.
    pub links: BTreeMap<PathBuf, LinkOrigin>,
}

/// Who could have made a link.
#[derive(Clone, Default)]
pub struct LinkOrigin {
    /// The widest folder around it that some server could write when it was made.
    pub writable_folder: Option<PathBuf>,
    /// The project that it lies in, where `git pull` can make one.
    pub project: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    Hide,
}

impl From<ProjectAccess> for Access {
    fn from(access: ProjectAccess) -> Self {
        if access == ProjectAccess::Write { Self::Write } else { Self::Read }
    }
}

#[derive(Clone)]
pub struct PathProposal {
    /// Absolute, but with its links.
    pub typed: PathBuf,
    pub found: Found,
    pub access: Access,
    pub source: Source,
}

#[derive(Clone)]
pub struct PresetProposal {
    pub source: Source,
    pub preset: Preset,
    /// For the catalog's entry: what the command does that the package as its makers start it would not.
    pub difference: Option<String>,
    /// Those that it lists, and that exist.
    pub paths: Vec<PathProposal>,
    /// Those that the command names where the preset says to look, and whether each is simply one of the arguments.
    pub named_paths: Vec<(PathProposal, bool)>,
    pub named_hosts: Vec<Rule>,
    /// Secrets for those hosts. `None` if the command is such that the server has to hold its secrets.
    pub named_secrets: Option<Vec<Binding>>,
    /// The variables of its `find`, each with the path that exists.
    pub found_variables: Vec<(String, PathBuf)>,
}

/// The files that a server needs in order to run.
#[derive(Clone, Default)]
pub struct Code {
    pub parts: Vec<CodePart>,
    /// The projects that the named scripts and the venv belong to. A script in none stands for itself.
    pub roots: Vec<PathBuf>,
    /// Whether the arguments can make the program run code beside its script.
    pub takes_code: bool,
    /// Whether the working folder decides which code it is.
    pub is_relative: bool,
    /// The program, if it is a project's copy of the package that the command names.
    pub projects_copy: Option<PathBuf>,
}

/// A program on the caller's PATH that the server would run.
#[derive(Clone)]
pub struct ProgramProposal {
    pub name: String,
    pub source: Source,
    /// Or else why it cannot be run.
    pub code: Result<Vec<CodePart>, String>,
    /// Those that have to be on the server's PATH for it.
    pub folders: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct CodePart {
    pub found: Found,
    pub role: CodeRole,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CodeRole {
    /// An interpreter that a profile knows, or a folder of its installation.
    Runtime,
    /// Any other binary, an ELF loader, or `env`.
    Program,
    /// One of Bulkhead's own programs, for a step of an install or for `doctor`.
    Bulkhead,
    /// A folder of libraries beside a program that is no runtime, or the packages of `pip install --user`.
    Libraries,
    Script {
        looks_like_code: bool,
    },
    /// A script's package, a venv, or a project that is installed in one.
    Package,
    /// A `node_modules`.
    Dependencies,
    /// A package that a `node_modules` links to.
    LinkedPackage,
}

#[derive(Clone)]
pub struct Certificates {
    pub variable: String,
    pub found: Found,
    pub source: Source,
    /// Whether this is the value that the server gets, and not one of the caller's that a layer replaces.
    pub is_for_server: bool,
    pub holds_nothing_else: bool,
    /// For a file that does hold something else: its certificates, if it has any.
    pub certificates_alone: Option<String>,
    /// Whether it lies in a private home, or was changed while a server could write its folder.
    pub could_be_a_servers: bool,
}

/// What a `docker run` command asks for.
#[derive(Clone, Default)]
pub struct ImageRun {
    pub variable_files: Vec<VariableFile>,
    /// With no value, it is the caller's.
    pub variables: Vec<(String, Option<String>)>,
    pub mounts: Vec<PathProposal>,
    pub ports: Vec<u16>,
    pub memory: Option<Memory>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Tasks>,
    pub has_no_network: bool,
    /// Whether it gives the image arguments, mounts or a working folder, any of which can change its code.
    pub changes_start: bool,
    /// Whether the store has the image, and needed the user's credentials to pull it.
    pub is_private: bool,
}

#[derive(Clone)]
pub struct VariableFile {
    pub path: PathBuf,
    /// An error is told only if the server may have the file.
    pub variables: Result<Vec<(String, Option<String>)>, Refusal>,
}

/// The hosts that an install would fetch from.
#[derive(Clone, Default)]
pub struct Install {
    /// The user's own registries, or the hosts that are known to serve an image's.
    pub usual_hosts: Vec<Sourced<Rule>>,
    pub named_hosts: Vec<NamedHost>,
    /// Whether the user's own settings have credentials for a registry.
    pub has_users_credentials: bool,
    pub is_image: bool,
}

/// A host that a command or a pin names.
#[derive(Clone)]
pub struct NamedHost {
    pub rule: Rule,
    pub source: Source,
    /// If not, it serves one package, from git or as an archive.
    pub is_registry: bool,
}

/// The store cannot serve the command, so npx or uv would fetch for itself, inside the server's sandbox.
#[derive(Clone)]
pub struct RealLauncher {
    /// What it is about the command that the store cannot serve.
    pub reason: String,
    pub hosts: Install,
    /// Those that the launcher's own flags name.
    pub named_files: Vec<PathProposal>,
    /// Those that the user's settings for npm or uv name.
    pub users_files: Vec<PathProposal>,
    /// A package that the command may mean, and that the store has a pin for.
    pub pinned_package: Option<String>,
}

impl PresetProposal {
    /// With nothing that had to be looked for.
    pub fn new(preset: Preset, source: Source) -> Self {
        let (paths, named_paths, named_hosts, found_variables) = Default::default();
        let named_secrets = Some(Vec::new());
        Self { source, preset, difference: None, paths, named_paths, named_hosts, named_secrets, found_variables }
    }
}

impl Places {
    pub(crate) fn is_in_project(&self, path: &Path) -> bool {
        self.project.as_ref().is_some_and(|project| path.starts_with(project))
    }

    pub fn is_in_system(&self, path: &Path) -> bool {
        self.system.iter().any(|system| system.holds(path))
    }

    /// Such as `/bin`, which leads to `/usr/bin`.
    pub fn is_system_link(&self, link: &Link) -> bool {
        self.system.iter().any(|system| system.links.contains(link))
    }
}

impl Proposals {
    /// Nothing but the places.
    pub fn new(places: Places) -> Self {
        Self {
            places,
            subject: Subject::default(),
            arguments: Vec::new(),
            paths: Vec::new(),
            absent_approvals: Vec::new(),
            client_project: None,
            sockets: Vec::new(),
            secrets_in_arguments: BTreeMap::new(),
            is_versioned: false,
            is_from_private_repository: false,
            code: Code::default(),
            programs: Vec::new(),
            certificates: Vec::new(),
            secret_files: BTreeMap::new(),
            presets: Vec::new(),
            syscalls: Vec::new(),
            registry_variables: Vec::new(),
            image: None,
            install: None,
            real_launcher: None,
            tool_variables: Vec::new(),
        }
    }

    /// Each path that could become a grant to read or write.
    pub fn all_paths(&self) -> Vec<&PathProposal> {
        let mut all: Vec<&PathProposal> = self.paths.iter().collect();
        for preset in &self.presets {
            all.extend(preset.paths.iter().chain(preset.named_paths.iter().map(|(path, _)| path)));
        }
        if let Some(image) = &self.image {
            all.extend(&image.mounts);
        }
        if let Some(launcher) = &self.real_launcher {
            all.extend(launcher.named_files.iter().chain(&launcher.users_files));
        }
        all
    }
}
