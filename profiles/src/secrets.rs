//! The secrets that the hook has moved from the environment to files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bulkhead_settings::secrets::FOLDER;
pub use bulkhead_settings::secrets::USUAL;
use bulkhead_store::digest;

pub fn moved() -> BTreeSet<String> {
    let entries = Path::new(FOLDER).read_dir().into_iter().flatten().flatten();
    let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let pointers = std::env::vars_os().filter(|(_, value)| Path::new(value).starts_with(FOLDER));
    let pointed_to = pointers.filter_map(|(name, _)| Some(name.to_str()?.strip_suffix("_FILE")?.to_owned()));
    files.chain(pointed_to).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).collect()
}

/// The file that should hold the variable's value. It may be missing.
pub fn file(name: &str) -> Option<PathBuf> {
    let named = std::env::var_os(format!("{name}_FILE")).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(Path::new(FOLDER).join(name)).filter(|path| path.exists()))
}

/// The variable, and its value, by which `with-secrets` marks what it has restored from a file.
pub fn mark_of(name: &str, value: &str) -> (String, String) {
    (format!("BULKHEAD_RESTORED_{name}"), format!("{:.8}", digest([value])))
}

/// The variable, unless it only holds what its file once did. That may have been rotated since.
pub fn own_value(name: &str) -> Option<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
    let (mark, of_value) = mark_of(name, &value);
    let is_restored = std::env::var(mark).is_ok_and(|stated| stated == of_value) && file(name).is_some();
    if is_restored { None } else { Some(value) }
}

/// The variable comes first: it is how a platform gives one turn another token.
pub fn value(name: &str) -> Result<Option<String>> {
    if let Some(value) = own_value(name) {
        return Ok(Some(value));
    }
    let read = |path: PathBuf| {
        let failed =
            |error| anyhow!("cannot read {name} from {}: {error}\n  check the file, and its owner", path.display());
        bulkhead_settings::input::secret(&path).map_err(failed)
    };
    file(name).map(read).transpose()
}
