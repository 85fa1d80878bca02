//! What a server may have, and why.
//!
//! [`Settings`] holds what the user and the operator have said. Discovery, in `bulkhead-profiles`, looks at the machine and
//! makes [`Proposals`]. [`decide`] turns both into a [`Decision`], in which each grant has its [`Source`].
//!
//! Nothing in this crate reads a file, a variable or a clock, and no code outside it can ask a [`Trust`] what it is.
#![forbid(unsafe_code)]

pub mod advice;
pub mod keys;
pub mod proposals;
pub mod protected;
pub mod schema;

mod approvals;
mod binding;
mod builtin;
mod ceilings;
mod decide;
mod environment;
mod file;
mod grants;
mod listing;
mod names;
mod path;
mod permission;
mod preset;
mod refusal;
mod relay;
mod settings;
mod shell;
mod source;
#[cfg(test)]
mod tests;
mod trust;
mod values;
mod variables;

pub use bulkhead_settings::quantities::{Age, Cpus, Disk, Memory, Port, Tasks};
pub use bulkhead_settings::variable_name::VariableName;

pub use self::approvals::{Approval, Approvals, Grantee};
pub use self::binding::{Binding, OtherCredentials};
pub use self::builtin::{VARIABLES, name_matches};
pub use self::ceilings::{CEILINGS_PATH, Ceilings, CeilingsFile};
pub use self::decide::{
    Inferred, NamedPath, decide, decide_install, decide_unsandboxed, deny_and_hide, image_variables, may_copy,
    may_expand, may_install_with, may_run_projects_copy, min_release_age_seconds, variables_for_url,
};
pub use self::environment::{ENTRY_PREFIX, Environment};
pub use self::file::Policy;
pub use self::grants::{
    CodeGrants, Decision, Grant, Grants, InstallGrants, Limits, NetworkGrants, SecretGrants, SecretSource, Unsandboxed,
};
pub use self::keys::Layer;
pub use self::listing::ListedGrant;
pub use self::names::{Origin, ServerName};
pub use self::path::{Found, Kind, Link};
pub use self::permission::{APPROVABLE_KEYS, OPEN_PAGE, Permission};
pub use self::preset::{Preset, ReadOnly, named_values, rule_for, usual_port};
pub use self::refusal::{Refusal, RefusalCode};
pub use self::relay::{ProjectAccess, RelayTerms, Start, ToolGrants};
pub use self::settings::{BoundTable, Settings};
pub use self::source::{Source, Sourced};
pub use self::trust::{Trust, Untrusted};
pub use self::variables::{Variable, Variables};
