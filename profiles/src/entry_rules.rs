//! Loads what `agent` and `wrap -` need in order to ask the policy about an entry that is not trusted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::{Approvals, Policy, ServerName, may_expand, variables_for_url};

use crate::dirs::Dirs;
use crate::{catalog, policy};

pub struct EntryRules {
    policy: Policy,
    packages_by_variable: BTreeMap<String, Vec<String>>,
    /// With the client's working folder. `None` for entries that will be started elsewhere.
    approvals: Option<(Approvals, PathBuf)>,
    /// Whether the operator forbids a launch in which some server may escape its sandbox.
    pub gaps_are_fatal: bool,
}

impl EntryRules {
    pub fn load(chosen: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        Ok(Self {
            policy: policy::load(chosen, dirs)?,
            packages_by_variable: catalog::packages_by_variable(dirs)?,
            approvals: None,
            gaps_are_fatal: policy::load_ceilings()?.forbid_gaps(),
        })
    }

    /// For a client that is about to work in `folder`.
    pub fn with_approvals(self, folder: &Path, dirs: &Dirs) -> Result<Self> {
        Ok(Self { approvals: Some((policy::load_approvals(dirs)?, folder.into())), ..self })
    }

    pub fn has_approvals(&self) -> bool {
        self.approvals.is_some()
    }

    pub fn path(&self) -> &Path {
        &self.policy.path
    }

    pub fn expands_any_variable(&self) -> bool {
        self.policy.entries.expand_any_variable
    }

    /// See [`may_expand`].
    pub fn may_give(&self, name: &ServerName, variable: &str, command: &[String]) -> bool {
        let packages = self.packages_by_variable.get(variable).map_or(&[][..], Vec::as_slice);
        let mut approved = self.approvals.iter().flat_map(|(all, folder)| all.variables_for_untrusted(name, folder));
        may_expand(variable, name, command, packages, &self.policy) || approved.any(|it| it == variable)
    }

    /// The variables that may be sent to `url`.
    pub fn bound_to(&self, url: &str) -> Vec<String> {
        variables_for_url(url, &self.policy)
    }

    /// Those that may be sent anywhere at all.
    pub fn all_bound(&self) -> Vec<String> {
        self.policy.origins.values().flat_map(|entry| &entry.env).map(ToString::to_string).collect()
    }
}
