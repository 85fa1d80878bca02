//! The operator's ceilings, catalog and policy for servers, which each agent gets from the host as its `/etc/bulkhead`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::{DetachedTree, Root};
use rustix::mount::MountAttrFlags;

use crate::mounts;
use crate::pod::Member;

const ON_HOST: &str = "/etc/bulkhead/agents";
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

/// It must be taken while the host's mounts are in view. It is the whole folder, so that a change shows at once.
pub fn read_only_copy(folder: &Path) -> Result<DetachedTree> {
    let attributes =
        MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(DetachedTree::copy_of(File::open(folder)?)?.restricted(attributes)?)
}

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
