//! Proposes the files that a server needs in order to run: its binary's installation, its package and its dependencies.

mod node;
mod parts;
mod python;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_policy::Source;
use bulkhead_policy::proposals::{Code, CodeRole};
use bulkhead_settings::remote::BRIDGE;
use bulkhead_shim::program::{CannotRun, is_executable, own_path};
use bulkhead_store::image::PULLER;

use self::parts::Parts;
use super::caller::Caller;
use super::invocation::{Invocation, Script};
use crate::builtin::{SYSTEM, unversioned_name};
use crate::paths::{Found, Kind, read_small};
use crate::profile::Ecosystem;

const OTHER_SCRIPT_SUFFIXES: [&str; 6] = [".jar", ".sh", ".rb", ".pl", ".php", ".lua"];

/// Also returns what the code refers to in a way that is not to be believed, with the reason why it seems wanted.
pub fn propose(invocation: &Invocation, caller: &Caller) -> Result<(Code, Vec<(PathBuf, String)>)> {
    let mut parts = Parts { caller, proposed: Vec::new(), doubted: Vec::new() };
    add_programs(&mut parts, invocation)?;
    let mut roots = Vec::new();
    for script in &invocation.scripts {
        let root = add_script(&mut parts, script, invocation)?;
        if !script.is_on_path {
            roots.push(root);
        }
    }
    if invocation.profile.ecosystem == Some(Ecosystem::Python) && !invocation.is_bare_runtime {
        roots.extend(python::add_environment(&mut parts, invocation));
    }
    let code = Code {
        parts: parts.proposed,
        roots,
        takes_code: invocation.takes_code || invocation.is_bare_runtime,
        is_relative: invocation.is_relative,
        projects_copy: invocation.projects_copy.clone(),
    };
    Ok((code, parts.doubted))
}

fn add_programs(parts: &mut Parts, invocation: &Invocation) -> Result<()> {
    let (binary, caller) = (&invocation.binary, parts.caller);
    let is_claimed = caller.profiles.claiming(&binary.path).is_some();
    let chooser = if invocation.binary_is_callers { Source::Caller } else { Source::Entry };
    let role = if is_own_program(binary, caller) {
        CodeRole::Bulkhead
    } else if is_claimed {
        CodeRole::Runtime
    } else {
        CodeRole::Program
    };
    let source = parts.add(binary, role, &chooser);
    let is_interpreter = is_claimed || SYSTEM.interpreters.iter().any(|name| name == unversioned_name(&binary.path));
    let role = if is_interpreter { CodeRole::Runtime } else { CodeRole::Libraries };
    parts.add_installation(binary, &invocation.profile, role, &source);

    for (tool, profile) in &invocation.tools {
        parts.add(
            tool,
            if is_own_program(tool, caller) { CodeRole::Bulkhead } else { CodeRole::Runtime },
            &Source::Caller,
        );
        parts.add_installation(tool, profile, CodeRole::Runtime, &Source::Caller);
    }
    for helper in &invocation.helpers {
        // A binary names its own loader, and must not get to read a file by naming that.
        if !is_executable(&helper.path) {
            let path = helper.path.display();
            bail!(CannotRun::NotExecutable(format!(
                "{path} is not executable, so it cannot be a loader\n  reinstall the program"
            )));
        }
        parts.add(helper, CodeRole::Program, &source);
    }
    Ok(())
}

/// Returns its package's folder, or else the script itself.
fn add_script(parts: &mut Parts, script: &Script, invocation: &Invocation) -> Result<PathBuf> {
    let Script { found, package, is_on_path } = script;
    ensure!(
        found.kind == Kind::File || package.is_some(),
        "{} holds too much to be a server's package\n  name the script itself",
        found.path.display()
    );
    let chooser = if *is_on_path { Source::Caller } else { Source::Entry };
    let source = parts.add(found, CodeRole::Script { looks_like_code: looks_like_code(found) }, &chooser);
    if let Some(package) = package {
        parts.add(&Found::directory(&package.root), CodeRole::Package, &source);
    }
    let root = package.as_ref().map_or(&found.path, |package| &package.root);
    if invocation.profile.ecosystem == Some(Ecosystem::Node) {
        node::add_dependencies(parts, root, &source);
    }
    Ok(root.clone())
}

fn looks_like_code(found: &Found) -> bool {
    if found.kind != Kind::File {
        return ["package.json", "pyproject.toml", "__main__.py"].iter().any(|name| found.path.join(name).is_file());
    }
    let mut suffixes = SYSTEM.script_suffixes.iter().map(String::as_str).chain(OTHER_SCRIPT_SUFFIXES);
    suffixes.any(|suffix| found.path.to_string_lossy().ends_with(suffix))
        || is_executable(&found.path)
        || read_small(&found.path).is_some_and(|text| text.starts_with("#!"))
}

/// Under the hook they lie in a folder that no grant may reach.
fn is_own_program(found: &Found, caller: &Caller) -> bool {
    let is_at = |place: &Path| place == found.path;
    ["bulkhead", PULLER, BRIDGE].into_iter().filter(|name| found.path.ends_with(name)).any(|name| {
        own_path().is_ok_and(|own| is_at(&own.with_file_name(name)))
            || caller.dirs.program_copies().join(name).canonicalize().is_ok_and(|copy| is_at(&copy))
    })
}
