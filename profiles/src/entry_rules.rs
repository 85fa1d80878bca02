//! What the policy lets an entry have whose author is not trusted.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bulkhead_policy::{Policy, ServerName, VARIABLES};

use crate::dirs::Dirs;
use crate::{catalog, policy};

pub struct EntryRules {
    policy: Policy,
    packages_by_variable: BTreeMap<String, Vec<String>>,
    /// Whether the operator forbids a launch in which some server may escape its sandbox.
    pub gaps_are_fatal: bool,
}

impl EntryRules {
    pub fn load(chosen: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        Ok(Self {
            policy: policy::load(chosen, dirs)?,
            packages_by_variable: catalog::packages_by_variable(dirs)?,
            gaps_are_fatal: policy::load_ceilings()?.forbid_gaps(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.policy.path
    }

    pub fn expands_any_variable(&self) -> bool {
        self.policy.entries.expand_any_variable
    }

    /// By the looks of the command. Which server it really is shows only at the launch, so `run --uses` has the last word.
    pub fn may_give(&self, name: &ServerName, variable: &str, command: &[String]) -> bool {
        let mut layers = [&self.policy.defaults].into_iter().chain(self.policy.servers.get(name));
        self.expands_any_variable()
            || VARIABLES.is_no_secret(variable)
            || layers.any(|layer| {
                layer.env.iter().chain(layer.secret.iter().map(|it| &it.variable)).any(|it| it.to_string() == variable)
            })
            || self
                .packages_by_variable
                .get(variable)
                .into_iter()
                .flatten()
                .any(|it| command.iter().any(|word| word.contains(it)))
    }

    /// The variables that may be sent to `url`.
    pub fn bound_to(&self, url: &str) -> Vec<String> {
        let own = self.policy.origins.iter().filter(|(origin, _)| origin.is_of(url));
        own.flat_map(|(_, entry)| &entry.env).map(ToString::to_string).collect()
    }

    /// Those that may be sent anywhere at all.
    pub fn all_bound(&self) -> Vec<String> {
        self.policy.origins.values().flat_map(|entry| &entry.env).map(ToString::to_string).collect()
    }
}
