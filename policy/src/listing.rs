//! A decision as a flat list, for `explain` and for the log.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Serialize;

use crate::grants::{Grants, Limits, NetworkGrants};
use crate::source::Source;
use crate::variables::Variable;

/// The gate or the relay applies these while the server runs.
const LIVE_KINDS: [&str; 5] = ["allow", "deny", "install_allow", "tools", "deny_tools"];

/// A grant or a restriction. It has no variable's value.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ListedGrant {
    /// The policy's key for it, where there is one.
    pub kind: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Default)]
struct List(Vec<ListedGrant>);

impl List {
    fn add(&mut self, kind: &'static str, value: impl Display, source: &Source) {
        let value = value.to_string();
        if !self.0.iter().any(|listed| listed.kind == kind && listed.value == value) {
            self.0.push(ListedGrant { kind, value, source: source.clone() });
        }
    }

    fn add_network(&mut self, network: &NetworkGrants) {
        for rule in &network.allow {
            self.add("allow", &rule.value, &rule.source);
        }
        for rule in &network.deny {
            self.add("deny", &rule.value, &rule.source);
        }
        for port in &network.listen {
            self.add("listen", port.value, &port.source);
        }
    }
}

impl Grants {
    /// All that only a new sandbox can change, which is all but the hosts and the tools. It has no variable's value.
    pub fn fixed_at_launch(&self) -> BTreeSet<String> {
        let fixed = self.list().into_iter().filter(|it| !LIVE_KINDS.contains(&it.kind));
        let Limits { memory, cpus, pids, disk, .. } = self.limits;
        let rest = format!("{memory} {cpus:?} {pids} {disk} {}", self.has_writable_code);
        fixed.map(|it| format!("{} {}", it.kind, it.value)).chain([rest]).collect()
    }

    pub fn list(&self) -> Vec<ListedGrant> {
        let mut list = List::default();
        for grant in &self.paths {
            list.add(if grant.writable { "write" } else { "read" }, grant.found.path.display(), &grant.source);
        }
        for hidden in &self.hidden {
            list.add("hide", hidden.value.path.display(), &hidden.source);
        }
        for part in &self.code.parts {
            let path = &part.value.path;
            if !self.code.parts.iter().any(|wider| wider.value.path != *path && wider.value.holds(path)) {
                list.add("code", path.display(), &part.source);
            }
        }
        for program in &self.code.programs {
            list.add("program", &program.value, &program.source);
        }
        if let Some(source) = &self.browser {
            list.add("browser", "headless", source);
        }
        for (name, variable) in &self.variables {
            let is_stated = matches!(variable.value, Variable::Set(_) | Variable::Inline(_) | Variable::Template(_));
            list.add(if is_stated { "set" } else { "env" }, name, &variable.source);
        }
        for name in self.usual_variables.iter().filter(|name| !self.variables.contains_key(*name)) {
            list.add("env", name, &Source::BuiltIn);
        }
        list.add_network(&self.network);
        if let Some(secrets) = &self.secrets {
            for binding in &secrets.bindings {
                list.add("secret", format!("{}@{}", binding.value.0, binding.value.1), &binding.source);
            }
            for rule in &secrets.only {
                list.add("only", &rule.value, &rule.source);
            }
            for host in &secrets.guarded {
                list.add("other_credentials", format!("refused at {}", host.value), &host.source);
            }
            for file in &secrets.certificates {
                list.add("gate_trusts", file.value.display(), &file.source);
            }
        }
        for names in &self.relay.tools.allow {
            list.add("tools", names.value.join(","), &names.source);
        }
        for name in &self.relay.tools.deny {
            list.add("deny_tools", &name.value, &name.source);
        }
        for name in &self.syscalls {
            list.add("syscalls", &name.value, &name.source);
        }
        for rule in self.install.iter().flat_map(|install| &install.network.allow) {
            list.add("install_allow", &rule.value, &rule.source);
        }
        list.0
    }
}
