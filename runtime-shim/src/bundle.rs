//! An OCI bundle: a config, and the directory that its relative paths start from.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_settings::input;
use oci_spec::runtime::Spec;

use crate::extension::{Extension, NodeKind};

const CONFIG: &str = "config.json";

#[derive(Debug, Clone)]
pub struct Bundle {
    pub directory: PathBuf,
    pub spec: Spec,
}

impl Bundle {
    pub fn load(directory: &Path) -> Result<Self> {
        let path = directory.join(CONFIG);
        let text = input::file(&path, input::LARGE)
            .with_context(|| format!("cannot read {}, which every bundle must hold", path.display()))?;
        let spec = crate::json::parse_spec(text.as_bytes())
            .with_context(|| format!("{} is not a valid OCI config", path.display()))?;
        Ok(Self { directory: directory.canonicalize()?, spec })
    }

    pub fn rootfs(&self) -> Result<PathBuf> {
        Ok(self.directory.join(self.spec.root().as_ref().context("the config has no `root`")?.path()))
    }

    /// Writes the bundle out, with its skeleton as real files for runtimes that do not read the annotation.
    pub fn save(&self) -> Result<()> {
        let shown = self.directory.display();
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        created.with_context(|| format!("cannot create {shown}"))?;
        ensure!(fs::read_dir(&self.directory)?.next().is_none(), "{shown} is not empty\n  name a new directory");

        let rootfs = self.rootfs()?;
        fs::create_dir(&rootfs)?;
        for node in Extension::of(&self.spec)?.skeleton.unwrap_or_default() {
            let path = rootfs.join(node.path.strip_prefix("/")?);
            match node.kind {
                NodeKind::Directory => fs::create_dir(&path),
                NodeKind::MountPoint => fs::write(&path, ""),
                NodeKind::File(text) => fs::write(&path, text),
                NodeKind::Link(target) => symlink(target, &path),
            }
            .with_context(|| format!("cannot create {}", path.display()))?;
        }
        let text = serde_json::to_string_pretty(&self.spec)? + "\n";
        fs::write(self.directory.join(CONFIG), text).with_context(|| format!("cannot write {shown}/{CONFIG}"))
    }
}
