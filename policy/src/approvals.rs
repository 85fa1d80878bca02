//! What the user has allowed or denied since the policy was written. It is one more layer, in a file of its own.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::names::ServerName;
use crate::permission::Permission;
use crate::trust::{Trust, Untrusted};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    #[serde(rename = "approval")]
    pub all: Vec<Approval>,
}

/// The answers for one server, in one project or in all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    name: ServerName,
    /// For people. It is the digest in `identity` that counts.
    #[serde(default, rename = "command")]
    _command: String,
    identity: String,
    trusted: bool,
    pub only_in: Option<PathBuf>,
    #[serde(default)]
    allowed: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    denied: BTreeMap<String, Vec<String>>,
}

/// The server that an approval is given to. Another program under the same name is another grantee.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grantee {
    pub name: ServerName,
    /// The summary of its identity.
    pub command: String,
    /// The digest of its identity.
    pub identity: String,
    pub(crate) trusted: bool,
    /// The client's working folder.
    pub folder: PathBuf,
    /// The policy that it runs under. An approval holds under any.
    pub policy: PathBuf,
}

impl Grantee {
    /// What follows a server's command where the user is told which server is meant.
    pub fn remark_on_trust(is_trusted: bool) -> &'static str {
        if is_trusted { "" } else { ", from an entry that is not trusted" }
    }

    /// The folder to which an answer about `permission` is confined, unless the user says otherwise.
    pub fn usual_scope(&self, permission: &Permission) -> Option<&Path> {
        if !self.trusted || permission.is_for_one_project() { Some(&self.folder) } else { None }
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    pub fn trust(&self) -> Trust {
        let untrusted = Untrusted { variables: Vec::new(), uses: Vec::new() };
        Trust::new(if self.trusted { None } else { Some(untrusted) }, false)
    }

    /// Whether they differ in their folders at most.
    pub fn is_same_server(&self, other: &Self) -> bool {
        (&self.name, &self.identity, self.trusted) == (&other.name, &other.identity, other.trusted)
    }

    /// The keys that begin a new [`Approval`] for it.
    pub fn heading(&self) -> [(&'static str, serde_json::Value); 4] {
        [
            ("name", self.name.to_string().into()),
            ("command", self.command.as_str().into()),
            ("identity", self.identity.as_str().into()),
            ("trusted", self.trusted.into()),
        ]
    }
}

impl Display for Grantee {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{} ({}{})", self.name, self.command, Self::remark_on_trust(self.trusted))
    }
}

fn permissions(table: &BTreeMap<String, Vec<String>>) -> impl Iterator<Item = Permission> {
    table.iter().flat_map(|(key, values)| values.iter().map(|value| Permission::new(key, value)))
}

impl Approvals {
    /// The variables that an entry of this name, which is not trusted, has been allowed in this folder.
    pub fn variables_for_untrusted(&self, name: &ServerName, folder: &Path) -> Vec<String> {
        let own = self.all.iter().filter(|it| it.name == *name && !it.trusted && it.holds_in(folder));
        own.filter_map(|approval| approval.allowed.get("env")).flatten().cloned().collect()
    }
}

impl Approval {
    pub fn name(&self) -> &ServerName {
        &self.name
    }

    pub(crate) fn is_for_trusted(&self, name: &ServerName) -> bool {
        self.name == *name && self.trusted
    }

    pub fn belongs_to(&self, grantee: &Grantee) -> bool {
        (&self.name, &self.identity, self.trusted) == (&grantee.name, &grantee.identity, grantee.trusted)
    }

    pub fn holds_for(&self, grantee: &Grantee) -> bool {
        self.belongs_to(grantee) && self.holds_in(&grantee.folder)
    }

    fn holds_in(&self, folder: &Path) -> bool {
        self.only_in.as_ref().is_none_or(|own| own == folder)
    }

    pub fn allowed(&self) -> impl Iterator<Item = Permission> {
        permissions(&self.allowed)
    }

    pub fn denied(&self) -> impl Iterator<Item = Permission> {
        permissions(&self.denied)
    }
}
