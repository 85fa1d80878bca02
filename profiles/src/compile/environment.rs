//! The server's variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bulkhead_policy::{ENTRY_PREFIX, Sourced, Variable};
use bulkhead_shim::extension::ValueSource;

use super::opener;
use crate::builtin::SYSTEM_PATH;
use crate::discover::Invocation;
use crate::facts::Facts;
use crate::git::settings::SYSTEM_CONFIG;
use crate::layout::files::{Files, certificate_copy};
use crate::layout::{Area, Reason};
use crate::plan::TRUST_FILES;

#[derive(Default)]
pub struct Environment {
    /// As `NAME=value`.
    pub stated: Vec<String>,
    pub passed: Vec<String>,
    /// For those of the passed ones that are not in the caller's variable of that name.
    pub sources: BTreeMap<String, ValueSource>,
    /// Private folders that a variable names.
    pub folders: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Environment {
    fn pass(&mut self, source: ValueSource, name: String) {
        self.sources.insert(name.clone(), source);
        self.passed.push(name);
    }
}

pub fn compose(facts: &Facts, files: &Files) -> Environment {
    let mut environment = Environment::default();
    let mut variables = baseline(facts, files);
    for (name, Sourced { value: variable, .. }) in &facts.decision.variables {
        if let Some(folder) = facts.scratch_folders.get(name).filter(|folder| !files.view.lets_write(&folder.path)) {
            let is_private = matches!(files.view.around(&folder.path), Some((_, Area::Home | Area::Temporary)));
            if !is_private || !folder.links.is_empty() {
                environment.warnings.push(format!(
                    "{name} names a folder that the server cannot write, so it gets a private one\n  \
                     to use that folder, {}",
                    facts.advice.grant("write", &folder.path)
                ));
                continue;
            }
            environment.folders.push(folder.path.clone());
        }
        variables.insert(name.clone(), variable.clone());
    }
    for name in facts.decision.code.certificate_copies.keys() {
        variables.insert(name.clone(), Variable::Set(certificate_copy(name)));
    }
    if opener::is_given(facts) {
        variables.insert("BROWSER".into(), Variable::Set(opener::PROGRAM.into()));
    }
    if facts.decision.secrets.is_some() {
        for (path, names) in TRUST_FILES {
            variables.extend(names.iter().map(|&name| (name.to_owned(), Variable::Set(path.into()))));
        }
    }
    for (name, variable) in variables {
        match variable {
            Variable::InFile(path) => environment.pass(ValueSource::EnvFile(path), name),
            Variable::Set(value) | Variable::Inline(value) => environment.stated.push(format!("{name}={value}")),
            Variable::Template(text) => environment.stated.push(format!("{name}={}", fill(&text, facts, files))),
            Variable::Passed => environment.passed.push(name),
            Variable::Carried => environment.pass(ValueSource::Variable(format!("{ENTRY_PREFIX}{name}")), name),
            Variable::Moved(path) => environment.pass(ValueSource::File(path), name),
        }
    }
    environment
}

fn fill(template: &str, facts: &Facts, files: &Files) -> String {
    let shared = facts.shared.as_deref().unwrap_or(Path::new(""));
    template
        .replace("{code}", facts.code_id.as_deref().unwrap_or("own"))
        .replace("{shared}", &shared.to_string_lossy())
        .replace("{home}", &files.private_home.to_string_lossy())
}

fn baseline(facts: &Facts, files: &Files) -> BTreeMap<String, Variable> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    if let Some(image) = &facts.image {
        let own = image.variables.clone().into_iter().chain([("HOME".into(), text(&files.home))]);
        return own.map(|(name, value)| (name, Variable::Set(value))).collect();
    }
    let mut stated =
        vec![("PATH", search_path(facts, files)), ("HOME", text(&files.home)), ("USER", facts.caller.user.clone())];
    if files.view.shows(&facts.caller.home.path) {
        // HOME is the caller's own, which may be read-only, and whose caches other programs trust.
        stated.push(("XDG_CACHE_HOME", text(&files.private_home.join(".cache"))));
    }
    if facts.invocation.module.is_some() {
        // Or a file in a granted working directory could stand in for any module, under this server's identity.
        stated.push(("PYTHONSAFEPATH", "1".into()));
    }
    if facts.settings_files.contains_key(Path::new(SYSTEM_CONFIG)) {
        // A git that was built for /usr/local would look elsewhere.
        stated.push(("GIT_CONFIG_SYSTEM", SYSTEM_CONFIG.into()));
    }
    let for_git = if facts.git.is_some() { facts.decision.git_variables.as_slice() } else { &[] };
    let inherited = facts.decision.usual_variables.iter().chain(for_git);
    let stated = stated.into_iter().map(|(name, value)| (name.to_owned(), Variable::Set(value)));
    stated.chain(inherited.map(|name| (name.clone(), Variable::Passed))).collect()
}

/// The package's programs, the folders of the interpreter and its tools, then what the server can see of the caller's PATH.
fn search_path(facts: &Facts, files: &Files) -> String {
    let Invocation { first_on_path, binary_as_located, tools, .. } = &facts.invocation;
    let programs = [binary_as_located].into_iter().chain(tools.iter().map(|(tool, _)| &tool.path));
    let of_helpers = facts.decision.code.program_folders.iter().map(PathBuf::as_path);
    let own = programs.filter_map(|program| program.parent()).chain(of_helpers).filter(|folder| {
        !SYSTEM_PATH.map(Path::new).contains(folder) && files.view.reason_at(folder) != Some(Reason::System)
    });
    let opener = opener::is_given(facts).then_some(Path::new(opener::FOLDER));
    let own = first_on_path.as_deref().into_iter().chain(opener).chain(own);
    let visible = facts.caller.search_path.iter().map(PathBuf::as_path).filter(|folder| files.view.shows(folder));
    let mut folders: Vec<&str> = Vec::new();
    for folder in own.chain(visible).filter_map(Path::to_str).chain(SYSTEM_PATH) {
        if !folders.contains(&folder) && !folder.contains(':') {
            folders.push(folder);
        }
    }
    folders.join(":")
}
