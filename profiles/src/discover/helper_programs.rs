//! Finds the programs on the caller's PATH that a server runs, with all that each needs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_policy::proposals::{CodePart, ProgramProposal};
use bulkhead_policy::{Settings, Sourced};

use super::caller::Caller;
use super::code;
use super::invocation::Invocation;

pub fn propose(Sourced { value: name, source }: Sourced<String>, caller: &Caller) -> ProgramProposal {
    match find(&name, caller) {
        Ok((parts, folders)) => ProgramProposal { name, source, code: Ok(parts), folders },
        Err(error) => ProgramProposal { name, source, code: Err(format!("{error:#}")), folders: Vec::new() },
    }
}

pub fn find(name: &str, caller: &Caller) -> Result<(Vec<CodePart>, Vec<PathBuf>)> {
    ensure!(!name.contains('/'), "that is a path\n  name a program on your PATH, or grant the path with `read`");
    let invocation = Invocation::with_profile(&[name.to_owned()], None, &Settings::default(), caller)?;
    // A script may ask `env` for its interpreter.
    let programs = [Path::new(&invocation.args[0]), &invocation.binary_as_located];
    let folders = programs.iter().filter_map(|program| program.parent()).map(Path::to_owned).collect();
    Ok((code::propose(&invocation, caller)?.0.parts, folders))
}
