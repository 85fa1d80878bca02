//! From a command line and a policy to a launch plan.
//!
//! Data flows one way, and `planning` takes the steps. `discover` looks at this machine, and proposes.
//! [`bulkhead_policy::decide`] grants. `facts` looks into what is granted. `layout` and `compile`, which are pure, turn
//! that into a [`Plan`].
#![forbid(unsafe_code)]

#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod policy;
pub mod secrets;

mod account;
mod approving;
mod builtin;
mod catalog;
mod compile;
mod compile_cache;
mod deprecated;
mod dirs;
mod discover;
mod entry_command;
mod entry_limits;
mod entry_rules;
mod facts;
mod git;
mod guards;
mod identity;
mod install;
mod layout;
mod learning;
mod paths;
mod plan;
mod planning;
mod private_home;
mod profile;
mod request;
mod write_advice;

pub use bulkhead_policy::protected::{is_protected, is_secret, matches_protected};
pub use bulkhead_policy::{ENTRY_PREFIX, SecretSource, Untrusted, advice, name_matches};
pub use bulkhead_store::digest;

pub use self::approving::{check_approval, settings, stored_form};
#[expect(deprecated)]
pub use self::deprecated::{Borrowing, Errand, Lack, errand};
pub use self::dirs::{Dirs, PREINSTALLED};
pub use self::discover::bridge;
pub use self::entry_command::{
    DockerRun, ENGINE_HOST_ALIAS, check_engine_command, count_server_arguments, read_engine_command, unwrap_command,
};
pub use self::entry_limits::{EntryLimits, depth_of_nearest, real_search_path, without_links};
pub use self::entry_rules::EntryRules;
pub use self::guards::{Guards, Survey, Surveyor, names_git_dir};
pub use self::identity::Identity;
pub use self::install::{InstallRequest, Terms};
pub use self::layout::{Exposure, Watch};
pub use self::learning::{
    Circumstances, Finding, LostWrite, MissingPermission, Offer, Page, PortTables, Proposal, Weight, findings,
};
pub use self::plan::{Confinement, InjectedSecrets, Network, Package, Plan, Sandbox, TRUST_FILES};
pub use self::planning::{InstalledByHand, grantee, install_request, never_granted, plan, plan_step, preview};
pub use self::private_home::{PrivateHome, Redirect};
pub use self::request::{Preview, Request};
pub use self::write_advice::{Missing, is_database};
