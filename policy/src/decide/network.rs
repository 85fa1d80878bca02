//! Which hosts a server may reach, and on which ports it may listen.

use bulkhead_egress::Rule;
use tracing::debug;

use super::restrictions::Restrictions;
use crate::grants::{NetworkGrants, SecretGrants};
use crate::permission::Permission;
use crate::proposals::{PresetProposal, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};

pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    restrictions: &Restrictions,
    warnings: &mut Vec<String>,
) -> Result<NetworkGrants, Refusal> {
    let mut network =
        NetworkGrants { allow: settings.list(|layer| &layer.allow), deny: restrictions.deny(), listen: Vec::new() };
    for rule in unasked_rules(settings, proposals, presets) {
        match settings.ceilings.lower(&rule.value) {
            Some(lowered) if network.has_rule(&lowered) => {}
            Some(lowered) => network.allow.push(rule.source.gives(lowered)),
            None => warnings.push(format!("the operator's ceilings keep {} from the server", rule.value)),
        }
    }

    network.listen.extend(settings.list(|layer| &layer.listen).iter().map(|port| port.source.gives(port.value.0)));
    for &port in proposals.image.iter().flat_map(|run| &run.ports) {
        if !settings.trust.is_trusted() && !network.listen.iter().any(|own| own.value == port) {
            let message = format!("its entry, which is not trusted, publishes port {port}");
            let fix = format!("if it should, {}", settings.advice().permit(Permission::new("listen", port)));
            return Err(Refusal::new(RefusalCode::Untrusted, message, fix));
        }
        network.listen.push(Source::Entry.gives(port));
    }
    let allowed_ports = network.rules().ports();
    for preset in presets {
        let ports = preset.preset.listen.iter().map(|port| port.0).filter(|port| !allowed_ports.contains(port));
        network.listen.extend(ports.map(|port| preset.source.gives(port)));
    }
    Ok(network)
}

/// Those of the real launcher and of the presets. An entry that is not trusted gets no host by naming it.
fn unasked_rules(settings: &Settings, proposals: &Proposals, presets: &[&PresetProposal]) -> Vec<Sourced<Rule>> {
    let mut rules = Vec::new();
    let add_named = |rules: &mut Vec<Sourced<Rule>>, rule: Rule| {
        if settings.trust.is_trusted() {
            rules.push(Source::Entry.gives(rule));
        } else {
            debug!("{rule} is not allowed: only an entry that is not trusted names it");
        }
    };
    if let Some(launcher) = &proposals.real_launcher {
        rules.extend_from_slice(&launcher.hosts.usual_hosts);
        for host in &launcher.hosts.named_hosts {
            add_named(&mut rules, if host.is_registry { host.rule.clone().or_private() } else { host.rule.clone() });
        }
        rules.extend(settings.list(|layer| &layer.install_allow));
    }
    for preset in presets {
        rules.extend(preset.preset.allow.iter().map(|rule| preset.source.gives(rule.clone())));
        for rule in &preset.named_hosts {
            add_named(&mut rules, rule.clone().or_private());
        }
    }
    rules
}

pub fn allow_hosts_of(secrets: &SecretGrants, network: &mut NetworkGrants) {
    for Sourced { value: (_, host), source } in &secrets.bindings {
        if !network.has_rule(host) {
            network.allow.push(source.gives(host.clone()));
        }
    }
}

pub fn check_ceilings(settings: &Settings, network: &NetworkGrants) -> Result<(), Refusal> {
    for rule in &network.allow {
        settings.ceilings.check_rule(&rule.value)?;
    }
    Ok(())
}
