//! What is mounted in an image, and which of its folders have to be opened up for that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_launchers::docker::{DockerRun, MountSource};
use bulkhead_policy::Grant;
use bulkhead_policy::proposals::PathProposal;

use super::{Entry, Image, is_free};
use crate::paths::{Found, Kind, resolve};

/// Each takes a descriptor while the sandbox is built.
const MAX_ENTRIES: usize = 700;

#[derive(Clone)]
pub struct Volume {
    pub at: PathBuf,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    /// The caller's, as far as a grant shows it.
    Granted {
        found: Found,
        writable: bool,
    },
    /// A folder of Bulkhead's own, which lasts. What the image has there shows in it.
    Kept(PathBuf),
    /// The same for one run.
    Scratch,
    Empty,
}

impl Image {
    /// Must come once the grants are known. `sources` are the caller's paths that the command mounts, in their order.
    pub fn add_volumes(
        &mut self,
        run: &DockerRun,
        sources: &[PathProposal],
        grants: &[Grant],
        kept_in: &Path,
    ) -> Result<()> {
        let mut sources = sources.iter();
        let (usual, mut mounted) = (std::mem::take(&mut self.volumes), Vec::new());
        for mount in &run.mounts {
            let content = match &mount.source {
                MountSource::Path(_) => {
                    let found = sources.next().context("a mount has no source")?.found.clone();
                    mounted.push(found.path.clone());
                    Content::Granted { found, writable: mount.writable }
                }
                MountSource::Named(name) => Content::Kept(resolve(&kept_in.join(name))?.path),
                MountSource::Unnamed => Content::Scratch,
                MountSource::Tmpfs => Content::Empty,
            };
            let at = self.locate(&mount.at)?;
            ensure!(is_free(&at), "nothing can be mounted at {}\n  choose another place", mount.at.display());
            self.volumes.push(Volume { at, content });
        }
        // The policy's own grants are at their own paths, as for any server.
        for Grant { found, writable, .. } in grants {
            if !mounted.iter().any(|path| found.path.starts_with(path)) {
                let content = Content::Granted { found: found.clone(), writable: *writable };
                let at = self.locate(&found.path)?;
                if is_free(&at) {
                    self.volumes.push(Volume { at, content });
                }
            }
        }
        let is_open = |it: &Volume| !self.volumes.iter().any(|asked| asked.at == it.at || asked.covers(&it.at));
        let usual: Vec<Volume> = usual.into_iter().filter(is_open).collect();
        self.volumes.extend(usual);
        self.volumes.sort_by(|a, b| a.at.cmp(&b.at));
        for at in self.volumes.iter().map(|volume| &volume.at).chain([&self.start_in]) {
            self.check_room(at)?;
        }
        self.home = self.home.take().filter(|home| !self.volumes.iter().any(|it| it.at == *home || it.covers(home)));
        self.open_up()
    }

    /// Nothing is made in a folder of the caller's.
    fn check_room(&self, at: &Path) -> Result<()> {
        let around = self.volumes.iter().rfind(|volume| volume.at != at && at.starts_with(&volume.at));
        if let Some(Volume { at: top, content: Content::Granted { found, .. } }) = around {
            let outside = found.path.join(at.strip_prefix(top)?);
            ensure!(outside.exists(), "{} lies in a mount that lacks it\n  create {}", at.display(), outside.display());
        }
        Ok(())
    }

    fn open_up(&mut self) -> Result<()> {
        let overlaid = self.volumes.iter().filter(|it| matches!(it.content, Content::Kept(_) | Content::Scratch));
        let overlaid = overlaid.map(|it| it.at.as_path()).chain(self.home.as_deref()).chain([Path::new("/etc")]);
        let absent_start = Some(self.start_in.as_path()).filter(|it| self.kind_of(it) != Some(Kind::Directory));
        let parents = self.volumes.iter().filter_map(|volume| volume.at.parent());
        self.opened =
            overlaid.chain(absent_start).chain(parents).flat_map(Path::ancestors).map(Path::to_owned).collect();

        // An image that is only being shown may have no root yet.
        if !self.rootfs.exists() {
            return Ok(());
        }
        for folder in &self.opened {
            if self.kind_of(folder) != Some(Kind::Directory) {
                continue;
            }
            for entry in self.outside(folder).read_dir()? {
                let entry = entry?;
                let kind = entry.file_type()?;
                let found = if kind.is_symlink() {
                    Entry::Link(entry.path().read_link()?)
                } else if kind.is_dir() {
                    Entry::Folder
                } else {
                    Entry::File
                };
                self.entries.insert(folder.join(entry.file_name()), found);
                ensure!(
                    self.entries.len() <= MAX_ENTRIES,
                    "the image has more than {MAX_ENTRIES} files in {}, so no mount can go beside them\n  mount it elsewhere",
                    folder.display()
                );
            }
        }
        Ok(())
    }
}

impl Volume {
    pub fn source(&self) -> Option<&PathBuf> {
        match &self.content {
            Content::Granted { found, .. } => Some(&found.path),
            Content::Kept(folder) => Some(folder),
            Content::Scratch | Content::Empty => None,
        }
    }
    /// Whether it hides what the image has at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.at) && matches!(self.content, Content::Granted { .. } | Content::Empty)
    }
}
