//! Servers' private homes: how large they are, what lands in them, and their removal.

mod files;
mod limit;
mod lost_writes;
mod recent_writes;
mod watch;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::advice::word;

pub(crate) use self::limit::note_outgrown;
pub(crate) use self::watch::HomeWatch;
use crate::running;

#[non_exhaustive]
pub struct Home {
    /// Its folder's name: the server's, and the digest of its identity.
    pub id: String,
    pub server: String,
    pub path: PathBuf,
}

#[non_exhaustive]
pub struct Usage {
    /// On the disk, with the server's shared folder and volumes.
    pub bytes: u64,
    pub last_written: Option<SystemTime>,
}

/// Those that have one of `names` as their server's name, their id or the start of it; or all.
pub fn list(names: &[String], dirs: &Dirs) -> Result<Vec<Home>> {
    let mut homes = Vec::new();
    if dirs.homes().exists() {
        for entry in dirs.homes().read_dir().with_context(|| format!("cannot list {}", dirs.homes().display()))? {
            let path = entry?.path();
            let id = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let Some((server, _)) = id.rsplit_once('-') else { continue };
            homes.push(Home { server: server.to_owned(), id, path });
        }
    }
    if let Some(unknown) = names.iter().find(|name| !homes.iter().any(|home| home.goes_by(name))) {
        bail!("there is no home called {unknown}\n  `bulkhead homes` lists them");
    }
    homes.retain(|home| names.is_empty() || names.iter().any(|name| home.goes_by(name)));
    homes.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(homes)
}

impl Home {
    fn goes_by(&self, name: &str) -> bool {
        const DIGITS: usize = 6;
        name == self.server || name.len() > self.server.len() + DIGITS && self.id.starts_with(name)
    }

    pub fn usage(&self, dirs: &Dirs) -> Usage {
        let contents = dirs.folders_of_home(self.id.as_ref()).map(|folder| files::Contents::of(&folder, |_, _| {}));
        Usage {
            bytes: contents.iter().map(|it| it.bytes).sum(),
            last_written: contents.iter().filter_map(|it| it.last_written).max(),
        }
    }

    /// With the server's shared folder and volumes. It refuses while a server of that name runs.
    pub fn remove(&self, dirs: &Dirs) -> Result<()> {
        ensure!(
            running::named(&self.server, dirs)?.is_empty(),
            "{} is running, so its home is not removed\n  to end it, run: bulkhead stop {}",
            self.server,
            word(self.server.as_ref())
        );
        for folder in dirs.folders_of_home(self.id.as_ref()).iter().rev() {
            bulkhead_store::remove_tree(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        limit::forget(self.id.as_ref(), dirs);
        Ok(())
    }
}
