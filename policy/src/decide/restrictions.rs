//! `deny`, `only`, `hide`, `min_release_age` and the rules for tools. They follow a package under any name, or an entry
//! could shed them by calling itself something else.

use std::path::PathBuf;

use bulkhead_egress::Rule;
use bulkhead_egress::injection::Only;
use tracing::debug;

use crate::builtin::VARIABLES;
use crate::grants::{NetworkGrants, SecretGrants};
use crate::keys::Layer;
use crate::names::ServerName;
use crate::permission::Permission;
use crate::proposals::{Access, Subject};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};
use crate::variables::Variables;

pub struct Restrictions<'a> {
    settings: &'a Settings,
    /// The other tables that are for the same code.
    inherited: Vec<(&'a ServerName, &'a Layer)>,
}

/// Discovery needs this early, since the age is a part of a pin's name.
pub fn min_release_age_seconds(settings: &Settings, subject: &Subject) -> Option<u64> {
    let own = settings.last(|layer| layer.min_release_age);
    let inherited = Restrictions::in_force(settings, subject).inherited;
    let ages = own.into_iter().chain(inherited.iter().filter_map(|(_, table)| table.min_release_age));
    ages.chain(settings.ceilings.min_release_age).map(|age| age.0).max().filter(|seconds| *seconds > 0)
}

/// What a start of this code would deny and hide, apart from its flags. No approval lifts these.
pub fn deny_and_hide(settings: &Settings, subject: &Subject) -> (Vec<Sourced<Rule>>, Vec<Sourced<PathBuf>>) {
    let restrictions = Restrictions::in_force(settings, subject);
    let mut hide = Vec::new();
    for (access, path) in settings.asked_paths() {
        if access == Access::Hide && restrictions.apply_from(&path.source) {
            hide.push(path);
        }
    }
    (restrictions.deny(), hide)
}

/// Whoever has written a table for a trusted entry has said all about it there. An untrusted one picks its own name.
fn inherits(settings: &Settings) -> bool {
    settings.last(|layer| layer.inherit).unwrap_or(!settings.has_table() || !settings.trust.is_trusted())
}

/// Whether what other tables say about a token holds for this server, whichever package it runs. An untrusted entry could
/// otherwise get the same token by starting another server of the catalog's.
pub fn follows_tokens(settings: &Settings) -> bool {
    inherits(settings) && !settings.trust.is_trusted() && !settings.has_table()
}

/// A table that no server has used yet can be told only by its name, as `github` for `@maker/server-github`.
fn is_for(name: &ServerName, subject: &Subject, settings: &Settings) -> bool {
    if let Some(bound) = settings.bound_tables.get(name) {
        return bound.digest == subject.digest
            || bound.package.as_ref().is_some_and(|it| subject.packages.contains(it));
    }
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
        words.filter(|word| !["", "mcp", "server"].contains(&word.as_str())).collect()
    };
    let own = words(&name.to_string());
    // A URL or `github:user/repository` is no package's name.
    let is_in = |package: &String| !package.contains(':') && own.iter().all(|word| words(package).contains(word));
    !own.is_empty() && subject.packages.iter().any(is_in)
}

impl<'a> Restrictions<'a> {
    pub fn in_force(settings: &'a Settings, subject: &Subject) -> Self {
        let mut inherited = Vec::new();
        if inherits(settings) {
            inherited.extend(settings.other_tables().filter(|(name, _)| is_for(name, subject, settings)));
        }
        Self { settings, inherited }
    }

    pub fn apply_from(&self, source: &Source) -> bool {
        let Source::OtherTable(name) = source else { return true };
        self.inherited.iter().any(|(own, _)| *own == name)
    }

    pub fn deny(&self) -> Vec<Sourced<Rule>> {
        let mut deny = self.settings.list(|layer| &layer.deny);
        for (name, table) in &self.inherited {
            let source = Source::OtherTable((*name).clone());
            deny.extend(table.deny.iter().map(|rule| source.gives(rule.clone())));
        }
        deny.extend(self.settings.ceilings.deny.iter().map(|rule| Source::Ceilings.gives(rule.clone())));
        deny
    }

    /// The value of each inherited table that has one.
    pub fn inherited<T>(&self, key: impl Fn(&Layer) -> Option<T>) -> Vec<Sourced<T>> {
        let sourced =
            |(name, table): &(&ServerName, &Layer)| Some(Source::OtherTable((*name).clone()).gives(key(table)?));
        self.inherited.iter().filter_map(sourced).collect()
    }

