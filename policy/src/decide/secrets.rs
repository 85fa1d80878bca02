//! Which secrets the gate injects, so that the server holds only a placeholder, and where each one's value is kept.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_egress::Rule;
use bulkhead_egress::injection::Secret;

use super::certificates;
use super::restrictions::{follows_tokens, is_same_host};
use crate::binding::{Binding, OtherCredentials};
use crate::environment::ENTRY_PREFIX;
use crate::grants::{NetworkGrants, SecretGrants, SecretSource};
use crate::proposals::{PresetProposal, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};
use crate::variables::{Variable, Variables};

/// `None` if there are none. The supervisor makes the placeholders at the launch.
pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    variables: &Variables,
    network: &NetworkGrants,
    warnings: &mut Vec<String>,
) -> Result<Option<SecretGrants>, Refusal> {
    let bindings = bindings(settings, proposals, presets, variables, network);
    check_only(settings, &bindings)?;
    let injected: BTreeSet<String> = bindings.iter().map(|binding| binding.value.0.clone()).collect();
    let secrets = Secrets { settings, proposals, variables, injected: &injected };
    if !holds_secrets(settings) {
        secrets.check_those_not_injected(presets, warnings)?;
    }
    if bindings.is_empty() {
        return Ok(None);
    }
    let mut values = BTreeMap::new();
    for name in &injected {
        if let Some(path) = proposals.secrets_in_arguments.get(name) {
            // The supervisor checks that no other argument has its value.
            values.insert(name.clone(), SecretSource::File(path.clone()));
            continue;
        }
        secrets.check_server_lacks_value(name, warnings)?;
        values.insert(name.clone(), place_of_value(name, settings, proposals, variables));
    }
    let mut places: Vec<_> = settings.list(|layer| &layer.secret_in).into_iter().map(|place| place.value).collect();
    places.extend(presets.iter().flat_map(|it| it.preset.secret_in.clone()));
    let (only, certificates) = (settings.list(|layer| &layer.only), certificates::for_gate(settings, proposals)?);
    let (guarded, trusts_entry) = (guarded_hosts(settings, presets, &bindings), settings.trust.is_trusted());
    Ok(Some(SecretGrants { bindings, values, places, only, guarded, trusts_entry, certificates }))
}

fn guarded_hosts(
    settings: &Settings,
    presets: &[&PresetProposal],
    bindings: &[Sourced<(String, Rule)>],
) -> Vec<Sourced<Rule>> {
    let asked = settings.each(|layer| layer.other_credentials).pop();
    let mut guarded = Vec::new();
    for Sourced { value: (_, host), source } in bindings {
        let needs_others = |preset: &PresetProposal| preset.preset.other_credentials == Some(OtherCredentials::Allow);
        let preset = presets.iter().find(|preset| preset.source == *source);
        match &asked {
            Some(Sourced { value: OtherCredentials::Refuse, source }) => guarded.push(source.gives(host.clone())),
            None if settings.serves_mcp && preset.is_some_and(|it| !needs_others(it)) => {
                guarded.push(source.gives(host.clone()))
            }
            _ => {}
        }
    }
    guarded
}

struct Secrets<'a> {
    settings: &'a Settings,
    proposals: &'a Proposals,
    variables: &'a Variables,
    injected: &'a BTreeSet<String>,
}

impl Secrets<'_> {
    /// For the variables that a preset would have injected, and that cannot be.
    fn check_those_not_injected(&self, presets: &[&PresetProposal], warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let injects = |preset: &&&PresetProposal| preset.named_secrets.is_some() || !self.settings.trust.is_trusted();
        let bindings = presets.iter().filter(injects).flat_map(|preset| &preset.preset.secret);
        let wanted: BTreeSet<String> = bindings.map(|binding| binding.variable.to_string()).collect();
        for name in wanted.difference(self.injected) {
            // An entry could set `TOKEN=x`, which is too short to inject, and take the real one as `OTHER=${TOKEN}`.
            if !self.settings.trust.is_trusted() && self.has_copy(name) {
                return Err(copy_refusal(name));
            }
            if self.variables.gives(name) {
                warnings.push(format!(
                    "the server holds {name}, which cannot be injected: it is set in the open, or too short, or its host is not allowed"
                ));
            }
        }
        Ok(())
    }

    fn check_server_lacks_value(&self, name: &String, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        if matches!(self.variables.get(name), Some(Variable::Set(_) | Variable::Inline(_) | Variable::InFile(_))) {
            let message = format!("{name} is a secret, and `set` is for values that are not");
            return Err(Refusal::new(RefusalCode::Secret, message, "give it in the caller's variable"));
        }
        if self.has_copy(name) {
            if self.settings.secret_names().contains(name) || !self.settings.trust.is_trusted() {
                return Err(copy_refusal(name));
            }
            warnings.push(copy_refusal(name).to_string());
        }
        Ok(())
    }

    /// Whether an argument or another variable has its value. An entry can say `OTHER=${KEY}`, and a client expands that.
    fn has_copy(&self, name: &str) -> bool {
        let others = self.variables.iter().filter(|(other, _)| !self.injected.contains(*other));
        let mut texts: Vec<&str> = others.filter_map(|(other, _)| self.variables.text(other)).collect();
        texts.extend(self.proposals.arguments.iter().map(String::as_str));
        let values = [self.settings.environment().get(name), self.variables.value(name)];
        let mut values = values.into_iter().flatten().filter_map(|value| value.to_str()).map(str::trim);
        values.any(|value| Secret::can_be(value) && texts.iter().any(|text| text.contains(value)))
    }
}

