//! Released names that have since been replaced.

pub use crate::running::metrics as figures;
