//! The one place where a proposal becomes a grant. Each file here decides one kind of grant.
//!
//! The functions that are exported beside [`decide`] answer what discovery, `wrap` and `agent` have to know earlier.

mod certificates;
mod code;
mod inference;
mod install;
mod limits;
mod links;
mod network;
mod paths;
mod presets;
mod programs;
mod real_launcher;
mod references;
mod relay;
mod restrictions;
mod secrets;
mod tools;
mod variables;

use tracing::debug;

pub use self::code::may_run_projects_copy;
pub use self::inference::{Inferred, NamedPath};
pub use self::install::may_install_with;
pub use self::paths::may_copy;
pub use self::references::{may_expand, variables_for_url};
use self::restrictions::Restrictions;
pub use self::restrictions::{deny_and_hide, min_release_age_seconds};
pub use self::variables::image_variables;
use crate::builtin::VARIABLES;
use crate::grants::{Decision, Grants, InstallGrants, Unsandboxed};
use crate::proposals::{Proposals, Subject};
use crate::refusal::Refusal;
use crate::relay::Start;
use crate::settings::Settings;
use crate::variables::Variable;

/// A pure function. What the user has asked for is granted or refused. What only a preset or the entry has proposed is
/// granted, or else left out with a warning.
pub fn decide(settings: &Settings, proposals: &Proposals) -> Result<Decision, Refusal> {
    let mut warnings = settings.warnings.clone();
    let restrictions = Restrictions::in_force(settings, &proposals.subject);
    settings.ceilings.check_packages(&proposals.subject.packages)?;
    real_launcher::check(settings, proposals, &mut warnings)?;
    install::check_private_repository(settings, proposals)?;

    let asked_variables = variables::asked(settings, proposals)?;
    let presets = presets::that_apply(settings, proposals, &asked_variables, &restrictions, &mut warnings);
    let offering = presets::that_may_offer(settings, proposals, &asked_variables);
    let mut variables = variables::grant(settings, proposals, asked_variables, &presets, &mut warnings)?;
    let read_only = tools::read_only(settings, &proposals.presets, &restrictions, &mut warnings)?;
    if let Some(rules) = &read_only {
        tools::set_switches(rules, settings, &mut variables);
    }
    let mut network = network::grant(settings, proposals, &presets, &restrictions, &mut warnings)?;
    let secrets = secrets::grant(settings, proposals, &presets, &variables, &network, &mut warnings)?;
    if let Some(secrets) = &secrets {
        // The server gets placeholders in their place.
        variables.retain(|name, _| !secrets.values.contains_key(name));
        network::allow_hosts_of(secrets, &mut network);
    }
    let mut secrets = restrictions.narrow_requests(secrets, &variables, &mut network, &mut warnings)?;
    if let Some(rules) = &read_only {
        tools::narrow_requests(rules, secrets.as_mut(), &mut warnings)?;
    }
    if proposals.image.as_ref().is_some_and(|run| run.has_no_network) {
        network.allow.clear();
    }
    network::check_ceilings(settings, &network)?;

    let hidden = paths::hidden(proposals, &restrictions, secrets.as_ref());
    let mut paths = paths::grant(settings, proposals, &presets, &hidden, &mut warnings)?;
    if settings.is_preview {
        network.allow.clear();
        network.listen.clear();
        paths.retain(|grant| !proposals.sockets.contains(&grant.found.path));
        paths.iter_mut().for_each(|grant| grant.writable = false);
    }
    let mut code = code::grant(settings, proposals, &variables, &paths)?;
    programs::grant(settings, proposals, &presets, &paths, &mut code, &mut warnings);
    certificates::show_to_server(settings, proposals, &paths, &mut code);

    let mut install = None;
    if let Some(proposal) = &proposals.install {
        install = Some(install::grant(settings, proposal, &restrictions, proposals)?);
    }
    // Local code can change at any time, and a server that listens has work without a call.
    let usual_start = if proposals.is_versioned && network.listen.is_empty() { Start::Lazy } else { Start::Eager };
    let tools = tools::grant(settings, &restrictions, read_only.as_ref(), proposals.is_versioned)?;
    let grants = Grants {
        relay: relay::terms(settings, &presets, &offering, usual_start, tools),
        denied: settings.denied.clone(),
        ceilings: settings.ceilings.clone(),
        limits: limits::grant(settings, proposals, &presets)?,
        usual_variables: variables::usual(VARIABLES.usual.iter().chain(&VARIABLES.certificates), settings, proposals),
        git_variables: variables::usual(VARIABLES.git.iter(), settings, proposals),
        has_shared_folder: variables::name_shared_folder(&variables),
        variables: variables::finish(variables, &mut warnings),
        syscalls: [proposals.syscalls.clone(), settings.list(|layer| &layer.syscalls)].concat(),
        added_arguments: read_only.map(|rules| rules.value.args.clone()).unwrap_or_default(),
        has_writable_code: settings.has_writable_code(),
        uses_catalog: presets.iter().any(|preset| presets::package_of(preset).is_some()),
        runs_anything: presets.iter().find_map(|it| it.preset.runs_anything.clone()),
        browser: presets.iter().find(|it| it.preset.browser).map(|it| it.source.clone()),
        may_suggest_private_files: settings.trust.is_trusted(),
        advice: settings.advice(),
        paths,
        hidden,
        code,
        network,
        secrets,
        install,
        warnings,
    };
    log(&grants);
    Ok(Decision(grants.into()))
}

/// The part of [`decide`] that is about the install, for the commands that install and start nothing.
pub fn decide_install(settings: &Settings, proposals: &Proposals) -> Result<InstallGrants, Refusal> {
    let restrictions = Restrictions::in_force(settings, &proposals.subject);
    settings.ceilings.check_packages(&proposals.subject.packages)?;
    install::grant(settings, &proposals.install.clone().unwrap_or_default(), &restrictions, proposals)
}

/// In place of [`decide`], for a server whose table says `sandbox = false`. Only `set` and the rules for its tools
/// still apply to it.
pub fn decide_unsandboxed(settings: &Settings) -> Result<Unsandboxed, Refusal> {
    settings.ceilings.check_unsandboxed()?;
    let restrictions = Restrictions::in_force(settings, &Subject::default());
    // Each start of such a server warns already that nothing holds it.
    tools::read_only(settings, &[], &restrictions, &mut Vec::new())?;
    let relay = relay::terms(settings, &[], &[], Start::Eager, tools::grant(settings, &restrictions, None, false)?);
    let mut unsandboxed = Unsandboxed { set: Default::default(), carried: Vec::new(), relay };
    for (name, variable) in settings.variables().iter() {
        if let Variable::Set(value) = variable {
            unsandboxed.set.insert(name.clone(), value.clone());
        } else if *variable == Variable::Carried {
            unsandboxed.carried.push(name.clone());
        }
    }
    Ok(unsandboxed)
}

fn log(grants: &Grants) {
    if !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    for listed in grants.list() {
        debug!("{} {}, from {}", listed.kind, listed.value, listed.source);
    }
    for (path, why) in &grants.code.left_out {
        debug!("left out {}: {why}", path.display());
    }
}
