//! Installed packages and their pins. It knows nothing of clients, and leaves it to its caller to sandbox each [`Step`].
//!
//! An [`PackageRequest`] says what is wanted. A [`Pin`] says exactly what that came to, on any machine. An [`Installed`] is the
//! tree that was made from a pin on this one.
#![forbid(unsafe_code)]

pub mod image;
pub mod image_sources;

mod checksum;
mod deprecated;
mod digest;
mod ecosystem;
mod export;
mod hostile;
mod install;
mod package_dir;
mod pin;
mod prune;
mod recipes;
mod redact;
mod registry;
mod request;
mod spec;
mod step;
mod verify;

pub use self::deprecated::*;
pub use self::digest::digest;
pub use self::ecosystem::Ecosystem;
pub use self::export::{copy_for_all, create_for_all};
pub use self::hostile::remove_tree;
pub use self::install::{Change, Versions};
pub use self::package_dir::{EditableProject, InstallTarget, Installed, PackageDir, Store};
pub use self::pin::{Pin, PinFile, Resolved};
pub use self::prune::Pruned;
pub use self::redact::{host_part, without_login};
pub use self::registry::{Project, Registry, Surroundings, project_refusal};
pub use self::request::PackageRequest;
pub use self::spec::{Source, Spec, python_name};
pub use self::step::{Diagnostic, DiagnosticCode, Output, Runner, Runtime, Step, Tools};
pub use self::verify::TreeState;

/// Where a package is in every sandbox, from its install on, so that the paths which it has recorded stay right.
pub const PACKAGE: &str = "/.package";
