//! A server's identity: whatever decides which code runs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bulkhead_policy::{ServerName, Settings, VARIABLES, Variable, Variables};
use bulkhead_store::digest;
use serde::{Deserialize, Serialize};

use crate::dirs::Dirs;
use crate::discover::{Caller, Decisive, asks_for};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub digest: String,
    /// For people. It leaves out inline code, other arguments and variables' values, which may hold secrets.
    pub summary: String,
}

impl Identity {
    pub(crate) fn of(decisive: &Decisive, settings: &Settings, variables: &Variables, caller: &Caller) -> Self {
        let mut parts: Vec<Vec<u8>> = decisive.parts.iter().map(|part| part.clone().into_bytes()).collect();
        let mut summary = decisive.summary.clone();
        // No argument can hold a NUL, so none can pose as one of the parts that follow.
        for (name, value) in code_variables(settings, variables) {
            parts.push([b"\0", name.as_bytes(), b"=", value.as_bytes()].concat());
            summary += &format!(", with {name}");
        }
        if !settings.is_sandboxed() {
            // The real launcher runs, which any of an entry's variables may steer.
            for (name, _) in variables.iter().filter(|(_, variable)| **variable == Variable::Carried) {
                parts.push([b"\0", name.as_bytes()].concat());
            }
        }
        let depends_on_folder = if settings.is_sandboxed() {
            decisive.is_opaque && asks_for_working_folder(settings, caller)
        } else {
            decisive.is_opaque || decisive.is_package
        };
        if depends_on_folder {
            parts.push([b"\0", caller.cwd.as_os_str().as_bytes()].concat());
            summary += &format!(", in {}", caller.cwd.display());
        }
        Self { digest: digest(parts), summary }
    }

    /// The one that first used this table, if that can be read.
    pub(crate) fn bound_to(name: &ServerName, policy: &Path, dirs: &Dirs) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(dirs.binding(name, policy)).ok()?).ok()
    }

    /// A stored summary begins with the launcher and the package, or with `the image` and its name.
    pub(crate) fn package(&self) -> Option<String> {
        let rest = self.summary.strip_prefix("the image ").or(Some(self.summary.split_once(' ')?.1))?;
        rest.split([' ', ',']).next().map(str::to_owned)
    }
}

pub(crate) fn asks_for_working_folder(settings: &Settings, caller: &Caller) -> bool {
    settings.asked_project().is_some() || asks_for(&caller.cwd, settings, caller)
}

fn code_variables<'a>(settings: &'a Settings, variables: &'a Variables) -> BTreeMap<&'a String, &'a OsStr> {
    let mut all = BTreeMap::new();
    if !settings.is_sandboxed() {
        // It inherits them all. PATH differs from client to client, and the program that it led to counts already.
        for (name, value) in &settings.environment().variables {
            if VARIABLES.loads_code(name) && name != "PATH" && name != "HOME" {
                all.insert(name, value.as_os_str());
            }
        }
    }
    all.extend(variables.that_load_code());
    all
}
