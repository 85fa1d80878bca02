//! Finds the programs on the caller's PATH that a server runs, with all that each needs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_policy::proposals::{CodePart, CodeRole, ProgramProposal};
use bulkhead_policy::{Settings, Source, Sourced};

use super::caller::Caller;
use super::code;
use super::invocation::Invocation;
use crate::builtin::SYSTEM;
use crate::paths::existing;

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
    let folders: Vec<PathBuf> = programs.iter().filter_map(|program| program.parent()).map(Path::to_owned).collect();
    let mut parts = code::propose(&invocation, caller)?.0.parts;
    let real_folder = existing(programs[0])?.path.parent().map(Path::to_owned);
    for (_, paths) in SYSTEM.toolchains.iter().filter(|(folder, _)| real_folder == Some(caller.locate(folder))) {
        let found = paths.iter().filter_map(|path| existing(&caller.locate(path)).ok());
        parts.extend(found.map(|found| CodePart { found, role: CodeRole::Runtime, source: Source::Caller }));
    }
    Ok((parts, folders))
}
