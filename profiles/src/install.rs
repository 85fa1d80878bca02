//! What to ask of the store, and what holds for each step of that install.

use std::path::PathBuf;

use anyhow::Result;
use bulkhead_egress::Rules;
use bulkhead_policy::{InstallGrants, ServerName, Settings};
use bulkhead_store::{Ecosystem, InstallTarget, Tools};
use serde::{Deserialize, Serialize};

/// Has no `Debug`: it holds the registry's credentials.
pub struct InstallRequest {
    pub want: InstallTarget,
    pub tools: Tools,
    pub terms: Terms,
    /// What the policy asks now, which a pin may not have been made under.
    pub min_release_age_seconds: Option<u64>,
    /// To be said before it begins, since they may explain why it fails.
    pub warnings: Vec<String>,
}

/// What holds for every step of one install.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub server: ServerName,
    pub policy: PathBuf,
    pub(crate) rules: Rules,
    #[serde(default)]
    pub(crate) hidden: Vec<PathBuf>,
}

impl InstallRequest {
    pub(crate) fn new(
        mut want: InstallTarget,
        tools: Tools,
        server: &ServerName,
        grants: &InstallGrants,
        settings: &Settings,
    ) -> Result<Self> {
        if want.order.ecosystem == Ecosystem::Oci {
            want.registry.is_anonymous = !grants.uses_credentials;
        } else if !grants.uses_credentials {
            want.registry.check_without_login(&grants.warnings.join("\n"))?;
            want.registry.drop_credentials();
        }
        want.registry.uses_git_login = grants.uses_git_login;
        let (rules, hidden) = (grants.network.rules(), grants.hidden.clone());
        let terms = Terms { server: server.clone(), policy: settings.policy().path.clone(), rules, hidden };
        let min_release_age_seconds = want.order.min_release_age_seconds;
        Ok(Self { want, tools, terms, min_release_age_seconds, warnings: grants.warnings.clone() })
    }
}
