//! The host policy and the operator's files for agents, as the chart's values have them and as they lie in `/etc/bulkhead`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::host;

pub const FOLDER: &str = "/etc/bulkhead";
const HOST: &str = "host.toml";
const AGENTS: &str = "agents";
/// Says that the files beside it are the chart's.
const MARK: &str = "written-by-the-chart";
/// Holds the folders that the values no longer have. Containers may still have them mounted, and must not lose their ceilings.
const FORMER: &str = "former-agents";

/// Texts by their files' names.
type Files = BTreeMap<String, String>;

#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policies {
    host: String,
    default: Files,
    namespaces: BTreeMap<String, Files>,
}

impl Policies {
    pub fn read(root: &Path) -> Result<Self> {
        let text =
            |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
        let files = |folder: PathBuf| -> Result<Files> {
            host::names_in(&folder).into_iter().map(|name| Ok((name.clone(), text(folder.join(name))?))).collect()
        };
        let mut policies = Self { default: files(root.join(AGENTS).join("default"))?, ..Self::default() };
        if root.join(HOST).exists() {
            policies.host = text(root.join(HOST))?;
        }
        let namespaces = root.join(AGENTS).join("namespaces");
        for name in host::names_in(&namespaces) {
            policies.namespaces.insert(name.clone(), files(namespaces.join(name))?);
        }
        Ok(policies)
    }

    fn folders(&self, root: &Path) -> BTreeMap<PathBuf, &Files> {
        let namespaces = root.join(AGENTS).join("namespaces");
        let mut folders: BTreeMap<_, _> =
            self.namespaces.iter().map(|(name, files)| (namespaces.join(name), files)).collect();
        if !self.default.is_empty() {
            folders.insert(root.join(AGENTS).join("default"), &self.default);
        }
        folders
    }

    /// Each file is replaced in its folder, so that running containers see it.
    pub fn write(&self, root: &Path) -> Result<()> {
        host::create_folder(&root.join(AGENTS).join("namespaces"))?;
        host::replace_file(
            &root.join(MARK),
            b"Helm replaces host.toml and agents/. Change the chart's values.\n",
            0o644,
        )?;
        let (earlier, wanted) = (Self::read(root)?, self.folders(root));
        for (folder, files) in &wanted {
            if folder.exists() {
                write_files(folder, files)?;
            } else {
                // A container that starts now must not get it empty.
                let draft = tempfile::tempdir_in(root)?;
                write_files(draft.path(), files)?;
                std::fs::rename(&draft, folder).with_context(|| format!("cannot create {}", folder.display()))?;
            }
        }
        for folder in earlier.folders(root).into_keys().filter(|folder| !wanted.contains_key(folder)) {
            host::create_folder(&root.join(FORMER))?;
            let place = tempfile::tempdir_in(root.join(FORMER))?.keep();
            std::fs::rename(&folder, place).with_context(|| format!("cannot move {} away", folder.display()))?;
        }
        host::replace_file(&root.join(HOST), self.host.as_bytes(), 0o644)
    }

    /// Has `hook` check them in a place where nothing reads them.
    pub fn check(&self, hook: &Path) -> Result<()> {
        let draft = tempfile::tempdir_in("/run")?;
        self.write(draft.path())?;
        let args = ["check".into(), draft.path().join(HOST), "--agents".into(), draft.path().join(AGENTS)];
        host::run(hook, args).map(drop).map_err(|error| {
            let why = error.to_string().replace(&format!("{}/", draft.path().display()), "");
            anyhow::anyhow!("{why}\n  mend the chart's values; the node keeps the policies that it has")
        })
    }

    pub fn allows_sandboxes(&self) -> bool {
        !bulkhead_settings::parse::<serde_json::Value>(&self.host, HOST).is_ok_and(|policy| policy["nesting"] == false)
    }
}

fn write_files(folder: &Path, files: &Files) -> Result<()> {
    host::create_folder(folder)?;
    for (name, text) in files {
        host::replace_file(&folder.join(name), text.as_bytes(), 0o644)?;
    }
    for name in host::names_in(folder).into_iter().filter(|name| !files.contains_key(name)) {
        std::fs::remove_file(folder.join(name))?;
    }
    Ok(())
}

pub fn check_none_is_by_hand(root: &Path) -> Result<()> {
    for path in [HOST, AGENTS].map(|name| root.join(name)) {
        ensure!(
            root.join(MARK).exists() || !path.exists(),
            "the node has its own {}, which the chart would replace\n  put what it says into the chart's values, and then remove it",
            path.display()
        );
    }
    Ok(())
}

pub fn remove(root: &Path) -> Result<()> {
    if !root.join(MARK).exists() {
        return Ok(());
    }
    host::remove_folder(&root.join(AGENTS))?;
    host::remove_folder(&root.join(FORMER))?;
    for name in [HOST, MARK] {
        let _ = std::fs::remove_file(root.join(name));
    }
    let _ = std::fs::remove_dir(root);
    Ok(())
}
