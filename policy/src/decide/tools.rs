//! Which tools a server may list and be called for, whether they are pinned, and what `read_only` comes to.

use bulkhead_egress::injection::Only;

use super::presets::package_of;
use super::restrictions::{Restrictions, narrow};
use crate::grants::SecretGrants;
use crate::preset::ReadOnly;
use crate::proposals::PresetProposal;
use crate::refusal::{Refusal, RefusalCode};
use crate::relay::ToolGrants;
use crate::settings::Settings;
use crate::source::{Source, Sourced};
use crate::variables::{Variable, Variables};

/// The catalog's rules, if `read_only` is on. They only restrict, so they count even where the entry's grants do not.
pub fn read_only<'a>(
    settings: &Settings,
    presets: &'a [PresetProposal],
    restrictions: &Restrictions,
    warnings: &mut Vec<String>,
) -> Result<Option<Sourced<&'a ReadOnly>>, Refusal> {
    let mut asked = restrictions.inherited(|table| table.read_only);
    asked.extend(settings.each(|layer| layer.read_only).pop());
    let Some(Sourced { source, .. }) = asked.into_iter().find(|it| it.value) else { return Ok(None) };
    let entry = presets.iter().find(|preset| package_of(preset).is_some());
    if let Some(rules) = entry.and_then(|entry| Some(entry.source.gives(entry.preset.read_only.as_ref()?))) {
        return Ok(Some(rules));
    }
    let message = format!("`read_only` is set by {source}, but the catalog has no such rules for this server");
    let fix = format!(
        "name the tools that only read: put `tools = [...]` and `read_only = false` under {}",
        settings.table()
    );
    if source != Source::Defaults {
        return Err(Refusal::new(RefusalCode::Invalid, message, fix));
    }
    warnings.push(format!("{message}, so it can still write\n  {fix}"));
    Ok(None)
}

pub fn grant(
    settings: &Settings,
    restrictions: &Restrictions,
    read_only: Option<&Sourced<&ReadOnly>>,
    is_usually_pinned: bool,
) -> Result<ToolGrants, Refusal> {
    let ceilings = &settings.ceilings;
    let mut allow = settings.each(|layer| layer.tools.clone());
    allow.extend(restrictions.inherited(|table| table.tools.clone()));
    allow.extend(ceilings.tools.clone().map(|list| Source::Ceilings.gives(list)));
    let mut denied = settings.each(|layer| Some(layer.deny_tools.clone()));
    denied.extend(restrictions.inherited(|table| Some(table.deny_tools.clone())));
    denied.push(Source::Ceilings.gives(ceilings.deny_tools.clone()));
    if let Some(Sourced { value: rules, source }) = read_only {
        allow.extend(rules.tools.clone().map(|list| source.gives(list)));
        denied.push(source.gives(rules.deny_tools.clone()));
    }
    let mut deny = Vec::new();
    for Sourced { value: names, source } in denied {
        deny.extend(names.into_iter().map(|name| source.gives(name)));
    }

    let asked = settings.last(|layer| layer.pin_tools);
    ceilings.check_pins(asked)?;
    let are_pinned = asked.unwrap_or(is_usually_pinned);
    Ok(ToolGrants {
        allow,
        deny,
        are_pinned,
        are_pins_required: asked == Some(true) || are_pinned && ceilings.require_pins(),
        may_unpin: !ceilings.require_pins(),
        logs_content: settings.last(|layer| layer.log_content) == Some(true),
    })
}

pub fn set_switches(rules: &Sourced<&ReadOnly>, settings: &Settings, variables: &mut Variables) {
    for (name, value) in &rules.value.set {
        variables.insert(&name.to_string(), rules.source.gives(Variable::Set(value.clone())), settings.environment());
    }
}

pub fn narrow_requests(
    Sourced { value: rules, source }: &Sourced<&ReadOnly>,
    secrets: Option<&mut SecretGrants>,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    if rules.only.is_empty() {
        return Ok(());
    }
    let Some(secrets) = secrets else {
        warnings
            .push("`read_only` limits its tools, but not its requests, since the gate injects no token for it".into());
        return Ok(());
    };
    for host in secrets.bindings.iter().map(|binding| binding.value.1.clone().public_only()) {
        let for_host = |rule: &String| rule.replacen(" /", &format!(" {host}/"), 1).parse::<Only>();
        let only: Vec<Only> = rules.only.iter().map(for_host).collect::<Result<_, _>>().map_err(|_| {
            let message = format!("a rule under `read_only.only` in {source} cannot be read");
            Refusal::new(RefusalCode::Invalid, message, "write methods, a space and a path, such as GET,HEAD /api/*")
        })?;
        if !narrow(&mut secrets.only, &only, &host, source) {
            let message = format!("its `only` and `read_only` leave no request to {host}");
            return Err(Refusal::new(RefusalCode::Invalid, message, "remove one of the two"));
        }
    }
    Ok(())
}
