//! Finds which server a name means. Any entry can take any name, so this must not guess between two.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_policy::{Grantee, Permission, ServerName};
use bulkhead_profiles::Dirs;

use crate::approvals::{last_start, requests};
use crate::relay::control;
use crate::{configured, preview};

/// One that has asked for these permissions, has a relay, or was the last to start. Or else a config's.
pub fn find(name: &ServerName, permissions: &[Permission], dirs: &Dirs) -> Result<Grantee> {
    let last = last_start::of(name, dirs);
    let relayed: Vec<Grantee> = control::relays(dirs).0.into_iter().map(|relay| relay.status.grantee).collect();
    // A request outlasts a change of its entry's command.
    let is_replaced = |asker: &Grantee| {
        !relayed.contains(asker)
            && last.as_ref().is_some_and(|it| it.folder == asker.folder && !it.is_same_server(asker))
    };
    let is_answered = |wanted: &Permission| permissions.iter().any(|permission| permission.covers(wanted));
    let asking = requests::all(dirs).into_iter().filter(|request| request.permission().is_some_and(is_answered));
    let mut candidates: Vec<Grantee> = asking.map(|request| request.grantee).filter(|it| !is_replaced(it)).collect();
    let active = [candidates.clone(), relayed.clone()].concat();
    candidates.extend(last.into_iter().chain(relayed));
    if let Some(grantee) = choose(name, candidates, dirs)? {
        if !active.contains(&grantee) && permissions.iter().any(|permission| permission.key == "project") {
            check_project_is_meant(&grantee, dirs)?;
        }
        return Ok(grantee);
    }
    let Some((mut entry, _)) = configured::find(name, dirs)? else {
        bail!(
            "no server called {name} has been started, or is in a config of yours\n  `bulkhead status` lists those that there are"
        );
    };
    entry.arguments.splice(..0, ["--name".into(), name.to_string()]);
    preview::grantee(&entry, dirs)
        .with_context(|| format!("cannot tell what {name} runs; let its client start it once"))
}

/// The first of that name, unless the working folder is another's.
fn choose(name: &ServerName, mut named: Vec<Grantee>, dirs: &Dirs) -> Result<Option<Grantee>> {
    named.retain(|grantee| grantee.name == *name);
    let here = std::env::current_dir()?;
    // A new terminal starts in HOME, so that tells only between different servers.
    let is_meant = here != dirs.home || named.iter().any(|grantee| !grantee.is_same_server(&named[0]));
    if is_meant && named.iter().any(|grantee| grantee.folder == here) {
        named.retain(|grantee| grantee.folder == here);
    }
    let Some(first) = named.first() else { return Ok(None) };
    if let Some(other) = named.iter().find(|other| !other.is_same_server(first)) {
        bail!(
            "two servers are called {name}:\n  {first}, in {}\n  {other}, in {}\n  \
             run this in the folder of the one that you mean, or run `bulkhead allow` alone to go through their requests",
            first.folder.display(),
            other.folder.display()
        );
    }
    Ok(Some(first.clone()))
}

/// For a server that neither runs nor has asked. The user may mean the project that they are in.
fn check_project_is_meant(Grantee { name, folder, .. }: &Grantee, dirs: &Dirs) -> Result<()> {
    let here = std::env::current_dir()?;
    ensure!(
        here == dirs.home || here.starts_with(folder),
        "{name} last ran in {}, and not in this folder\n  \
         for that project, run this command there; for this one, first let your client start it here",
        folder.display()
    );
    Ok(())
}
