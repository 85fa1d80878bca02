//! Where a package may come from: the registries in effect, and the rules that reach them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bulkhead_egress::Rule;
use bulkhead_launchers::{Form, Launcher, Syntax};
use bulkhead_store::{Ecosystem, Registry, Source, Spec, Surroundings};

use super::{Caller, Toolbox};
use crate::policy::preset::rule_for;
use crate::policy::{Settings, Variable};

type Variables = BTreeMap<String, String>;

pub struct Sources {
    pub registry: Registry,
    /// The variables by which the command takes its packages from elsewhere than the user would. They hold no login.
    pub chosen: Variables,
    /// For the user's own registries.
    pub usual: Vec<Rule>,
    /// For the hosts that the command names.
    pub named: Vec<Rule>,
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
        (program, toolbox): (&Path, &Toolbox),
        settings: &Settings,
        caller: &Caller,
    ) -> Result<Self> {
        let ecosystem = launcher.syntax.ecosystem();
        let names = settings.variables.keys().filter(|name| ecosystem.is_registry_variable(name));
        let mut given: Variables =
            names.filter_map(|it| Some((it.clone(), settings.variable(it)?.into_string().ok()?))).collect();
        given.extend(form.variables.clone());
        let passed = settings.variables.iter().filter(|(_, it)| matches!(it, Variable::Passed));
        let node = if ecosystem == Ecosystem::Npm { toolbox.find("node", caller).ok() } else { None };
        let node = node.and_then(|node| node.canonicalize().ok());
        let question = Question {
            ecosystem,
            packages: &form.packages,
            given: &given,
            declared: &passed.map(|(name, _)| name).collect::<Vec<_>>(),
            installer: program,
            runtime: node.as_deref(),
            is_for_bun: launcher.syntax == Syntax::Bun,
        };
        let mut sources = Self::of(&question, caller)?;
        // An install has only the caller's own variables, and those that name a registry.
        let is_not_the_callers = |(_, variable): &(&String, &Variable)| !matches!(variable, Variable::Passed);
        for (name, _) in settings.variables.iter().filter(is_not_the_callers) {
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
        sources
            .usual
            .extend(launcher.hosts.iter().filter_map(|host| host.parse().ok()).filter(|_| form.packages.is_empty()));
        if settings.distrusted {
            sources.named.retain(Rule::is_for_a_public_name);
        } else {
            let is_registry =
                |rule: &Rule| sources.registry.urls.iter().any(|url| rule_for(url).as_ref() == Some(rule));
            sources.named =
                sources.named.iter().cloned().map(|it| if is_registry(&it) { it.or_private() } else { it }).collect();
        }
        Ok(sources)
    }

    pub fn of(question: &Question, caller: &Caller) -> Result<Self> {
        let &Question { ecosystem, packages, given, declared, installer, runtime, is_for_bun } = question;
        let texts =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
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
        let registry = if given.is_empty() && own.len() == all.len() { users.clone() } else { find(&all, given)? };

        let remote = packages.iter().flat_map(|text| match Spec::parse(ecosystem, text).source {
            Source::Remote(urls) => urls,
            _ => Vec::new(),
        });
        let (usual, named): (Vec<String>, Vec<String>) =
            registry.urls.iter().cloned().partition(|it| users.urls.contains(it));
        Ok(Self {
            chosen: registry.changes_from(&users, ecosystem),
            usual: usual.iter().filter_map(|url| rule_for(url)).map(Rule::or_private).collect(),
            named: named.into_iter().chain(remote).filter_map(|url| rule_for(&url)).collect(),
            registry,
        })
    }
}