    pub fn keep_catalog_out(&self) -> bool {
        let by_other_table = self.inherited.iter().any(|(_, table)| table.catalog == Some(false));
        self.settings.last(|layer| layer.catalog) == Some(false) || by_other_table && !self.settings.trust.is_trusted()
    }

    /// Applies the `only` of other tables, and tells the user of all that is inherited.
    pub fn narrow_requests(
        &self,
        mut secrets: Option<SecretGrants>,
        variables: &Variables,
        network: &mut NetworkGrants,
        warnings: &mut Vec<String>,
    ) -> Result<Option<SecretGrants>, Refusal> {
        let fix = format!("to go without them, {}", self.settings.advice().permit(Permission::new("inherit", false)));
        let follows_tokens = follows_tokens(self.settings);
        let holds_a_token = variables.iter().any(|(name, _)| VARIABLES.names_a_secret(name) && variables.gives(name));
        for (name, table) in self.settings.other_tables() {
            let source = Source::OtherTable(name.clone());
            let is_inherited = self.apply_from(&source);
            // A guess by the name is not enough to cut a trusted entry off from a host.
            let is_certain = self.settings.bound_tables.contains_key(name) || !self.settings.trust.is_trusted();
            // Nothing tells which package such a table is for, but it does say what a token for its host may do.
            let is_unused = inherits(self.settings) && !self.settings.bound_tables.contains_key(name);
            let restricts = !table.deny.is_empty() || !table.hide.is_empty() || table.min_release_age.is_some();
            let mut applies = is_inherited && (restricts || table.restricts_tools());
            for host in hosts_of(&table.only) {
                let must_be_checked = is_inherited && is_certain && may_reach(network, &host)
                    || follows_tokens && holds_a_token && catalog_allows(network, &host);
                match secrets.as_mut().filter(|secrets| has_secret_for(secrets, &host)) {
                    Some(secrets) if is_inherited || is_unused || follows_tokens => {
                        if !narrow(&mut secrets.only, &table.only, &host, &source) {
                            let message = format!("its `only` and that of {} leave no request to {host}", name.table());
                            return Err(Refusal::new(RefusalCode::Invalid, message, fix));
                        }
                        applies = true;
                    }
                    // With no secret for it, the gate cannot see the requests to that host.
                    None if must_be_checked => {
                        network.deny.push(source.gives(host));
                        applies = true;
                    }
                    _ => {}
                }
            }
            if applies {
                debug!("the restrictions of {} apply too", name.table());
                warnings.push(format!("the restrictions of {} apply to this server too\n  {fix}", name.table()));
            }
        }
        Ok(secrets)
    }
}

fn hosts_of(rules: &[Only]) -> Vec<Rule> {
    let mut hosts = Vec::new();
    for rule in rules {
        if !hosts.iter().any(|host| is_same_host(host, &rule.host)) {
            hosts.push(rule.host.clone().public_only());
        }
    }
    hosts
}

pub fn is_same_host(one: &Rule, other: &Rule) -> bool {
    let (one, other) = (one.clone().public_only(), other.clone().public_only());
    one.includes(&other) && other.includes(&one)
}

fn may_reach(network: &NetworkGrants, host: &Rule) -> bool {
    let mut allowed = network.allow.iter().map(|rule| rule.value.clone().public_only());
    allowed.any(|rule| rule.includes(host) || host.includes(&rule))
}

fn catalog_allows(network: &NetworkGrants, host: &Rule) -> bool {
    network.allow.iter().any(|rule| matches!(rule.source, Source::Catalog(_)) && is_same_host(&rule.value, host))
}

fn has_secret_for(secrets: &SecretGrants, host: &Rule) -> bool {
    secrets.bindings.iter().any(|binding| is_same_host(&binding.value.1, host))
}

/// Keeps those requests to `host` that both lists allow. Returns whether any is left.
pub fn narrow(own: &mut Vec<Sourced<Only>>, other: &[Only], host: &Rule, source: &Source) -> bool {
    let (for_host, for_others): (Vec<_>, Vec<_>) = own.drain(..).partition(|rule| is_same_host(&rule.value.host, host));
    *own = for_others;
    let before = own.len();
    for rule in other.iter().filter(|rule| is_same_host(&rule.host, host)) {
        if for_host.is_empty() {
            own.push(source.gives(rule.clone()));
        }
        own.extend(for_host.iter().filter_map(|it| rule.intersection(&it.value)).map(|both| source.gives(both)));
    }
    own.len() > before
}
