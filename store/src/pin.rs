//! Exactly what an order came to. A pin holds nothing of one machine, so it can be carried to another.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{PackageRequest, digest};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The server that it was made for, whose policy table applies to an update.
    pub server: String,
    pub order: PackageRequest,
    /// The order's own packages.
    pub packages: Vec<Resolved>,
    /// The version of Python that it was resolved for, such as `3.12`.
    pub python: Option<String>,
    /// Whether an install script may build something for one version of Node.
    pub has_scripts: bool,
    /// The installer's own lock file, which has the version and the hash of each dependency too.
    pub lock: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolved {
    pub name: String,
    pub version: String,
    /// The hashes of its files, or its commit.
    pub integrity: Vec<String>,
    /// The program that a launcher runs if none is named.
    pub program: Option<String>,
}

impl Pin {
    pub(crate) fn digest(&self) -> String {
        digest([self.lock.as_str(), self.python.as_deref().unwrap_or_default()])
    }

    pub(crate) fn goes_by(&self, name: &str) -> bool {
        let packages = self.packages.iter().map(|package| &package.name);
        packages.chain(&self.order.packages).chain([&self.server]).any(|own| own == name)
    }

    /// Such as `x 1.2.3, y 4.5`.
    pub fn versions(&self) -> String {
        self.packages.iter().map(|it| format!("{} {}", it.name, it.version)).collect::<Vec<_>>().join(", ")
    }
}

/// The store keeps each pin in such a file, and `bulkhead list --pins` prints one with all of them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinFile {
    version: u32,
    pub pins: Vec<Pin>,
}

/// Unlike damage, this is no reason to replace a pin.
#[derive(Debug)]
pub(crate) struct LaterFormat(u32);

impl std::fmt::Display for LaterFormat {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "its format is {}, and this Bulkhead reads {FORMAT}\n  upgrade Bulkhead", self.0)
    }
}

impl PinFile {
    pub fn of(pins: Vec<Pin>) -> Self {
        Self { version: FORMAT, pins }
    }

    pub fn text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        // It holds a lock file, with its quotes escaped.
        let Some(text) = bulkhead_settings::text_if_present(path, 2 * crate::hostile::MAX_FILE)? else {
            return Ok(None);
        };
        Self::parse(&text).with_context(|| format!("{} is not a pin file", path.display())).map(Some)
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let file = serde_json::from_str::<Self>(text);
        let version = file
            .as_ref()
            .map(|it| it.version)
            .or_else(|_| serde_json::from_str(text).map(|it: Versioned| it.version))?;
        ensure!(version == FORMAT, LaterFormat(version));
        let file = file?;
        for pin in &file.pins {
            pin.order.check()?;
        }
        Ok(file)
    }
}
