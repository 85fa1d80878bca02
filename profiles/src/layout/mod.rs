//! Lays out a sandbox's file system: which mounts and masks the grants come to. A pure function of the facts.

pub mod files;

mod view;
mod watch;

pub use self::files::outer_view;
pub use self::view::{Area, Exposure, Reason, View};
pub use self::watch::{Watch, watch};
