//! The programs on a node. The engine knows only the link, so an upgrade needs no restart:
//!
//! ```text
//! /opt/bulkhead/
//!     current -> versions/VERSION-DIGEST
//!     versions/VERSION-DIGEST/bulkhead-hook, ...
//! ```

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::host;

const NAMES: [&str; 5] = ["bulkhead", "bulkhead-hook", "bulkhead-pull", "bulkhead-remote", "bulkhead-shim"];
const CURRENT: &str = "current";
const VERSIONS: &str = "versions";

/// They are read first, since the image is out of sight from the node's mounts.
pub struct Programs {
    files: Vec<(&'static str, Vec<u8>)>,
    /// Two builds of one release differ in it.
    pub version: String,
}

impl Programs {
    pub fn of_image() -> Result<Self> {
        let (own, mut files, mut digest) = (std::env::current_exe()?, Vec::new(), Sha256::new());
        for name in NAMES {
            let content = std::fs::read(own.with_file_name(name)).with_context(|| format!("the image lacks {name}"))?;
            digest.update(&content);
            files.push((name, content));
        }
        let digest: String = digest.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { files, version: format!("{}-{digest}", env!("CARGO_PKG_VERSION")) })
    }

    /// A file that is right already stays, since running containers have it mounted.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        for (name, content) in &self.files {
            let path = folder.join(name);
            if !std::fs::read(&path).is_ok_and(|old| old == *content) {
                host::replace_file(&path, content, 0o755)?;
            }
        }
        Ok(())
    }
}

pub struct Versions<'a>(pub &'a Path);

impl Versions<'_> {
    /// Returns its hook.
    pub fn add(&self, programs: &Programs) -> Result<PathBuf> {
        let folder = self.0.join(VERSIONS).join(&programs.version);
        host::create_folder(&folder)
            .map_err(|error| anyhow::anyhow!("{error:#}\n  set `folder` to one that can be written"))?;
        programs.write_to(&folder)?;
        Ok(folder.join("bulkhead-hook"))
    }

    pub fn hook(&self) -> PathBuf {
        self.0.join(CURRENT).join("bulkhead-hook")
    }

    pub fn current(&self) -> Option<String> {
        Some(self.0.join(CURRENT).read_link().ok()?.file_name()?.to_str()?.to_owned())
    }

    pub fn make_current(&self, version: &str) -> Result<()> {
        let (link, target) = (self.0.join(CURRENT), Path::new(VERSIONS).join(version));
        let draft = tempfile::Builder::new().make_in(self.0, |path| std::os::unix::fs::symlink(&target, path))?;
        draft.persist(&link).map(drop).with_context(|| format!("cannot write {}", link.display()))
    }

    /// A running container keeps the files that it has mounted.
    pub fn keep_only(&self, kept: &[&str]) -> Result<()> {
        for version in host::names_in(&self.0.join(VERSIONS)) {
            if !kept.contains(&version.as_str()) {
                host::remove_folder(&self.0.join(VERSIONS).join(version))?;
            }
        }
        Ok(())
    }

    /// Whatever else is in the folder stays.
    pub fn remove_all(&self) -> Result<()> {
        host::remove_folder(&self.0.join(CURRENT))?;
        host::remove_folder(&self.0.join(VERSIONS))?;
        let _ = std::fs::remove_dir(self.0);
        Ok(())
    }
}
