//! Fixes that work when they are pasted.

use std::path::Path;

use crate::ceilings::{CEILINGS_PATH, Ceilings};
use crate::names::ServerName;
use crate::permission::{APPROVABLE_KEYS, Permission};
pub use crate::shell::word;

/// The command that gives a server these permissions.
pub fn allow_command(name: &ServerName, permissions: &[Permission]) -> String {
    command("allow", name, permissions)
}

fn command(verb: &str, name: &ServerName, permissions: &[Permission]) -> String {
    let arguments: Vec<String> = permissions.iter().map(Permission::arguments).collect();
    format!("bulkhead {verb} {} {}", word(name.to_string().as_ref()), arguments.join(" "))
}

/// Says how one server gets a further grant or limit.
#[derive(Clone, Default)]
pub struct Advice {
    /// `None` while it has no name yet.
    server: Option<ServerName>,
}

impl Advice {
    pub fn for_server(name: &ServerName) -> Self {
        Self { server: Some(name.clone()) }
    }

    pub fn permit(&self, permission: Permission) -> String {
        self.permit_after(None, permission)
    }

    /// `first` is a command that has to come before.
    pub fn permit_after(&self, first: Option<&str>, permission: Permission) -> String {
        match (&self.server, first) {
            (Some(name), None) => format!("run: {}", allow_command(name, &[permission])),
            (Some(name), Some(first)) => format!("run: {first} && {}", allow_command(name, &[permission])),
            (None, None) => format!("add to its flags: {}", permission.arguments()),
            (None, Some(first)) => format!("run: {first}\n  then add to its flags: {}", permission.arguments()),
        }
    }

    /// `key` is `read` or `write`.
    pub fn grant(&self, key: &str, path: &Path) -> String {
        self.permit(Permission::new(key, path.display()))
    }

    pub fn variable(&self, name: &str) -> String {
        self.permit(Permission::new("env", name))
    }

    /// For a key that takes `true`.
    pub fn turn_on(&self, key: &str) -> String {
        self.permit(Permission::new(key, true))
    }

    pub fn limit(&self, key: &str, value: &str) -> String {
        self.permit(Permission::new(key, value))
    }

    /// As [`Self::limit`], unless that command would be refused.
    pub fn limit_below(&self, ceilings: &Ceilings, key: &str, value: &str) -> String {
        match ceilings.check_permission(&Permission::new(key, value), Path::new("/")) {
            Ok(()) => self.limit(key, value),
            Err(_) => format!("ask the operator, since {value} is above the ceiling in {CEILINGS_PATH}"),
        }
    }

    pub fn set(&self, name: &str, value: &str) -> String {
        self.permit(Permission::new("set", format!("{name}={value}")))
    }

    /// The whole warning about an approval that does not apply.
    pub fn unused_approval(&self, permission: &Permission, why: &str) -> String {
        let mut warning = format!("your approval of `{permission}` is not applied: {why}");
        if !APPROVABLE_KEYS.contains(&permission.key.as_str()) {
            warning += "\n  correct or remove that key in approvals.toml, beside your policy";
        } else if let Some(name) = &self.server {
            warning += &format!("\n  to remove it, run: {}", command("revoke", name, std::slice::from_ref(permission)));
        }
        warning
    }
}
