//! What a wrapped entry will miss of the user's files, as its start would say it.

use std::path::Path;

use anyhow::Result;
use bulkhead_clients::WrappedEntry;
use bulkhead_profiles::Dirs;
use clap::{Args, Command, FromArgMatches};

use crate::server_flags::ServerFlags;

/// Empty if the entry cannot be planned here, as when its program is only on the client's PATH. Its start says it then.
pub fn warnings(entry: &WrappedEntry, dirs: &Dirs) -> Vec<String> {
    plan(entry, dirs).unwrap_or_default()
}

fn plan(entry: &WrappedEntry, dirs: &Dirs) -> Result<Vec<String>> {
    let command = ServerFlags::augment_args(Command::new("run").no_binary_name(true));
    let mut request = ServerFlags::from_arg_matches(&command.try_get_matches_from(&entry.arguments)?)?.request()?;
    for (name, value) in &entry.variables {
        if let Ok(name) = name.parse() {
            request.flags.set.entry(name).or_insert_with(|| value.clone());
        }
    }
    bulkhead_profiles::preview(&request, entry.directory.as_deref().unwrap_or(Path::new("/")), dirs)
}
