//! All that the user and the operator have said about one server. It never changes once it is made.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::advice::Advice;
use crate::ceilings::Ceilings;
use crate::environment::Environment;
use crate::file::Policy;
use crate::keys::Layer;
use crate::names::ServerName;
use crate::proposals::Access;
use crate::source::{Source, Sourced};
use crate::trust::Trust;
use crate::variables::{Variable, Variables};

#[derive(Clone, Default)]
pub struct Settings {
    /// `None` until discovery has found the default name.
    name: Option<ServerName>,
    pub(crate) policy: Rc<Policy>,
    flags: Layer,
    pub(crate) trust: Trust,
    pub(crate) ceilings: Ceilings,
    environment: Rc<Environment>,
    /// For each table that a server has used: what that server was.
    pub(crate) bound_tables: BTreeMap<ServerName, BoundTable>,
    variables: Variables,
}

#[derive(Clone)]
pub struct BoundTable {
    pub package: Option<String>,
    /// Of the identity.
    pub digest: String,
}

impl Settings {
    pub fn new(policy: Policy, flags: Layer, trust: Trust, ceilings: Ceilings, environment: Environment) -> Self {
        let (policy, environment) = (Rc::new(policy), Rc::new(environment));
        Self { policy, flags, trust, ceilings, environment, ..Self::default() }.with_variables()
    }

    /// The same with the table of this name as a further layer.
    pub fn named(&self, name: &ServerName, bound_tables: BTreeMap<ServerName, BoundTable>) -> Self {
        Self { name: Some(name.clone()), bound_tables, ..self.clone() }.with_variables()
    }

    fn with_variables(mut self) -> Self {
        let (mut variables, environment) = (Variables::default(), &*self.environment);
        for Sourced { value: layer, source } in self.layers() {
            for name in layer.env.iter().map(ToString::to_string) {
                let variable = match (environment.get(&name), environment.moved_file(&name)) {
                    (None, Some(file)) => Variable::Moved(file),
                    _ => Variable::Passed,
                };
                variables.insert(&name, source.gives(variable), environment);
            }
            for (name, value) in &layer.set {
                variables.insert(&name.to_string(), source.gives(Variable::Set(value.clone())), environment);
            }
        }
        for name in self.trust.untrusted.iter().flat_map(|entry| &entry.variables).map(ToString::to_string) {
            // What the policy sets, an entry that is not trusted cannot change.
            if !matches!(variables.get(&name), Some(Variable::Set(_))) {
                variables.insert(&name, Source::Entry.gives(Variable::Carried), environment);
            }
        }
        self.variables = variables;
        self
    }

    /// `[defaults]`, the server's table, and the flags.
    fn layers(&self) -> Vec<Sourced<&Layer>> {
        let mut layers = vec![Source::Defaults.gives(&self.policy.defaults)];
        if let Some(name) = &self.name
            && let Some(table) = self.policy.servers.get(name)
        {
            layers.push(Source::Table(name.clone()).gives(table));
        }
        layers.push(Source::Flag.gives(&self.flags));
        layers
    }

    /// The lists of all layers add up.
    pub(crate) fn list<T: Clone>(&self, key: fn(&Layer) -> &Vec<T>) -> Vec<Sourced<T>> {
        let mut all = Vec::new();
        for layer in self.layers() {
            all.extend(key(layer.value).iter().map(|item| layer.source.gives(item.clone())));
        }
        all
    }

    /// Of any other value, the last layer's counts.
    pub(crate) fn last<'a, T>(&'a self, key: impl Fn(&'a Layer) -> Option<T>) -> Option<T> {
        self.layers().iter().rev().find_map(|layer| key(layer.value))
    }

    pub(crate) fn other_tables(&self) -> impl Iterator<Item = (&ServerName, &Layer)> {
        self.policy.servers.iter().filter(|(name, _)| Some(*name) != self.name.as_ref())
    }

    /// What `read`, `write` and `hide` name, as it is typed, for discovery to resolve.
    pub fn asked_paths(&self) -> Vec<(Access, Sourced<PathBuf>)> {
        let mut paths = Vec::new();
        paths.extend(self.list(|layer| &layer.read).into_iter().map(|path| (Access::Read, path)));
        paths.extend(self.list(|layer| &layer.write).into_iter().map(|path| (Access::Write, path)));
        paths.extend(self.list(|layer| &layer.hide).into_iter().map(|path| (Access::Hide, path)));
        for (name, table) in self.other_tables() {
            let source = Source::OtherTable(name.clone());
            paths.extend(table.hide.iter().map(|path| (Access::Hide, source.gives(path.clone()))));
        }
        paths
    }

    /// The variables that `secret` names.
    pub fn secret_names(&self) -> Vec<String> {
        self.list(|layer| &layer.secret).iter().map(|binding| binding.value.variable.to_string()).collect()
    }

    /// Those that the layers and the entry give. Presets add to them later.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The tables whose restrictions this server may inherit. Discovery has to find out what they are bound to.
    pub fn tables_with_restrictions(&self) -> impl Iterator<Item = &ServerName> {
        let restricts = |table: &Layer| {
            !(table.deny.is_empty() && table.only.is_empty() && table.hide.is_empty())
                || table.min_release_age.is_some()
                || table.catalog == Some(false)
        };
        self.policy.servers.iter().filter(move |(_, table)| restricts(table)).map(|(name, _)| name)
    }

    pub fn has_table(&self) -> bool {
        self.name.as_ref().is_some_and(|name| self.policy.servers.contains_key(name))
    }

    pub fn profile(&self) -> Option<&str> {
        self.last(|layer| layer.profile.as_deref())
    }

    pub fn is_sandboxed(&self) -> bool {
        self.last(|layer| layer.sandbox).unwrap_or(true)
    }

    pub fn has_writable_code(&self) -> bool {
        self.last(|layer| layer.writable_code).unwrap_or(false)
    }

    /// Such as `[servers.notes]`.
    pub(crate) fn table(&self) -> String {
        self.name.as_ref().map_or_else(|| "[defaults]".into(), ServerName::table)
    }

    /// Such as `[servers.notes] in /home/me/.config/bulkhead/policy.toml`.
    pub(crate) fn table_and_file(&self) -> String {
        format!("{} in {}", self.table(), self.policy.path.display())
    }

    pub(crate) fn advice(&self) -> Advice {
        match &self.name {
            Some(name) if !self.trust.is_trusted() => Advice::for_untrusted(name, &self.policy.path),
            _ => Advice::default(),
        }
    }
}
