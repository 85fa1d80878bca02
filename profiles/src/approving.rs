//! Checks a permission before it is stored, so that `bulkhead allow` never reports what a start would then leave out.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_policy::{Grantee, Permission, ServerName};

use crate::dirs::Dirs;
use crate::discover::Caller;
use crate::planning::never_granted;
use crate::policy;
use crate::profile::SyscallChanges;

/// The permission as it is stored: a path is absolute and has no link, and a rule has its usual spelling.
pub fn stored_form(permission: &Permission, dirs: &Dirs) -> Result<Permission> {
    if let Some(typed) = permission.path() {
        let path = dirs.expand(typed);
        let real = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
        return Ok(Permission::new(&permission.key, real.to_str().context("a path is not valid UTF-8\n  rename it")?));
    }
    Ok(permission.host().map_or_else(|| permission.clone(), |rule| Permission::new("allow", rule)))
}

/// `permission` is in its stored form.
pub fn check_approval(grantee: &Grantee, permission: &Permission, dirs: &Dirs) -> Result<()> {
    policy::load_ceilings()?.check_permission(permission, &grantee.folder)?;
    let policy = policy::load(grantee.policy.exists().then_some(&grantee.policy), dirs)?;
    let layers = || [&policy.defaults].into_iter().chain(policy.servers.get(&grantee.name));
    let in_policy = policy.path.display();
    if let Some(rule) = permission.host()
        && let Some(denying) = layers().flat_map(|layer| &layer.deny).find(|denying| denying.denies(&rule))
    {
        bail!("{in_policy} says deny = [\"{denying}\"], which no approval lifts\n  to allow {rule}, take that out");
    }
    if let Some(path) = permission.path()
        && permission.key != "hide"
    {
        let shown = path.display();
        ensure!(path.exists(), "{shown} does not exist\n  create it, or check the path");
        ensure!(path.parent().is_some(), "only the policy can grant /\n  name a narrower folder");
        if let Some(never) = never_granted(dirs)?.into_iter().find(|never| path.starts_with(never)) {
            bail!(
                "{shown} cannot be given to a server: nothing in {} ever is\n  copy what it needs to another folder",
                never.display()
            );
        }
        let mut hidden = layers().flat_map(|layer| &layer.hide).filter_map(|it| dirs.expand(it).canonicalize().ok());
        if let Some(hidden) = hidden.find(|hidden| path.starts_with(hidden)) {
            bail!("{in_policy} hides {}, which no approval lifts\n  to grant {shown}, take that out", hidden.display());
        }
    }
    if permission.key == "project" {
        ensure!(
            !Caller::find(dirs, &policy::environment())?.is_too_wide(&grantee.folder),
            "its client works in {}, which is no project\n  grant a folder with --read or --write",
            grantee.folder.display()
        );
    }
    if permission.key == "syscalls" {
        SyscallChanges { allow: vec![permission.value.clone()], deny: Vec::new() }.check()?;
    }
    Ok(())
}

/// What the policy says of the server: whether it has a sandbox, and whether `--mcp` gives it a relay.
pub fn sandbox_and_relay(name: &ServerName, chosen: Option<&std::path::Path>, dirs: &Dirs) -> Result<(bool, bool)> {
    let policy = policy::load(chosen, dirs)?;
    let table = policy.servers.get(name);
    let relay = table.and_then(|table| table.relay).or(policy.defaults.relay);
    Ok((table.and_then(|table| table.sandbox) != Some(false), relay != Some(false)))
}