/// An entry that is not trusted can neither move a secret that has a host, nor get to hold it by what it names. A host that
/// it names for any other secret counts only once the user has allowed that host.
fn secrets_of(preset: &PresetProposal, settings: &Settings) -> Vec<Binding> {
    let (listed, is_trusted) = (&preset.preset.secret, settings.trust.is_trusted());
    if preset.named_secrets.is_none() && is_trusted {
        return Vec::new();
    }
    let mut named = preset.named_secrets.clone().unwrap_or_default();
    named.retain(|binding| is_trusted || listed.iter().all(|own| own.variable != binding.variable));
    [listed.clone(), named].concat()
}

fn holds_secrets(settings: &Settings) -> bool {
    settings.last(|layer| layer.hold_secrets).unwrap_or(false)
}

fn command_for<'a>(name: &str, settings: &'a Settings) -> Option<&'a Vec<String>> {
    let name = name.parse().ok()?;
    settings.last(|layer| layer.secret_command.get(&name))
}

/// The user's for this server, and those of a preset or another table that the server would otherwise hold.
fn bindings(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    variables: &Variables,
    network: &NetworkGrants,
) -> Vec<Sourced<(String, Rule)>> {
    let is_token = |name: &str| match variables.get(name) {
        _ if command_for(name, settings).is_some() || proposals.secrets_in_arguments.contains_key(name) => true,
        Some(Variable::Passed | Variable::Carried) => variables.text(name).is_some_and(|it| Secret::can_be(it.trim())),
        other => matches!(other, Some(Variable::Moved(_))),
    };
    let mut wanted = settings.list(|layer| &layer.secret);
    let mut offered = Vec::new();
    for preset in presets {
        for binding in secrets_of(preset, settings) {
            // The catalog may name `*.example.com` for a secret, and leave it to the user which of those hosts to allow.
            if !network.has_rule(&binding.host) {
                let is_below = |rule: &&Rule| rule.is_for_a_public_name() && binding.host.includes(rule);
                for host in network.allow.iter().map(|rule| &rule.value).filter(is_below) {
                    offered.push(preset.source.gives(Binding { host: host.clone(), ..binding.clone() }));
                }
            }
            offered.push(preset.source.gives(binding));
        }
    }
    if follows_tokens(settings) {
        for (name, table) in settings.other_tables() {
            let source = Source::OtherTable(name.clone());
            offered.extend(table.secret.iter().map(|binding| source.gives(binding.clone())));
        }
    }
    for binding in offered {
        let (name, host) = (binding.value.variable.to_string(), &binding.value.host);
        // A ceiling may have kept the host out.
        if !holds_secrets(settings) && is_token(&name) && network.has_rule(host) {
            wanted.push(binding);
        }
    }
    let mut bindings: Vec<Sourced<(String, Rule)>> = Vec::new();
    for Sourced { value: binding, source } in wanted {
        let pair = (binding.variable.to_string(), binding.host);
        if !bindings.iter().any(|own| own.value == pair) {
            bindings.push(source.gives(pair));
        }
    }
    bindings
}

/// A rule for one name below a wildcard would leave all the others open, so the hosts must be the same.
fn check_only(settings: &Settings, bindings: &[Sourced<(String, Rule)>]) -> Result<(), Refusal> {
    for Sourced { value: rule, .. } in settings.list(|layer| &layer.only) {
        if !bindings.iter().any(|binding| is_same_host(&binding.value.1, &rule.host)) {
            let hosts: Vec<String> = bindings.iter().map(|it| it.value.1.clone().public_only().to_string()).collect();
            return Err(Refusal::new(
                RefusalCode::Invalid,
                format!("`only = [\"{rule}\"]` is for a host that has no secret, whose requests the gate cannot see"),
                format!("write the host as in `secret`; those that have one are: [{}]", hosts.join(", ")),
            ));
        }
    }
    Ok(())
}

fn place_of_value(name: &str, settings: &Settings, proposals: &Proposals, variables: &Variables) -> SecretSource {
    let environment = settings.environment();
    if let Some(command) = command_for(name, settings) {
        return SecretSource::Command(command.clone());
    }
    if variables.get(name) == Some(&Variable::Carried) {
        return SecretSource::Variable(format!("{ENTRY_PREFIX}{name}"));
    }
    let file = if settings.trust.is_trusted() { environment.secret_file(name) } else { environment.moved_file(name) };
    match file {
        Some(file) if environment.get(name).is_none_or(|value| value.is_empty()) => {
            SecretSource::File(proposals.places.working_folder.join(file).components().collect())
        }
        _ => SecretSource::Variable(name.into()),
    }
}

fn copy_refusal(name: &str) -> Refusal {
    let message =
        format!("the server would hold {name} after all, since an argument or another variable has its value");
    Refusal::new(RefusalCode::Secret, message, "take it out there")
}
