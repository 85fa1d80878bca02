//! Format version 1 counted the arguments of a package such as `@maker/mcp` towards its identity, and took a command
//! behind a wrapper such as `env` for the wrapper's. A server that has a binding or a home by such a digest keeps that
//! digest, whatever its arguments become.

use std::path::{Path, PathBuf};

use bulkhead_policy::ServerName;
use bulkhead_store::digest;

use crate::dirs::Dirs;
use crate::identity::Identity;

pub struct KeptDigest {
    pub digest: String,
    /// Where a start stores it, so that it is found under other arguments too.
    pub record: PathBuf,
}

/// `former` is the identity that version 1 gives this command, and `identity` the one that it has otherwise.
pub fn find(
    name: &ServerName,
    identity: &Identity,
    former: &Identity,
    policy: &Path,
    dirs: &Dirs,
) -> Option<KeptDigest> {
    find_by(is_same_code, name, identity, former, policy, dirs)
}

/// For a wrapper, whose summary does not tell what it runs.
pub fn find_exactly(
    name: &ServerName,
    identity: &Identity,
    former: &Identity,
    policy: &Path,
    dirs: &Dirs,
) -> Option<KeptDigest> {
    find_by(|bound, former| bound.digest == former.digest, name, identity, former, policy, dirs)
}

fn find_by(
    is_same_code: fn(&Identity, &Identity) -> bool,
    name: &ServerName,
    identity: &Identity,
    former: &Identity,
    policy: &Path,
    dirs: &Dirs,
) -> Option<KeptDigest> {
    let record = dirs.state.join("names").join(digest([name.to_string(), identity.digest.clone()]));
    if let Ok(kept) = record.read_link() {
        return Some(KeptDigest { digest: kept.to_string_lossy().into_owned(), record });
    }
    if let Some(bound) = Identity::bound_to(name, policy, dirs)
        && is_same_code(&bound, former)
    {
        return Some(KeptDigest { digest: bound.digest, record });
    }
    let has_home = |identity: &Identity| dirs.server_home(name, &identity.digest).exists();
    if has_home(former) && !has_home(identity) {
        return Some(KeptDigest { digest: former.digest.clone(), record });
    }
    None
}

/// The binding may have been made with other arguments, or in another folder. A summary has all the rest of an identity,
/// except for the values of variables.
fn is_same_code(bound: &Identity, former: &Identity) -> bool {
    let without_folder = |identity: &Identity| identity.summary.split(", in /").next().unwrap_or_default().to_owned();
    let has_variables = former.summary.contains(", with ");
    bound.digest == former.digest || without_folder(bound) == without_folder(former) && !has_variables
}
