//! What the launcher can only give once the container exists, because making it takes secrets that a copy of the
//! launcher must not hold.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Additions {
    /// As `NAME=value`.
    pub variables: Vec<String>,
    /// To be written by init, behind the walls.
    pub files: Vec<(PathBuf, String)>,
}
