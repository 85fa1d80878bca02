//! Where a package may come from: the registries in effect, and the rules that reach them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bulkhead_launchers::{Form, Launcher, Syntax};
use bulkhead_policy::proposals::{Install, NamedHost};
use bulkhead_policy::{Environment, Settings, Source, Variable, rule_for};
use bulkhead_store::{Ecosystem, Registry, Spec, Surroundings};

use super::caller::Caller;
use super::runtimes::RuntimeLocator;

type Variables = BTreeMap<String, String>;

pub struct Sources {
    pub registry: Registry,
    /// The variables by which the command takes its packages from elsewhere than the user would. They hold no login.
    pub chosen: Variables,
    pub hosts: Install,
}

pub struct Question<'a> {
    pub ecosystem: Ecosystem,
    pub packages: &'a [String],
    /// The registry variables that the command or its entry gives.
    pub given: &'a Variables,
    /// Variables that the caller may have only because the server's entry sets them, such as one that names an `.npmrc`.
    pub declared: &'a [&'a String],
    pub installer: &'a Path,
    pub runtime: Option<&'a Path>,
    pub is_for_bun: bool,
    /// The entry, or a pin.
    pub asked_by: Source,
}

fn names_further_settings(ecosystem: Ecosystem, variable: &str) -> bool {
    let names: &[&str] = match ecosystem {
        Ecosystem::Npm => {
            &["NPM_CONFIG_USERCONFIG", "NPM_CONFIG_GLOBALCONFIG", "NPM_CONFIG_PREFIX", "NPM_CONFIG_SCOPE"]
        }
        _ => &["UV_CONFIG_FILE", "UV_NO_INDEX", "UV_OVERRIDE", "UV_PROXY_INDEX", "UV_TOOL_DIR"],
    };
    names.contains(&variable.to_uppercase().as_str())
}

impl Sources {
    pub fn find(
        form: &Form,
        launcher: &Launcher,
        (program, locator): (&Path, &RuntimeLocator),
        settings: &Settings,
        caller: &Caller,
    ) -> Result<Self> {
        let ecosystem = launcher.syntax.ecosystem();
        let variables = settings.variables();
        let names = variables.iter().map(|(name, _)| name).filter(|name| ecosystem.is_registry_variable(name));
        let mut given: Variables = names.filter_map(|it| Some((it.clone(), variables.text(it)?.to_owned()))).collect();
        given.extend(form.variables.clone());
        let passed = variables.iter().filter(|(_, it)| matches!(it, Variable::Passed));
        let node = if ecosystem == Ecosystem::Npm { locator.find("node", caller).ok() } else { None };
        let node = node.and_then(|node| node.canonicalize().ok());
        let question = Question {
            ecosystem,
            packages: &form.packages,
            given: &given,
            declared: &passed.map(|(name, _)| name).collect::<Vec<_>>(),
            installer: program,
            runtime: node.as_deref(),
            is_for_bun: launcher.syntax == Syntax::Bun,
            asked_by: Source::Entry,
        };
        let mut sources = Self::of(&question, settings.environment(), caller)?;
        for (name, value) in variables.iter().filter_map(|(name, _)| Some((name, variables.text(name)?))) {
            // Other servers may use the same install.
            if settings.is_trusted() || variables.source(name) != Some(&Source::Entry) {
                sources.registry.offer_to_install_scripts(name, value);
            }
        }
        // An install has only the caller's own variables, and those that name a registry.
        let is_not_the_callers = |(_, variable): &(&String, &Variable)| !matches!(variable, Variable::Passed);
        for (name, _) in variables.iter().filter(is_not_the_callers) {
            if names_further_settings(ecosystem, name) {
                sources.registry.refuse(format!(
                    "the server is given {name}, which may choose where packages come from, and which an install does not get\n  \
                     put those settings into your own ~/.npmrc or ~/.config/uv/uv.toml, and remove the variable"
                ));
            }
        }
        if let Some(flag) = &form.settings_flag {
            sources.registry.refuse(format!(
                "{flag} may choose where packages come from, and the real launcher would not see that file\n  \
                 remove the flag, and give the file's full path in the entry's `env`, as npm_config_{}",
                flag.trim_start_matches('-')
            ));
        }
        if form.packages.is_empty() {
            let source = Source::BuiltIn;
            sources
                .hosts
                .usual_hosts
                .extend(launcher.hosts.iter().filter_map(|host| Some(source.gives(host.parse().ok()?))));
        }
        Ok(sources)
    }

    pub fn of(question: &Question, environment: &Environment, caller: &Caller) -> Result<Self> {
        let &Question { ecosystem, packages, given, declared, installer, runtime, is_for_bun, .. } = question;
        let texts =
            environment.variables.iter().filter_map(|(name, value)| Some((name.clone(), value.to_str()?.into())));
        let all: Variables = texts.collect();
        let find = |variables: &Variables, given: &Variables| {
            Registry::find(
                ecosystem,
                &Surroundings { home: &caller.home.path, variables, installer: Some(installer), runtime, is_for_bun },
                given,
            )
        };
        let own: Variables = all.clone().into_iter().filter(|(name, _)| !declared.contains(&name)).collect();
        let users = find(&own, &Variables::new())?;
        let mut registry = if given.is_empty() && own.len() == all.len() { users.clone() } else { find(&all, given)? };
        for (name, value) in &all {
            registry.offer_to_install_scripts(name, value);
        }

        let remote = packages.iter().flat_map(|text| match Spec::parse(ecosystem, text).source {
            bulkhead_store::Source::Remote(urls) => urls,
            _ => Vec::new(),
        });
        let has_users_credentials =
            if own.len() == all.len() { users.has_credentials() } else { registry.has_credentials() };
        let mut hosts = Install { has_users_credentials, ..Install::default() };
        for (url, is_registry) in
            registry.urls.iter().map(|url| (url.clone(), true)).chain(remote.map(|url| (url, false)))
        {
            let Some(rule) = rule_for(&url) else { continue };
            if is_registry && users.urls.contains(&url) {
                hosts.usual_hosts.push(Source::Caller.gives(rule.or_private()));
            } else {
                hosts.named_hosts.push(NamedHost { rule, source: question.asked_by.clone(), is_registry });
            }
        }
        Ok(Self { chosen: registry.changes_from(&users, ecosystem), hosts, registry })
    }
}
