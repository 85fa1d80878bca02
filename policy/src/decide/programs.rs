//! Which programs on the caller's PATH a server may run, beside the system's.

use tracing::debug;

use super::links;
use super::paths::check_not_never;
use crate::grants::{CodeGrants, Grant};
use crate::proposals::{CodePart, CodeRole, PresetProposal, ProgramProposal, Proposals};
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::source::Source;

pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    grants: &[Grant],
    code: &mut CodeGrants,
    warnings: &mut Vec<String>,
) {
    for ProgramProposal { name, source, code: parts, folders } in &proposals.programs {
        let is_unasked = matches!(source, Source::Catalog(_) | Source::Profile(_));
        if is_unasked && !presets.iter().any(|preset| preset.source == *source) {
            continue;
        }
        let parts = match parts {
            Ok(parts) => parts,
            // A server needs most of the catalog's programs only for some of its tools.
            Err(why) if is_unasked => {
                debug!("the program {name} is left out: {why}");
                continue;
            }
            Err(why) => {
                warnings.push(format!("it cannot run the program {name}: {why}"));
                continue;
            }
        };
        // A project can put a folder of its own on PATH, and the program would get the server's secrets.
        if is_unasked && folders.iter().any(|folder| proposals.places.is_in_project(folder)) {
            debug!("the program {name} is left out: it is the project's");
            continue;
        }
        if let Err(refusal) = parts.iter().try_for_each(|part| check(part, settings, proposals, grants)) {
            warnings.push(format!("it cannot run the program {name}: {refusal}"));
            continue;
        }
        for part in parts {
            code.parts.push(source.gives(part.found.clone()));
            if matches!(part.role, CodeRole::Package | CodeRole::LinkedPackage) {
                code.packages.push(part.found.path.clone());
            }
        }
        code.programs.push(source.gives(name.clone()));
        code.program_folders.extend_from_slice(folders);
    }
}

fn check(part: &CodePart, settings: &Settings, proposals: &Proposals, grants: &[Grant]) -> Result<(), Refusal> {
    let places = &proposals.places;
    check_not_never(&part.found, places)?;
    links::check_code(&part.found, grants, places)?;
    if !places.is_in_system(&part.found.path) {
        settings.ceilings.check_path(&part.found.path, false)?;
    }
    Ok(())
}
