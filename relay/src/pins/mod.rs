//! The definitions that the user has approved for one version of one server, and the changes that wait for them.

mod definition;
mod diff;
mod noise;

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bulkhead_settings::{input, record};
use serde::{Deserialize, Serialize};

pub use self::definition::{Definition, Kind};
pub use self::diff::diff;

const FORMAT: u32 = 1;
const MAX_FILE: u64 = 32 << 20;
const MAX_APPROVED: usize = 10_000;
const MAX_CHANGES: usize = 2000;

/// Where a server's pins are kept, and what tells its entries apart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PinPlace {
    pub file: PathBuf,
    /// For people: its command and its version.
    pub server: String,
    /// A digest of its arguments and variables, apart from secrets.
    pub entry: String,
    pub working_folder: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pins {
    version: u32,
    pub server: String,
    /// Each entry that has had its first list of a kind. That list was approved unasked.
    first_lists: Vec<(String, Kind)>,
    /// A name can have several, as it may for different entries. The latest is last.
    approved: Vec<Definition>,
    pub changes: Vec<Change>,
}

/// What the server says now, and the user has not approved.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub definition: Definition,
    /// If so, the user is not asked about it again.
    pub is_denied: bool,
}

impl Pins {
    pub fn read(file: &Path) -> Result<Self, String> {
        let shown = file.display();
        let fix = format!("\n  to approve anew what the server lists next, run: rm '{shown}'");
        let text = match input::file(file, MAX_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { version: FORMAT, ..Self::default() });
            }
            other => other.map_err(|error| format!("cannot read its approved definitions in {shown}: {error}{fix}"))?,
        };
        match serde_json::from_str::<Self>(&text) {
            Ok(pins) if pins.version == FORMAT => Ok(pins),
            _ => Err(format!(
                "its approved definitions in {shown} are damaged, or a later release has written them{fix}"
            )),
        }
    }

    /// Reads the file, and writes it if `edit` has changed anything. The second result is a failure of that alone.
    pub fn edit<T>(file: &Path, edit: impl FnOnce(&mut Self) -> T) -> Result<(T, Option<String>), String> {
        let folder = file.parent().unwrap_or(file);
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        // Several clients may run the same server.
        let _lock = File::open(folder).and_then(|lock| lock.lock().map(|()| lock));
        let mut pins = Self::read(file)?;
        let before = serde_json::to_vec(&pins).unwrap_or_default();
        let outcome = edit(&mut pins);
        let after = serde_json::to_vec(&pins).unwrap_or_default();
        // A server must not get out of being pinned by saying too much.
        if after.len() as u64 > MAX_FILE || pins.is_full() {
            return Err("it has more definitions than can be pinned".into());
        }
        let failure = if after == before { None } else { record::replace(file, &after).err() };
        Ok((
            outcome,
            failure.map(|error| format!("cannot store its approved definitions in {}: {error}", file.display())),
        ))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.approved.len() > MAX_APPROVED || self.changes.len() > MAX_CHANGES
    }

    /// Returns whether this is the entry's first list of that kind.
    pub(crate) fn take_first_list(&mut self, entry: &str, kind: Kind) -> bool {
        let is_first = !self.first_lists.iter().any(|(own, own_kind)| own == entry && *own_kind == kind);
        if is_first {
            self.first_lists.push((entry.into(), kind));
        }
        is_first
    }

    pub fn is_approved(&self, definition: &Definition) -> bool {
        self.approved.iter().any(|own| own.says_same_as(definition))
    }

    /// The one that the client gets in place of `definition`.
    pub fn last_approved(&self, definition: &Definition) -> Option<&Definition> {
        self.approved.iter().rfind(|own| own.is_for_same_thing(definition))
    }

    pub(crate) fn change(&self, definition: &Definition) -> Option<&Change> {
        self.changes.iter().find(|change| change.definition.says_same_as(definition))
    }

    pub fn approve(&mut self, definition: &Definition) {
        self.changes.retain(|change| !change.definition.says_same_as(definition));
        if !self.is_approved(definition) {
            self.approved.push(definition.clone());
        }
    }

    pub fn deny(&mut self, definition: &Definition) {
        for change in self.changes.iter_mut().filter(|change| change.definition.says_same_as(definition)) {
            change.is_denied = true;
        }
    }

    /// It takes the place of an earlier change to the same thing.
    pub(crate) fn hold_back(&mut self, definition: &Definition) {
        if self.change(definition).is_none() {
            self.changes.retain(|change| !change.definition.is_for_same_thing(definition));
            self.changes.push(Change { definition: definition.clone(), is_denied: false });
        }
    }
}
