//! All that the user and the operator have said about one server. It never changes once it is made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::advice::Advice;
use crate::approvals::{Approvals, Grantee};
use crate::ceilings::Ceilings;
use crate::environment::Environment;
use crate::file::Policy;
use crate::keys::Layer;
use crate::names::ServerName;
use crate::path::Kind;
use crate::permission::Permission;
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
    /// Empty until the server's identity is known.
    approved: Layer,
    /// What the user has answered with `deny`.
    pub(crate) denied: Vec<Permission>,
    /// About the approvals that cannot be applied.
    pub(crate) warnings: Vec<String>,
    /// Whether the command has `--mcp`.
    pub(crate) serves_mcp: bool,
    /// Whether it is only started to list its tools, as a version that the user has yet to accept is.
    pub(crate) is_preview: bool,
    pub(crate) trust: Trust,
    pub(crate) ceilings: Ceilings,
    environment: Rc<Environment>,
    /// For each table that a server has used: what that server was.
    pub(crate) bound_tables: BTreeMap<ServerName, BoundTable>,
    /// Those that the command itself sets, as `env A=b` does.
    commands_variables: Vec<(String, String)>,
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

    pub fn with_commands_variables(&self, commands_variables: Vec<(String, String)>) -> Self {
        Self { commands_variables, ..self.clone() }.with_variables()
    }

    /// For a command that comes from a file which the entry only names. Its words then earn it nothing.
    pub fn distrusting_command(&self) -> Self {
        Self { trust: Trust { is_command_from_file: true, ..self.trust.clone() }, ..self.clone() }
    }

    pub fn is_trusted(&self) -> bool {
        self.trust.is_trusted()
    }

    pub fn serving_mcp(self, serves_mcp: bool) -> Self {
        Self { serves_mcp, ..self }
    }

    pub fn previewing(self, is_preview: bool) -> Self {
        Self { is_preview, ..self }
    }

    pub fn forbids_install_scripts(&self) -> bool {
        self.ceilings.forbid_install_scripts()
    }

    /// Whether a first install takes versions that are a day old where it can. Any `min_release_age` ends that, 0 too.
    pub fn prefers_older_releases(&self) -> bool {
        self.serves_mcp && self.last(|layer| layer.min_release_age).is_none()
    }

    /// `identity` is a digest, and `command` its summary.
    pub fn grantee(&self, name: &ServerName, identity: &str, command: &str, folder: &Path) -> Grantee {
        let (name, trusted) = (name.clone(), self.trust.untrusted.is_none());
        Grantee {
            name,
            command: command.into(),
            identity: identity.into(),
            trusted,
            folder: folder.into(),
            policy: self.policy.path.clone(),
        }
    }

    /// The same with the user's answers as a last layer. `for_session` are those that end with the relay. An answer that
    /// the ceilings have come to forbid is left out, since the server ran without it before.
    pub fn approved(&self, grantee: &Grantee, approvals: &Approvals, for_session: &[Permission]) -> Self {
        let mut settings = self.clone();
        let own = || approvals.all.iter().filter(|approval| approval.holds_for(grantee));
        settings.denied = own().flat_map(|approval| approval.denied()).collect();
        for permission in own().flat_map(|approval| approval.allowed()).chain(for_session.iter().cloned()) {
            let outcome = match self.ceilings.check_permission(&permission, &grantee.folder) {
                Ok(()) => permission.add_to(&mut settings.approved),
                Err(refusal) => Err(refusal.message),
            };
            if let Err(why) = outcome {
                settings.warnings.push(self.advice().unused_approval(&permission, &why));
            }
        }
        settings.with_variables()
    }

    /// For the install of a pin, which knows its server's name but not its identity.
    pub fn with_approved_install_hosts(mut self, approvals: &Approvals) -> Self {
        let own = approvals.all.iter().filter(|it| self.name.as_ref().is_some_and(|name| it.is_for_trusted(name)));
        for permission in own.flat_map(|approval| approval.allowed()).filter(|it| it.key == "install_allow") {
            if self.ceilings.check_permission(&permission, Path::new("/")).is_ok() {
                let _ = permission.add_to(&mut self.approved);
            }
        }
        self
    }

    /// Such an approval changes which code runs. So it has to be given to the settings from before the identity.
    pub fn with_project_code_from(&self, approved: &Self) -> Option<Self> {
        approved.approved.project_code?;
        let mut settings = self.clone();
        settings.flags.project_code = approved.approved.project_code;
        Some(settings)
    }

    fn with_variables(mut self) -> Self {
        let (mut variables, environment) = (Variables::default(), &*self.environment);
        let passed: Vec<String> = self.layers().iter().flat_map(|it| &it.value.env).map(ToString::to_string).collect();
        for Sourced { value: layer, source } in self.layers() {
            for name in layer.env.iter().map(ToString::to_string) {
                // A server that gets NAME_FILE itself means to read that file itself.
                let may_be_anywhere = self.trust.is_trusted() && !passed.contains(&format!("{name}_FILE"));
                let file =
                    if may_be_anywhere { environment.file_for_server(&name) } else { environment.moved_file(&name) };
                let variable = match (environment.get(&name), file) {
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
        for (name, value) in &self.commands_variables {
            if self.trust.is_trusted() || !matches!(variables.get(name), Some(Variable::Set(_))) {
                variables.insert(name, Source::Entry.gives(Variable::Inline(value.clone())), environment);
            }
        }
        self.variables = variables;
        self
    }

    /// `[defaults]`, the server's table, the flags, and the approvals.
    fn layers(&self) -> Vec<Sourced<&Layer>> {
        let mut layers = vec![Source::Defaults.gives(&self.policy.defaults)];
        if let Some(name) = &self.name
            && let Some(table) = self.policy.servers.get(name)
        {
            layers.push(Source::Table(name.clone()).gives(table));
        }
        layers.push(Source::Flag.gives(&self.flags));
        layers.push(Source::Approval.gives(&self.approved));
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

    /// The value of each layer that has one.
    pub(crate) fn each<T>(&self, key: impl Fn(&Layer) -> Option<T>) -> Vec<Sourced<T>> {
        self.layers().iter().filter_map(|layer| Some(layer.source.gives(key(layer.value)?))).collect()
    }

    /// Of any other value, the last layer's counts.
    pub(crate) fn last<'a, T>(&'a self, key: impl Fn(&'a Layer) -> Option<T>) -> Option<T> {
        self.layers().iter().rev().find_map(|layer| key(layer.value))
    }

    pub(crate) fn other_tables(&self) -> impl Iterator<Item = (&ServerName, &Layer)> {
        self.policy.servers.iter().filter(|(name, _)| Some(*name) != self.name.as_ref())
    }

    /// What `read`, `write`, `socket` and `hide` name, as it is typed, for discovery to resolve.
    pub fn asked_paths(&self) -> Vec<(Access, Sourced<PathBuf>)> {
        let mut paths = Vec::new();
        paths.extend(self.list(|layer| &layer.read).into_iter().map(|path| (Access::Read, path)));
        paths.extend(self.list(|layer| &layer.write).into_iter().map(|path| (Access::Write, path)));
        paths.extend(self.list(|layer| &layer.socket).into_iter().map(|path| (Access::Write, path)));
        paths.extend(self.list(|layer| &layer.hide).into_iter().map(|path| (Access::Hide, path)));
        for (name, table) in self.other_tables() {
            let source = Source::OtherTable(name.clone());
            paths.extend(table.hide.iter().map(|path| (Access::Hide, source.gives(path.clone()))));
        }
        paths
    }

    /// What `socket` names, as it is typed.
    pub fn asked_sockets(&self) -> Vec<PathBuf> {
        self.list(|layer| &layer.socket).into_iter().map(|path| path.value).collect()
    }

    /// What `create_folder` and `create_file` name, as it is typed.
    pub fn paths_to_create(&self) -> Vec<(Kind, Sourced<PathBuf>)> {
        let mut paths = Vec::new();
        paths.extend(self.list(|layer| &layer.create_folder).into_iter().map(|path| (Kind::Directory, path)));
        paths.extend(self.list(|layer| &layer.create_file).into_iter().map(|path| (Kind::File, path)));
        paths
    }

    /// What the layers say of `project`. Of `read` and `write`, an approval gives the more.
    pub fn asked_project(&self) -> Option<Sourced<Access>> {
        let mut asked: Option<Sourced<Access>> = None;
        for Sourced { value: layer, source } in self.layers() {
            let may_write = asked.as_ref().is_some_and(|access| access.value == Access::Write);
            if let Some(access) = layer.project
                && !(source == Source::Approval && may_write)
            {
                asked = Some(source.gives(access.into()));
            }
        }
        asked
    }

    pub fn asked_programs(&self) -> Vec<Sourced<String>> {
        self.list(|layer| &layer.program)
    }

    /// `None` leaves it to the catalog.
    pub fn asks_for_browser(&self) -> Option<bool> {
        self.last(|layer| layer.browser)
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
                || table.restricts_tools()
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

    pub fn has_relay(&self) -> bool {
        self.serves_mcp && self.last(|layer| layer.relay) != Some(false)
    }

    pub fn has_writable_code(&self) -> bool {
        self.last(|layer| layer.writable_code).unwrap_or(false)
    }

    /// Such as `[servers.notes]`.
    pub(crate) fn table(&self) -> String {
        self.name.as_ref().map_or_else(|| "[defaults]".into(), ServerName::table)
    }

    pub fn advice(&self) -> Advice {
        self.name.as_ref().map(Advice::for_server).unwrap_or_default()
    }
}
