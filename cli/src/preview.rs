//! What a wrapped entry will miss of the user's files, as its start would say it.

use std::path::Path;

use anyhow::Result;
use bulkhead_clients::WrappedEntry;
use bulkhead_policy::Grantee;
use bulkhead_profiles::{Dirs, Request};

use crate::server_flags::ServerFlags;

/// Empty if the entry cannot be planned here, as when its program is only on the client's PATH. Its start says it then.
pub fn warnings(entry: &WrappedEntry, dirs: &Dirs) -> Vec<String> {
    let folder = entry.directory.as_deref().unwrap_or(Path::new("/"));
    request(entry).and_then(|request| bulkhead_profiles::preview(&request, folder, dirs)).unwrap_or_default()
}

/// One that serves every project is taken to start in the working folder.
pub fn grantee(entry: &WrappedEntry, dirs: &Dirs) -> Result<Grantee> {
    let folder = entry.directory.as_deref().map_or_else(|| ".".into(), |folder| dirs.expand(folder));
    bulkhead_profiles::grantee(&request(entry)?, &folder, dirs)
}

pub fn request(entry: &WrappedEntry) -> Result<Request> {
    let mut request = ServerFlags::parse(&entry.arguments)?.request()?;
    for (name, value) in &entry.variables {
        if let Ok(name) = name.parse() {
            request.flags.set.entry(name).or_insert_with(|| value.clone());
        }
    }
    Ok(request)
}
