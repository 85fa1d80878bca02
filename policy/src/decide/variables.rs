//! Which variables a server gets.

use std::collections::BTreeMap;
use std::path::Path;

use bulkhead_egress::{FALLBACK_PROXY_VARIABLE, PROXY_VARIABLES};
use tracing::debug;

use crate::builtin::VARIABLES;
use crate::proposals::{Access, ImageRun, PresetProposal, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};
use crate::variables::{Variable, Variables};

/// Those of the layers, the entry, and a `docker run` command.
pub fn asked(settings: &Settings, proposals: &Proposals) -> Result<Variables, Refusal> {
    let Some(run) = &proposals.image else { return Ok(settings.variables().clone()) };
    for file in &run.variable_files {
        // Only by its own name, so that no mask inside a wider grant is passed by.
        let is_granted = proposals.paths.iter().any(|it| it.access != Access::Hide && it.found.path == file.path);
        if !settings.trust.is_trusted() && !is_granted {
            let message = format!("its entry, which is not trusted, takes variables from {}", file.path.display());
            let fix = format!("if it should, {}", settings.advice().grant("read", &file.path));
            return Err(Refusal::new(RefusalCode::Untrusted, message, fix));
        }
        if let Err(refusal) = &file.variables {
            return Err(refusal.clone());
        }
    }
    Ok(image_variables(settings, run))
}

/// Discovery needs these early, since some are a part of the identity. What the policy sets comes first.
pub fn image_variables(settings: &Settings, run: &ImageRun) -> Variables {
    let mut variables = settings.variables().clone();
    // An entry sets these for the engine's client, which would not pass them on.
    let is_clients = |name: &str| ["PATH", "HOME"].contains(&name) || name.starts_with("DOCKER_");
    let is_named = |name: &str| run.variables.iter().any(|(named, _)| named == name);
    variables.retain(|name, variable| matches!(variable, Variable::Set(_)) || !is_clients(name) || is_named(name));

    for (file, name, value) in of_command(run) {
        match (variables.get(name), value, file) {
            (Some(Variable::Set(_)), ..) | (Some(_), None, _) => {}
            (_, Some(value), Some(file)) => variables.insert_from_file(name, file.to_owned(), value),
            (_, Some(value), None) => {
                variables.insert(name, Source::Entry.gives(Variable::Inline(value.to_owned())), settings.environment());
            }
            (None, None, _) if settings.trust.is_trusted() => {
                variables.insert(name, Source::Entry.gives(Variable::Passed), settings.environment());
            }
            // An entry that is not trusted gets nothing of the caller's by asking for it.
            (None, None, _) => {}
        }
    }
    variables
}

/// Each with the file that it is in, its name, and its value unless that is the caller's.
fn of_command(run: &ImageRun) -> Vec<(Option<&Path>, &str, Option<&str>)> {
    let mut all = Vec::new();
    for file in &run.variable_files {
        for (name, value) in file.variables.iter().flatten() {
            all.push((Some(file.path.as_path()), name.as_str(), value.as_deref()));
        }
    }
    all.extend(run.variables.iter().map(|(name, value)| (None, name.as_str(), value.as_deref())));
    all
}

pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    mut variables: Variables,
    presets: &[&PresetProposal],
    warnings: &mut Vec<String>,
) -> Result<Variables, Refusal> {
    let environment = settings.environment();
    let is_given = |name: &str| is_given(name, settings, presets);
    for (_, name, _) in proposals.image.iter().flat_map(of_command) {
        if variables.get(name).is_none() && !is_given(name) {
            warnings.push(format!(
                "its entry, which is not trusted, asks for {name}, and does not get it\n  if it should, {}",
                settings.advice().variable(name)
            ));
        }
    }
    // The client has put these values into the entry already, so the server must not start unless it may have them.
    for name in settings.trust.untrusted.iter().flat_map(|entry| &entry.uses).map(ToString::to_string) {
        if !settings.policy.entries.expand_any_variable && !VARIABLES.is_no_secret(&name) && !is_given(&name) {
            let message =
                format!("its entry uses ${{{name}}}, which neither the policy nor the catalog gives this command");
            let fix = format!("if it should have it, {}", settings.advice().variable(&name));
            return Err(Refusal::new(RefusalCode::Untrusted, message, fix));
        }
    }

    for name in &proposals.registry_variables {
        debug!("{name} is for the registry, so the server does not get it");
    }
    variables.retain(|name, _| !proposals.registry_variables.iter().any(|it| it == name));
    for (name, variable) in &proposals.tool_variables {
        // A template is only a default.
        if !matches!(variable, Variable::Template(_)) || variables.get(name).is_none() {
            variables.insert(name, Source::BuiltIn.gives(variable.clone()), environment);
        }
    }
    for preset in presets {
        for (name, variable) in of_preset(preset, settings) {
            if !variables.gives(&name) {
                variables.insert(&name, preset.source.gives(variable), environment);
            }
        }
    }
    Ok(variables)
}

/// Whether a layer or a preset gives the server this variable of the caller's.
fn is_given(name: &str, settings: &Settings, presets: &[&PresetProposal]) -> bool {
    settings.list(|layer| &layer.env).iter().any(|own| own.value.to_string() == name)
        || settings.secret_names().iter().any(|own| own == name)
        || presets.iter().flat_map(|it| it.preset.variables_for(settings.trust.is_trusted())).any(|own| own == name)
}

/// Of two with one name, the first counts.
fn of_preset(proposal: &PresetProposal, settings: &Settings) -> Vec<(String, Variable)> {
    let mut all = Vec::new();
    for name in proposal.preset.variables_for(settings.trust.is_trusted()) {
        if settings.environment().get(&name).is_some() {
            all.push((name, Variable::Passed));
        }
    }
    for (name, path) in &proposal.found_variables {
        all.push((name.clone(), Variable::Set(path.display().to_string())));
    }
    for (name, value) in &proposal.preset.set {
        all.push((name.to_string(), Variable::Template(value.clone())));
    }
    all
}

/// Those of `names` that the caller has. A server in an image gets none of them.
pub fn usual<'a>(names: impl Iterator<Item = &'a String>, settings: &Settings, proposals: &Proposals) -> Vec<String> {
    if proposals.image.is_some() {
        return Vec::new();
    }
    names.filter(|name| settings.environment().get(name).is_some()).cloned().collect()
}

pub fn name_shared_folder(variables: &Variables) -> bool {
    variables.iter().any(|(_, variable)| matches!(variable, Variable::Template(text) if text.contains("{shared}")))
}

/// Leaves out those that cannot be passed on, and drops all values.
pub fn finish(mut variables: Variables, warnings: &mut Vec<String>) -> BTreeMap<String, Sourced<Variable>> {
    let mut left_out = Vec::new();
    for (name, _) in variables.iter().filter(|(_, variable)| **variable == Variable::Passed) {
        if variables.value(name).is_none() {
            warnings.push(format!("{name} is not set, so the server does not get it"));
            left_out.push(name.clone());
        } else if PROXY_VARIABLES.iter().chain(&[FALLBACK_PROXY_VARIABLE]).any(|proxy| proxy.eq_ignore_ascii_case(name))
        {
            warnings.push(format!("{name} is not passed on: the gate uses that proxy for the server"));
            left_out.push(name.clone());
        }
    }
    variables.retain(|name, _| !left_out.iter().any(|it| it == name));
    variables.without_values()
}
