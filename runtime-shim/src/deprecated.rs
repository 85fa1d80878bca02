//! Released names that have since been replaced.

pub use crate::process::ProcessState as Sighting;
