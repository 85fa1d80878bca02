//! Looks at this machine, and proposes what a command needs. It only reads, runs nothing, and grants nothing.

pub mod docker;
pub mod image;
pub mod places;

mod caller;
mod certificates;
mod code;
mod decisive;
mod declared_dependencies;
mod equivalents;
mod fallback;
pub mod helper_programs;
mod invocation;
mod launcher;
mod local;
mod manifests;
mod named_hosts;
mod own_copy;
mod package;
mod presets;
mod program;
mod projects_copy;
mod proposals;
mod remote;
mod runtimes;
mod secret_flags;
mod sources;
mod target;
mod ulimits;
mod version_managers;
mod wrapped;

pub(crate) use self::caller::is_too_wide;
pub use self::caller::{Caller, asks_for};
pub use self::decisive::Decisive;
pub use self::invocation::Invocation;
pub use self::proposals::Proposer;
pub use self::remote::bridge;
pub use self::runtimes::{RuntimeLocator, puller};
pub use self::sources::{Question, Sources};
pub use self::target::Target;
pub use self::wrapped::{Remainder, Wrapped, chooses_code};
