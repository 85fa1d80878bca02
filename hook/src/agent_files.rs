//! The operator's ceilings, catalog and policy for servers, which each agent gets from the host as its `/etc/bulkhead`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::{DetachedTree, Root};

use crate::mounts;
use crate::pod::Member;

pub const ON_HOST: &str = "/etc/bulkhead/agents";
const IN_CONTAINER: &str = "/etc/bulkhead";
const FILES: [&str; 3] = ["policy.toml", "catalog.toml", "servers.toml"];

/// That of the pod's namespace if there is one, else the default one if there is that.
pub fn folder_for(member: Option<&Member>) -> Result<Option<PathBuf>> {
    let mut candidates = vec![Path::new(ON_HOST).join("default")];
    if let Some(Member { namespace, .. }) = member {
        let is_name =
            !namespace.is_empty() && namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_name, "{namespace:?} is no namespace's name");
        candidates.insert(0, Path::new(ON_HOST).join("namespaces").join(namespace));
    }
    for folder in candidates {
        // A link that leads nowhere must not leave an agent without its ceilings.
        bulkhead_settings::check_no_dangling_link(&folder)?;
        if folder.try_exists().with_context(|| format!("cannot look for {}", folder.display()))? {
            return Ok(Some(folder));
        }
    }
    Ok(None)
}

/// All that a container can get. Another name there is a mistake, by which agents would lack their ceilings.
pub fn folders_in(root: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = paths_in(root, Some(&["default", "namespaces"]))?;
    folders.retain(|folder| folder.ends_with("default"));
    folders.extend(paths_in(&root.join("namespaces"), None)?);
    for folder in &folders {
        paths_in(folder, Some(&FILES))?;
    }
    Ok(folders)
}

fn paths_in(folder: &Path, known: Option<&[&str]>) -> Result<Vec<PathBuf>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') {
            continue;
        }
        if let Some(known) = known {
            let names = known.join(", ");
            ensure!(
                known.contains(&&*name),
                "nothing reads {}\n  remove it, or call it one of: {names}",
                path.display()
            );
        }
        paths.push(path);
    }
    Ok(paths)
}

/// `files` are the whole folder, so that a change shows at once.
pub fn mount(root: &Root, files: DetachedTree) -> Result<()> {
    for name in FILES {
        ensure!(
            root.open_if_present(&Path::new(IN_CONTAINER).join(name))?.is_none(),
            "the container has its own {IN_CONTAINER}/{name}, which the host's {ON_HOST} would hide\n  \
             take it out of the image, and put what it says into the host's"
        );
    }
    Ok(files.attach_to(mounts::folder_to_cover(root, IN_CONTAINER)?)?)
}
