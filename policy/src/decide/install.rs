//! What an install may reach, and whether it has the user's credentials.

use bulkhead_egress::Rule;
use tracing::debug;

use super::paths;
use super::restrictions::Restrictions;
use crate::grants::{InstallGrants, NetworkGrants};
use crate::permission::Permission;
use crate::proposals::{Install, NamedHost, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::Source;

/// Whether a launcher that is not on the caller's PATH may bring the installer, which gets the registry's credentials. A
/// repository can hold a program called `npx`, with an `npm` beside it.
pub fn may_install_with(settings: &Settings, is_in_project: bool) -> bool {
    settings.trust.is_trusted() && !is_in_project
}

pub fn grant(
    settings: &Settings,
    install: &Install,
    restrictions: &Restrictions,
    proposals: &Proposals,
) -> Result<InstallGrants, Refusal> {
    let asked = settings.list(|layer| &layer.install_allow);
    let is_asked = |host: &NamedHost| asked.iter().any(|rule| rule.value.includes(&host.rule));
    let (mut hosts, mut strangers_host) = (Vec::new(), None);
    for host in &install.named_hosts {
        let is_public = host.rule.is_for_a_public_name();
        if host.source == Source::Entry && settings.trust.is_trusted() {
            hosts.push(host.source.gives(if host.is_registry {
                host.rule.clone().or_private()
            } else {
                host.rule.clone()
            }));
        } else if is_asked(host) {
            debug!("{} is named by {}, and `install_allow` has it", host.rule, host.source);
        } else if host.source == Source::Pin && !is_public {
            let message = format!("its pin names {}, which is not a public host", host.rule);
            return Err(Refusal::new(RefusalCode::Untrusted, message, fix(settings, &host.rule)));
        } else if host.source == Source::Pin {
            hosts.push(host.source.gives(host.rule.clone()));
        } else if install.is_image && (!is_public || proposals.image.as_ref().is_some_and(|run| run.is_private)) {
            // Servers share the store, and a server can read its own image.
            let message = "its entry, which is not trusted, names an image that is not public";
            return Err(Refusal::new(RefusalCode::Untrusted, message, fix(settings, &host.rule)));
        } else if is_public {
            hosts.push(host.source.gives(host.rule.clone()));
            strangers_host = Some(&host.rule);
        }
    }

    // An install script can send all that was fetched to a stranger's host, so that must be public.
    let mut usual = install.usual_hosts.clone();
    let mut warnings = Vec::new();
    if let Some(host) = strangers_host
        && !install.is_image
    {
        for rule in &mut usual {
            rule.value = rule.value.clone().public_only();
        }
        usual.retain(|rule| rule.value.is_for_a_public_name());
        if install.has_users_credentials {
            warnings.push(format!(
                "its entry, which is not trusted, names {host}, so its install gets no credentials for a registry\n  {}",
                fix(settings, host)
            ));
        }
    }

    let mut allow = Vec::new();
    for rule in usual.into_iter().chain(hosts) {
        match settings.ceilings.lower(&rule.value) {
            Some(lowered) => allow.push(rule.source.gives(lowered)),
            None => debug!("the operator's ceilings keep {} from the install", rule.value),
        }
    }
    for rule in &asked {
        settings.ceilings.check_rule(&rule.value)?;
    }
    allow.extend_from_slice(&asked);
    Ok(InstallGrants {
        network: NetworkGrants { allow, deny: restrictions.deny(), listen: Vec::new() },
        hidden: paths::hidden(proposals, restrictions, None).into_iter().map(|hidden| hidden.value.path).collect(),
        uses_credentials: strangers_host.is_none() || !install.is_image && !install.has_users_credentials,
        uses_git_login: is_users_choice(settings) && install.named_hosts.iter().all(|it| it.source == Source::Entry),
        warnings,
    })
}

/// A table in the policy is bound to one command.
fn is_users_choice(settings: &Settings) -> bool {
    settings.trust.is_trusted() || settings.has_table()
}

/// Servers share the store, and a server can read its own package.
pub fn check_private_repository(settings: &Settings, proposals: &Proposals) -> Result<(), Refusal> {
    if proposals.is_from_private_repository && !is_users_choice(settings) {
        let message = "its entry, which is not trusted, names a repository that is not public";
        let fix = format!("if you wrote that entry, add the line {} to the policy", settings.table());
        return Err(Refusal::new(RefusalCode::Untrusted, message, fix));
    }
    Ok(())
}

fn fix(settings: &Settings, host: &Rule) -> String {
    format!("to allow it, {}", settings.advice().permit(Permission::new("install_allow", host)))
}
