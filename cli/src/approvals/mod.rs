//! What the user has allowed and denied, and what servers still wait for.

pub mod file;
pub mod last_start;
pub mod requests;
pub mod words;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_supervisor::create_private;

/// No reader ever sees a part of it.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("a record has no folder")?;
    create_private(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}
