//! A server can read its own code. So an entry that is not trusted must not get at files by calling them its code.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_shim::program::is_executable;

use super::invocation::Script;
use super::paths::{Kind, read_small};
use super::{Facts, Found, is_protected};
use crate::builtin::SYSTEM;
use crate::policy::ServerName;

const SHELL_SUFFIXES: [&str; 5] = [".sh", ".rb", ".pl", ".php", ".lua"];

/// Being its script would also lift a mask on a file.
pub fn refuse_what_is_no_code(facts: &Facts) -> Result<()> {
    for Script { found, .. } in facts.invocation.scripts.iter().filter(|script| !script.is_on_path) {
        let suffixes = SYSTEM.script_suffixes.iter().map(String::as_str).chain(SHELL_SUFFIXES);
        let has_suffix = suffixes.into_iter().any(|suffix| found.path.to_string_lossy().ends_with(suffix));
        let is_program =
            || is_executable(&found.path) || read_small(&found.path).is_some_and(|it| it.starts_with("#!"));
        let has_manifest =
            ["package.json", "pyproject.toml", "__main__.py"].iter().any(|it| found.path.join(it).is_file());
        let is_code = if found.kind == Kind::File { has_suffix || is_program() } else { has_manifest };
        let is_in_a_grant = facts.grants.iter().any(|grant| found.path.starts_with(&grant.found.path));
        ensure!(
            (is_code || is_in_a_grant) && !is_protected(&found.path, &facts.caller.home.path),
            "{} does not look like code, and the entry is not trusted\n  give the script a name such as server.js",
            found.path.display()
        );
    }
    Ok(())
}

/// Code from outside the working project may run only alone, so that nothing of the entry's author runs beside it.
/// `loads_code` says whether the entry has a variable such as `NODE_OPTIONS`.
pub fn refuse_foreign_code(facts: &Facts, name: &ServerName, loads_code: bool) -> Result<()> {
    let (caller, invocation) = (&facts.caller, &facts.invocation);
    let project = caller.project();
    let visible: Vec<&Found> = facts.system.iter().chain(facts.grants.iter().map(|grant| &grant.found)).collect();
    let is_foreign = |path: &Path| {
        !project.is_some_and(|root| path.starts_with(root)) && !visible.iter().any(|it| path.starts_with(&it.path))
    };
    let named: Vec<&Script> = invocation.scripts.iter().filter(|script| !script.is_on_path).collect();
    let root_of = |script: &&Script| script.package.as_ref().map_or(script.found.path.clone(), |it| it.root.clone());
    let mut roots: Vec<PathBuf> = named.iter().map(root_of).collect();
    // A venv brings the project around it.
    let venv = invocation.binary_as_located.ancestors().nth(2).filter(|it| it.join("pyvenv.cfg").exists());
    let is_on_path = invocation.scripts.iter().any(|script| script.is_on_path);
    roots.extend(venv.filter(|_| !is_on_path).and_then(Path::parent).map(Path::to_owned));
    let Some(foreign) = roots.iter().find(|root| is_foreign(root)) else { return Ok(()) };
    let is_one_project = named.iter().all(|script| roots.iter().all(|root| script.found.path.starts_with(root)));
    let is_alone = is_one_project && !named.is_empty() && !invocation.is_bare_runtime && !invocation.takes_code;
    if !is_alone || loads_code {
        bail!(
            "{} is outside this project, and the entry, which is not trusted, runs other code beside it\n  if you wrote it, add {} to the policy",
            foreign.display(),
            name.table()
        );
    }
    Ok(())
}
