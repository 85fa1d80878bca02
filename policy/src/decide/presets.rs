//! Which of the catalog's entry and the profiles apply.

use tracing::debug;

use super::restrictions::Restrictions;
use crate::preset::Preset;
use crate::proposals::{PresetProposal, Proposals};
use crate::settings::Settings;
use crate::source::Source;
use crate::variables::Variables;

/// `None` for a profile.
pub fn package_of(preset: &PresetProposal) -> Option<&str> {
    if let Source::Catalog(package) = &preset.source { Some(package) } else { None }
}

/// The catalog's entry is for a package as its makers start it, and for no other code.
pub fn that_apply<'a>(
    settings: &Settings,
    proposals: &'a Proposals,
    variables: &Variables,
    restrictions: &Restrictions,
    warnings: &mut Vec<String>,
) -> Vec<&'a PresetProposal> {
    let mut applying = Vec::new();
    for preset in &proposals.presets {
        let Some(package) = package_of(preset) else {
            applying.push(preset);
            continue;
        };
        if restrictions.keep_catalog_out() {
            debug!("the catalog's entry for {package} is not used: the policy says `catalog = false`");
        } else if proposals.code.projects_copy.is_some() && preset.difference.is_none() {
            debug!("the catalog's entry for {package} is not used: the project's copy runs");
        } else if settings.trust.is_command_from_file && settings.last(|layer| layer.catalog) != Some(true) {
            // With a table, the server is bound to this package, whatever the file names later.
            warnings.push(format!(
                "the catalog's grants for {package} do not apply, because a script names it, and a script can change\n  \
                 to have them, make its launcher the entry's command, or put `catalog = true` under {} in the policy",
                settings.table()
            ));
        } else if let Some(difference) = difference(settings, proposals, preset, variables) {
            warnings.push(format!(
                "the catalog's grants for {package} do not apply, because this command {difference}\n  \
                 grant what it needs in the policy"
            ));
        } else {
            debug!("the catalog's entry for {package} applies");
            applying.push(preset);
        }
    }
    applying
}

/// Those that say which login and which sign-in page a question may offer. That grants nothing, and no question could lead
/// to either without it, so `catalog = false` leaves it.
pub fn that_may_offer<'a>(settings: &Settings, proposals: &'a Proposals, variables: &Variables) -> Vec<&'a Preset> {
    let mut offering = Vec::new();
    for preset in &proposals.presets {
        let is_as_made =
            || proposals.code.projects_copy.is_none() && difference(settings, proposals, preset, variables).is_none();
        if package_of(preset).is_none() || is_as_made() {
            offering.push(&preset.preset);
        }
    }
    offering
}

fn difference(
    settings: &Settings,
    proposals: &Proposals,
    preset: &PresetProposal,
    variables: &Variables,
) -> Option<String> {
    if preset.difference.is_some() {
        return preset.difference.clone();
    }
    let variable = variable_that_loads_code(settings, variables);
    match &proposals.image {
        Some(run) if variable.is_some() || run.changes_start && !settings.trust.is_trusted() => {
            Some("can run other code in it".into())
        }
        _ => variable.map(|name| format!("has {name}, which can load other code")),
    }
}

/// A trusted entry sets PATH and HOME to find its runtime.
pub fn variable_that_loads_code<'a>(settings: &Settings, variables: &'a Variables) -> Option<&'a String> {
    let is_excused = |name: &str| settings.trust.is_trusted() && ["PATH", "HOME"].contains(&name);
    variables.that_load_code().map(|(name, _)| name).find(|name| !is_excused(name))
}
