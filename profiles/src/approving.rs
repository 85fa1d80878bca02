//! Checks a permission before it is stored, so that `bulkhead allow` never reports what a start would then leave out.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_egress::Rule;
use bulkhead_policy::proposals::Subject;
use bulkhead_policy::{Grantee, Layer, Permission, ServerName, Settings, Source, Sourced, Trust, deny_and_hide};

use crate::dirs::Dirs;
use crate::discover::{Caller, helper_programs};
use crate::identity::Identity;
use crate::planning::{never_granted, with_table};
use crate::policy;
use crate::profile::SyscallChanges;
use crate::request::Request;

/// The permission as it is stored: a path is absolute and has no link, and a rule has its usual spelling.
pub fn stored_form(permission: &Permission, dirs: &Dirs) -> Result<Permission> {
    if let Some(typed) = permission.path() {
        let path = dirs.expand(typed);
        let real = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
        return Ok(Permission::new(&permission.key, real.to_str().context("a path is not valid UTF-8\n  rename it")?));
    }
    let Some(rule) = permission.host() else { return Ok(permission.clone()) };
    let text = rule.to_string();
    // A rule with no port is for 443.
    let short = text.strip_suffix(":443").filter(|short| short.parse::<Rule>().is_ok());
    Ok(Permission::new("allow", short.unwrap_or(&text)))
}

/// The server's settings, apart from its flags, which only its client knows.
fn settings_of(grantee: &Grantee, dirs: &Dirs) -> Result<Settings> {
    let policy = policy::load(grantee.policy.exists().then_some(&grantee.policy), dirs)?;
    let unnamed =
        Settings::new(policy, Layer::default(), grantee.trust(), policy::load_ceilings()?, policy::environment());
    Ok(with_table(&unnamed, &grantee.name, dirs).approved(grantee, &policy::load_approvals(dirs)?, &[]))
}

/// `permission` is in its stored form.
pub fn check_approval(grantee: &Grantee, permission: &Permission, dirs: &Dirs) -> Result<()> {
    policy::load_ceilings()?.check_permission(permission, &grantee.folder)?;
    let settings = settings_of(grantee, dirs)?;
    let identity = Identity { digest: grantee.identity.clone(), summary: grantee.command.clone() };
    let subject = Subject { packages: identity.package().into_iter().collect(), digest: identity.digest };
    let (deny, hide) = deny_and_hide(&settings, &subject);
    let take_out =
        |source: &Source| format!("take that out of {source}; the file is {}", settings.policy().path.display());
    if let Some(rule) = permission.host()
        && let Some(Sourced { value, source }) = deny.iter().find(|denying| denying.value.denies(&rule))
    {
        bail!("the policy says deny = [\"{value}\"], which no approval lifts\n  to allow {rule}, {}", take_out(source));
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
        for Sourced { value, source } in &hide {
            if *source != Source::Approval
                && let Ok(hidden) = dirs.expand(value).canonicalize()
                && path.starts_with(&hidden)
            {
                let hidden = hidden.display();
                bail!("the policy hides {hidden}, which no approval lifts\n  to grant {shown}, {}", take_out(source));
            }
        }
    }
    if permission.key == "project" {
        ensure!(
            !Caller::find(dirs, &policy::environment())?.is_too_wide(&grantee.folder),
            "its client works in {}, which is no project\n  grant a folder with --read or --write",
            grantee.folder.display()
        );
    }
    if permission.key == "program" {
        helper_programs::find(&permission.value, &Caller::find(dirs, &policy::environment())?)?;
    }
    if permission.key == "syscalls" {
        SyscallChanges { allow: vec![permission.value.clone()], deny: Vec::new() }.check()?;
    }
    Ok(())
}

/// What the policy and the flags say of a server, which takes no look at its code.
pub fn settings(name: &ServerName, request: &Request, dirs: &Dirs) -> Result<Settings> {
    let (policy, trust) = (policy::load(request.policy.as_deref(), dirs)?, Trust::default());
    let unnamed = Settings::new(policy, request.flags.clone(), trust, policy::load_ceilings()?, policy::environment());
    Ok(with_table(&unnamed.serving_mcp(request.serves_mcp), name, dirs))
}
