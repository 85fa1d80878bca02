//! The launch plan: plain data that `run` executes, `bundle` writes and `explain` prints. It names the caller's
//! variables without their values, but arguments and an install's credentials are in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bulkhead_egress::Rules;
use bulkhead_egress::injection::Terms;
use bulkhead_policy::advice::Advice;
use bulkhead_policy::{Decision, Grantee, Limits, RelayTerms, SecretSource, ServerName};
use bulkhead_store::{Installed, PackageDir};
use oci_spec::runtime::Spec;
use serde::Serialize;

use crate::guards::Guards;
use crate::identity::Identity;
use crate::install::InstallRequest;
use crate::layout::{Exposure, Watch};
use crate::private_home::{PrivateHome, Redirect};
use crate::write_advice::Missing;

#[derive(Serialize)]
pub struct Plan {
    pub name: ServerName,
    /// Where to keep a default name, as a link's text, so that the same command keeps it.
    pub name_record: Option<PathBuf>,
    pub identity: Identity,
    /// Where to keep the digest, as a link's text, if it is one that format version 1 gave this command.
    pub digest_record: Option<PathBuf>,
    /// The policy file in effect, which may not exist.
    pub policy: PathBuf,
    /// Whether it has an entry of this name. An entry is bound to the identity that first uses it.
    pub has_policy_entry: bool,
    pub is_install_step: bool,
    #[serde(skip)]
    pub package: Option<Package>,
    pub confinement: Confinement,
    #[serde(skip)]
    pub relay: RelayTerms,
    #[serde(skip)]
    pub grantee: Grantee,
}

/// The server's code, where that comes from the store.
pub struct Package {
    pub label: String,
    pub in_catalog: bool,
    pub shelf: PackageDir,
    pub installed: Option<Installed>,
    /// If it is not installed. Such a plan can be shown but not run, and holds the registry's logins.
    pub errand: Option<Box<InstallRequest>>,
}

#[derive(Serialize)]
pub enum Confinement {
    Sandbox(Box<Sandbox>),
    /// The policy says `sandbox = false`.
    None {
        command: Vec<String>,
        set: BTreeMap<String, String>,
        /// The variables of an entry that is not trusted, which get their own names back.
        carried: Vec<String>,
    },
}

#[derive(Serialize)]
pub struct Sandbox {
    pub spec: Spec,
    /// What all the rest is compiled from. Each grant in it has its source.
    #[serde(skip)]
    pub decision: Decision,
    pub profile: String,
    /// The client's working folder, if `project` could grant it.
    #[serde(skip)]
    pub client_project: Option<PathBuf>,
    pub is_image: bool,
    /// What the user has asked to have masked, whether or not a grant would show it.
    pub hidden: Vec<PathBuf>,
    /// Where the server's private home is kept.
    pub home: PathBuf,
    /// Further ones that Bulkhead has to make: one that it shares with its caller, and an image's named volumes.
    pub own_folders: Vec<PathBuf>,
    /// The granted paths that have to be made first.
    #[serde(skip)]
    pub to_create: Vec<Missing>,
    /// The granted sockets in whose place the server gets one of the gate's, so that it reaches a new one there too.
    #[serde(skip)]
    pub forwarded_sockets: Vec<PathBuf>,
    /// A login that the catalog offers it, that the user has, and that they have yet to decide on.
    #[serde(skip)]
    pub login_to_ask_for: Option<PathBuf>,
    /// Where it writes the addresses that it wants opened in the user's browser.
    #[serde(skip)]
    pub pages_pipe: Option<PathBuf>,
    /// For an image: the caller's paths, and where each is inside.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// The spec's mounts and masks once more, with the reason for each.
    pub files: BTreeMap<PathBuf, Exposure>,
    /// The caller's variables that the policy or a flag passes on.
    pub passed_variables: Vec<String>,
    pub borrowing: Option<InjectedSecrets>,
    /// The files that `borrowing` names for the secrets which the command gives as arguments.
    #[serde(skip)]
    pub secret_arguments: Vec<std::fs::File>,
    pub network: Network,
    pub limits: Limits,
    pub watch: Watch,
    #[serde(skip)]
    pub guards: Guards,
    #[serde(skip)]
    pub advice: Advice,
    pub warnings: Vec<String>,
    /// Those of the warnings that are about the caller's files.
    pub file_warnings: Vec<String>,
    #[serde(skip)]
    pub private_home: Option<PrivateHome>,
    /// What the entry names and the server cannot see. Each has a warning.
    pub unseen_paths: Vec<Redirect>,
    /// Files to copy into the private home when that is made: each one's path, and its copy's.
    pub to_take_along: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, Default, Serialize)]
pub struct Network {
    pub rules: Rules,
    /// The ports of the caller's loopback that lead to the server's.
    pub listen: BTreeSet<u16>,
}

/// The secrets that the server gets placeholders for.
#[derive(Clone, Serialize)]
pub struct InjectedSecrets {
    pub terms: Terms,
    pub sources: BTreeMap<String, SecretSource>,
    /// The certificates that the caller trusts beside the system's.
    pub trust_files: Vec<PathBuf>,
}

/// For a server whose secrets are injected: the file with every root, the file with those that add to a runtime's own, and the
/// variables that name each. Both have this launch's CA.
pub const TRUST_FILES: [(&str, &[&str]); 2] = [
    (
        "/.trust/all.pem",
        &[
            "SSL_CERT_FILE",
            "REQUESTS_CA_BUNDLE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "HTTPLIB2_CA_CERTS",
            "AWS_CA_BUNDLE",
            "NIX_SSL_CERT_FILE",
        ],
    ),
    ("/.trust/added.pem", &["NODE_EXTRA_CA_CERTS", "DENO_CERT"]),
];

impl Plan {
    pub fn sandbox(&self) -> Option<&Sandbox> {
        if let Confinement::Sandbox(sandbox) = &self.confinement { Some(sandbox) } else { None }
    }

    pub fn install_request(&self) -> Option<&InstallRequest> {
        self.package.as_ref()?.errand.as_deref()
    }
}

impl Sandbox {
    pub fn paths(&self, wanted: Exposure) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(move |(_, exposure)| **exposure == wanted).map(|(path, _)| path)
    }
}
