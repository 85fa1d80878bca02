//! The files that variables such as `SSL_CERT_FILE` name: which of them the server may read, and which the gate trusts.

use std::path::PathBuf;

use super::links;
use super::paths::check_not_never;
use crate::grants::{CodeGrants, Grant};
use crate::path::Kind;
use crate::proposals::{Certificates, Proposals};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};
use crate::variables::Variable;

/// Where a system keeps its certificates. They are no project's, even if the client is started in `/etc`.
const SYSTEMS_OWN: [&str; 6] = [
    "/etc/ssl",
    "/etc/pki",
    "/etc/ca-certificates",
    "/usr/lib/ssl",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// Such a variable is no grant, and a project's settings can set it. So it shows the certificates and nothing
/// else, and for an untrusted entry's own variable only what lies in the project.
pub fn show_to_server(settings: &Settings, proposals: &Proposals, grants: &[Grant], code: &mut CodeGrants) {
    if proposals.image.is_some() {
        return;
    }
    let places = &proposals.places;
    for proposal in proposals.certificates.iter().filter(|it| it.is_for_server) {
        let Certificates { variable, found, source, holds_nothing_else, .. } = proposal;
        let is_granted = grants.iter().any(|grant| grant.found.holds(&found.path));
        let is_a_strangers_choice = *source == Source::Entry && !settings.trust.is_trusted();
        if let Err(refusal) = check_not_never(found, places).and_then(|()| links::check_code(found, grants, places)) {
            code.warnings.push(format!("{variable} is of no use: {refusal}"));
        } else if places.is_in_system(&found.path) {
            code.parts.push(source.gives(found.clone()));
        } else if is_a_strangers_choice && !places.is_in_project(&found.path) {
            let why = format!("its entry, which is not trusted, sets {variable} to a path outside this project");
            code.left_out.push((found.path.clone(), why));
        } else if *holds_nothing_else {
            code.parts.push(source.gives(found.clone()));
        } else if let Some(text) = &proposal.certificates_alone
            && !is_granted
        {
            code.certificate_copies.insert(variable.clone(), text.clone());
        } else {
            code.left_out.push((found.path.clone(), format!("{variable} names something other than certificates")));
        }
    }
}

/// Whoever has the key of one of these can pose as the host that gets a secret. An untrusted entry has no say in them, and
/// one that a project or a server could have made counts only if `set` names it, since a project's settings can set the
/// caller's variables.
pub fn for_gate(settings: &Settings, proposals: &Proposals) -> Result<Vec<Sourced<PathBuf>>, Refusal> {
    let places = &proposals.places;
    let is_set = |it: &Certificates| {
        it.is_for_server && matches!(settings.variables().get(&it.variable), Some(Variable::Set(_)))
    };
    let mut trusted: Vec<Sourced<PathBuf>> = Vec::new();
    for proposal in proposals.certificates.iter().filter(|it| it.source != Source::Entry) {
        let Certificates { variable, found, source, .. } = proposal;
        let is_by_way_of_project =
            places.is_in_project(&found.path) || found.links.iter().any(|it| places.is_in_project(&it.at));
        let is_vouched_for = proposals.certificates.iter().any(|other| is_set(other) && other.found.path == found.path);
        let is_projects = is_by_way_of_project && !SYSTEMS_OWN.iter().any(|folder| found.path.starts_with(folder));
        if (is_projects || proposal.could_be_a_servers) && !is_vouched_for {
            let whose = if is_projects { "this project has chosen" } else { "a server could have written" };
            let path = found.path.to_string_lossy();
            return Err(Refusal::new(
                RefusalCode::Secret,
                format!(
                    "{variable} names {path}, which {whose}, and the gate would send secrets to whoever has that key"
                ),
                format!("if that CA is yours, {}", settings.advice().set(variable, &path)),
            ));
        }
        let is_replaced =
            !proposal.is_for_server && matches!(settings.variables().get(variable), Some(Variable::Set(_)));
        if found.kind == Kind::File && !is_replaced && !trusted.iter().any(|file| file.value == found.path) {
            trusted.push(source.gives(found.path.clone()));
        }
    }
    Ok(trusted)
}
