//! What has been decided.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use bulkhead_egress::injection::{Only, Place};
use bulkhead_egress::{Rule, Rules};
use bulkhead_settings::quantities::{Cpus, Disk, Memory, Tasks};
use serde::Serialize;

use crate::advice::Advice;
use crate::ceilings::Ceilings;
use crate::path::Found;
use crate::permission::Permission;
use crate::relay::RelayTerms;
use crate::source::{Source, Sourced};
use crate::variables::Variable;

/// Only [`crate::decide`] makes one, and nothing can change it.
#[derive(Clone)]
pub struct Decision(pub(crate) Arc<Grants>);

impl Deref for Decision {
    type Target = Grants;

    fn deref(&self) -> &Grants {
        &self.0
    }
}

/// It names the caller's variables, and holds none of their values.
#[derive(Clone)]
#[non_exhaustive]
pub struct Grants {
    /// Of two for one path the later counts, and those to write come last.
    pub paths: Vec<Grant>,
    pub hidden: Vec<Sourced<Found>>,
    pub code: CodeGrants,
    pub variables: BTreeMap<String, Sourced<Variable>>,
    /// Those such as `LANG` that the caller has, and that every server gets unless it runs in an image.
    pub usual_variables: Vec<String>,
    /// Those that say who commits. The server gets them if a grant holds a repository, or could come to.
    pub git_variables: Vec<String>,
    pub network: NetworkGrants,
    pub secrets: Option<SecretGrants>,
    pub syscalls: Vec<Sourced<String>>,
    pub limits: Limits,
    /// The flags that `read_only` adds to its command.
    pub added_arguments: Vec<String>,
    pub has_writable_code: bool,
    /// Whether it gets a folder of Bulkhead's own that has the same path for its caller, since a preset says `{shared}`.
    pub has_shared_folder: bool,
    pub uses_catalog: bool,
    /// What it would need, if the catalog says that its job is to run anything.
    pub runs_anything: Option<String>,
    /// Who has let it drive a browser.
    pub browser: Option<Source>,
    /// Whether a message may suggest that the user grants a secret file, or data that goes by the server's name. An entry
    /// that is not trusted could name any.
    pub may_suggest_private_files: bool,
    /// For code that comes from the store.
    pub install: Option<InstallGrants>,
    /// What was asked for and is not granted.
    pub warnings: Vec<String>,
    pub advice: Advice,
    pub relay: RelayTerms,
    /// What the user has answered with `deny`, and is not asked about again.
    pub denied: Vec<Permission>,
    /// No question offers what is above them.
    pub ceilings: Ceilings,
}

/// A file or folder of the caller's.
#[derive(Clone)]
#[non_exhaustive]
pub struct Grant {
    pub found: Found,
    pub writable: bool,
    pub source: Source,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CodeGrants {
    /// To be readable.
    pub parts: Vec<Sourced<Found>>,
    /// Those of the parts that are somebody's project, and so may hold secrets.
    pub packages: Vec<PathBuf>,
    /// Those on the caller's PATH that it may run, and the folders that its own PATH needs for them.
    pub programs: Vec<Sourced<String>>,
    pub program_folders: Vec<PathBuf>,
    /// By variable: the certificates of a file that has other text too. The server gets them in place of that file.
    pub certificate_copies: BTreeMap<String, String>,
    /// What the code refers to but does not get, with the reason why it seems wanted.
    pub left_out: Vec<(PathBuf, String)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct NetworkGrants {
    pub allow: Vec<Sourced<Rule>>,
    pub deny: Vec<Sourced<Rule>>,
    pub listen: Vec<Sourced<u16>>,
}

impl NetworkGrants {
    pub fn rules(&self) -> Rules {
        let bare = |rules: &[Sourced<Rule>]| rules.iter().map(|rule| rule.value.clone()).collect();
        Rules { allow: bare(&self.allow), deny: bare(&self.deny) }
    }

    pub(crate) fn has_rule(&self, rule: &Rule) -> bool {
        self.allow.iter().any(|own| own.value == *rule)
    }
}

/// The secrets that the gate injects. The server gets placeholders for them.
#[derive(Clone)]
#[non_exhaustive]
pub struct SecretGrants {
    /// Each variable's name, and a host that gets its value.
    pub bindings: Vec<Sourced<(String, Rule)>>,
    pub values: BTreeMap<String, SecretSource>,
    pub places: Vec<Place>,
    pub only: Vec<Sourced<Only>>,
    /// The hosts at which a request may carry no other credential.
    pub guarded: Vec<Sourced<Rule>>,
    /// Whether a credential in the server's arguments or variables is the user's own.
    pub trusts_entry: bool,
    /// The certificates that the gate trusts beside the system's.
    pub certificates: Vec<Sourced<PathBuf>>,
}

/// Where a secret's value is kept.
#[derive(Clone, Serialize)]
pub enum SecretSource {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Limits {
    pub memory: Memory,
    pub cpus: Option<Cpus>,
    pub pids: Tasks,
    /// Whether a user or an operator asked for any of them. If not, they are not applied where there is no cgroup.
    pub required: bool,
    /// For the private home, and the other folders that Bulkhead keeps for the server. It needs no cgroup.
    pub disk: Disk,
    /// The default does not apply to a home that was larger already.
    pub disk_is_default: bool,
}

#[derive(Clone)]
#[non_exhaustive]
pub struct InstallGrants {
    pub network: NetworkGrants,
    pub hidden: Vec<PathBuf>,
    /// Whether the installer may use the user's credentials for a registry.
    pub uses_credentials: bool,
    /// Whether git's login may fetch a repository that the command names. The server can then read that repository.
    pub uses_git_login: bool,
    /// To be said when it installs.
    pub warnings: Vec<String>,
}

/// For a server whose table says `sandbox = false`.
#[non_exhaustive]
pub struct Unsandboxed {
    pub set: BTreeMap<String, String>,
    /// The variables of an entry that is not trusted, which get their own names back.
    pub carried: Vec<String>,
    pub relay: RelayTerms,
}
