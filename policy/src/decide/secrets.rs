//! Which secrets the gate injects, so that the server holds only a placeholder, and where each one's value is kept.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_egress::Rule;
use bulkhead_egress::injection::Secret;

use super::certificates;
use super::restrictions::is_same_host;
use crate::environment::ENTRY_PREFIX;
use crate::grants::{NetworkGrants, SecretGrants, SecretSource};
use crate::proposals::{PresetProposal, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::Sourced;
use crate::variables::{Variable, Variables};

/// Takes the injected variables out of `variables`, and allows their hosts.
pub fn inject(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    variables: &mut Variables,
    network: &mut NetworkGrants,
    warnings: &mut Vec<String>,
) -> Result<Option<SecretGrants>, Refusal> {
    let bindings = bindings(settings, presets, variables, network);
    let injected: BTreeSet<String> = bindings.iter().map(|binding| binding.value.0.clone()).collect();
    check_only(settings, &bindings)?;

    let has_copy = |name: &str| has_copy(name, &injected, settings, proposals, variables);
    let of_presets: BTreeSet<String> =
        presets.iter().flat_map(|it| &it.preset.secret).map(|binding| binding.variable.to_string()).collect();
    for name in of_presets.difference(&injected) {
        if holds_secrets(settings) {
            break;
        }
        // Or an entry could spoil the variable, and so have the caller's token handed over in another.
        if !settings.trust.is_trusted() && has_copy(name) {
            return Err(copy_refusal(name));
        }
        if variables.gives(name) {
            warnings.push(format!(
                "the server holds {name}, which cannot be injected: it is set in the open, or too short, or its host is not allowed"
            ));
        }
    }
    if bindings.is_empty() {
        return Ok(None);
    }

    let mut values = BTreeMap::new();
    for name in &injected {
        if matches!(variables.get(name), Some(Variable::Set(_) | Variable::Inline(_) | Variable::InFile(_))) {
            let message = format!("{name} is a secret, and `set` is for values that are not");
            return Err(Refusal::new(RefusalCode::Secret, message, "give it in the caller's variable"));
        }
        if has_copy(name) {
            if settings.secret_names().contains(name) || !settings.trust.is_trusted() {
                return Err(copy_refusal(name));
            }
            warnings.push(copy_refusal(name).to_string());
        }
        values.insert(name.clone(), place_of_value(name, settings, proposals, variables));
    }
    variables.retain(|name, _| !injected.contains(name));
    for Sourced { value: (_, host), source } in &bindings {
        if !network.has_rule(host) {
            network.allow.push(source.gives(host.clone()));
        }
    }
    let mut places: Vec<_> = settings.list(|layer| &layer.secret_in).into_iter().map(|place| place.value).collect();
    places.extend(presets.iter().flat_map(|it| it.preset.secret_in.clone()));
    let (only, certificates) = (settings.list(|layer| &layer.only), certificates::for_gate(settings, proposals)?);
    Ok(Some(SecretGrants { bindings, values, places, only, certificates }))
}

fn holds_secrets(settings: &Settings) -> bool {
    settings.last(|layer| layer.hold_secrets).unwrap_or(false)
}

fn command_for<'a>(name: &str, settings: &'a Settings) -> Option<&'a Vec<String>> {
    let name = name.parse().ok()?;
    settings.last(|layer| layer.secret_command.get(&name))
}

/// The user's, and those of a preset's that the server would otherwise hold.
fn bindings(
    settings: &Settings,
    presets: &[&PresetProposal],
    variables: &Variables,
    network: &NetworkGrants,
) -> Vec<Sourced<(String, Rule)>> {
    let is_token = |name: &str| match variables.get(name) {
        _ if command_for(name, settings).is_some() => true,
        Some(Variable::Passed | Variable::Carried) => variables.text(name).is_some_and(|it| Secret::can_be(it.trim())),
        other => matches!(other, Some(Variable::Moved(_))),
    };
    let mut wanted = settings.list(|layer| &layer.secret);
    for preset in presets {
        for binding in &preset.preset.secret {
            // A ceiling may have kept the host out.
            if !holds_secrets(settings) && is_token(&binding.variable.to_string()) && network.has_rule(&binding.host) {
                wanted.push(preset.source.gives(binding.clone()));
            }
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

/// An entry can say `OTHER=${KEY}`, and a client would expand that.
fn has_copy(
    name: &str,
    injected: &BTreeSet<String>,
    settings: &Settings,
    proposals: &Proposals,
    variables: &Variables,
) -> bool {
    let others = variables.iter().filter(|(other, _)| !injected.contains(*other));
    let mut texts: Vec<&str> = others.filter_map(|(other, _)| variables.text(other)).collect();
    texts.extend(proposals.arguments.iter().map(String::as_str));
    let values = [settings.environment().get(name), variables.value(name)];
    let mut values = values.into_iter().flatten().filter_map(|value| value.to_str()).map(str::trim);
    values.any(|value| Secret::can_be(value) && texts.iter().any(|text| text.contains(value)))
}

fn copy_refusal(name: &str) -> Refusal {
    let message =
        format!("the server would hold {name} after all, since an argument or another variable has its value");
    Refusal::new(RefusalCode::Secret, message, "take it out there")
}
