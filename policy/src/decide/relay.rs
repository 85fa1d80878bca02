//! When the relay starts a server, what it observes, and whether it asks.

use std::time::Duration;

use crate::preset::Preset;
use crate::proposals::PresetProposal;
use crate::relay::{RelayTerms, Start, ToolGrants};
use crate::settings::Settings;

/// `usual_start` counts unless a layer or a preset names one.
pub fn terms(
    settings: &Settings,
    presets: &[&PresetProposal],
    offering: &[&Preset],
    usual_start: Start,
    tools: ToolGrants,
) -> RelayTerms {
    let start = settings.last(|layer| layer.start).or(presets.iter().find_map(|it| it.preset.start));
    let idle_stop = settings.last(|layer| layer.idle_stop).filter(|age| age.0 > 0);
    let mut offered_secrets = Vec::new();
    if settings.trust.is_trusted() {
        offered_secrets.extend(offering.iter().flat_map(|it| it.offer.clone()));
    }
    let has_browser = presets.iter().any(|it| it.preset.browser);
    let true_here = offering.iter().filter(|it| has_browser || !it.browser);
    let mut caveats: Vec<String> = true_here.filter_map(|it| it.caveat.clone()).collect();
    caveats.dedup();
    RelayTerms {
        is_on: settings.has_relay(),
        start: start.unwrap_or(usual_start),
        idle_stop: idle_stop.map(|age| Duration::from_secs(age.0)),
        observe: settings.last(|layer| layer.observe),
        may_ask: settings.last(|layer| layer.ask) != Some(false) && settings.ceilings.allow_questions(),
        has_fixed_resources: presets.iter().any(|it| it.preset.fixed_resources),
        offered_secrets,
        writes_offered_secrets: offering.iter().any(|it| it.writes_offer),
        caveats,
        tools,
        quiet_hosts: presets.iter().flat_map(|it| it.preset.quiet.clone()).collect(),
        sign_in_hosts: offering.iter().flat_map(|it| it.sign_in.clone()).collect(),
    }
}
