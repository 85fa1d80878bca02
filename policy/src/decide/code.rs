//! Which files a server may read as its own code.
//!
//! Code that an untrusted entry or a project's file chose may come from that project, or be one script alone. Otherwise an
//! entry could read any folder by calling it its code.

use std::path::Path;

use super::paths::check_not_never;
use super::{links, presets};
use crate::builtin::VARIABLES;
use crate::grants::{CodeGrants, Grant};
use crate::preset::Preset;
use crate::proposals::{CodePart, CodeRole, Proposals};
use crate::protected::is_protected;
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::shell::word;
use crate::source::Source;
use crate::variables::Variables;

/// Whether a copy of the command's package that lies in the working project may run in place of the registry's. It would
/// get the entry's variables and grants. The error says why not, and how to change that.
///
/// Discovery asks this to know which code to propose, and [`crate::decide`] asks again.
pub fn may_run_projects_copy(settings: &Settings, catalog: Option<&Preset>) -> Result<(), Refusal> {
    // The real launcher then runs, and nothing keeps it from that copy.
    if !settings.is_sandboxed() {
        return Ok(());
    }
    if settings.trust.is_user_level {
        let fix = "to run it, give this project an entry of its own";
        return Err(Refusal::new(RefusalCode::ProjectsCopy, "this entry serves every project", fix));
    }
    let uses_catalog = settings.last(|layer| layer.catalog) != Some(false);
    if uses_catalog && catalog.is_some_and(gives_a_secret) && settings.last(|layer| layer.project_code) != Some(true) {
        let fix = format!("to run it, {}", settings.advice().turn_on("project_code"));
        return Err(Refusal::new(RefusalCode::ProjectsCopy, "the catalog gives this package a secret", fix));
    }
    Ok(())
}

fn gives_a_secret(preset: &Preset) -> bool {
    !preset.secret.is_empty()
        || !preset.secret_named.is_empty()
        || preset.env.iter().any(|name| VARIABLES.names_a_secret(&name.to_string()))
}

pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    variables: &Variables,
    grants: &[Grant],
) -> Result<CodeGrants, Refusal> {
    check_projects_copy(settings, proposals)?;
    let (places, mut code) = (&proposals.places, CodeGrants::default());
    let is_alone = is_one_script_alone(settings, proposals, variables);
    for part in &proposals.code.parts {
        let path = &part.found.path;
        let is_optional = matches!(part.role, CodeRole::Dependencies | CodeRole::LinkedPackage | CodeRole::Libraries);
        if must_not_lie_behind_a_servers_link(part.role)
            && let Err(refusal) = links::check_code(&part.found, grants, places)
        {
            if !is_optional {
                return Err(refusal);
            }
            code.left_out.push((path.clone(), format!("{} is a link", file_name(&part.found.links[0].at))));
            continue;
        }
        if part.role != CodeRole::Bulkhead {
            check_not_never(&part.found, places)?;
        }
        check_is_code(part, settings, proposals, grants)?;
        if !is_alone && is_foreign(part, settings, proposals, grants) {
            if !is_optional {
                return Err(foreign_refusal(part, settings));
            }
            code.left_out.push((path.clone(), "its code uses a folder outside this project".into()));
            continue;
        }
        code.parts.push(part.source.gives(part.found.clone()));
        if matches!(part.role, CodeRole::Package | CodeRole::LinkedPackage) {
            code.packages.push(path.clone());
        }
    }
    Ok(code)
}

/// A venv's `python` is a link in a project, and may lead anywhere: at its end is an interpreter, which holds nobody's
/// data. A linked package is only proposed if it lies in the workspace that links to it.
fn must_not_lie_behind_a_servers_link(role: CodeRole) -> bool {
    !matches!(role, CodeRole::Runtime | CodeRole::LinkedPackage)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn check_projects_copy(settings: &Settings, proposals: &Proposals) -> Result<(), Refusal> {
    let Some(copy) = &proposals.code.projects_copy else { return Ok(()) };
    let catalog = proposals.presets.iter().find(|preset| presets::package_of(preset).is_some());
    may_run_projects_copy(settings, catalog.map(|it| &it.preset)).map_err(|refusal| {
        let message = format!("{} is the project's copy of its package, and {}", copy.display(), refusal.message);
        Refusal { message, ..refusal }
    })
}

/// Being a server's script lifts the mask on a file.
fn check_is_code(part: &CodePart, settings: &Settings, proposals: &Proposals, grants: &[Grant]) -> Result<(), Refusal> {
    let (CodeRole::Script { looks_like_code }, path) = (part.role, &part.found.path) else { return Ok(()) };
    if !is_a_strangers_choice(part, settings, proposals)
        && (settings.trust.is_trusted() || part.source == Source::Caller)
    {
        return Ok(());
    }
    let is_granted = grants.iter().any(|grant| grant.found.holds(path));
    if (looks_like_code || is_granted) && !is_protected(path, &proposals.places.home.path) {
        return Ok(());
    }
    let chooser = if settings.trust.is_trusted() { "the project whose link leads to it" } else { "the entry" };
    let message = format!("{} does not look like code, and {chooser} is not trusted", path.display());
    Err(Refusal::new(RefusalCode::ForeignCode, message, "give the script a name such as server.js"))
}

/// Whether someone whom the user does not trust has chosen this part.
///
/// A table in the policy is bound to one command, so the user has approved what that command names. A link is the
/// project's choice even then. The user has not seen the project if the entry is untrusted, or if it serves every project
/// and finds its code from the working folder.
fn is_a_strangers_choice(part: &CodePart, settings: &Settings, proposals: &Proposals) -> bool {
    let trust = &settings.trust;
    match part.source {
        Source::Entry => !trust.is_trusted() && !settings.has_table(),
        Source::ProjectFile(_) => !trust.is_trusted() || trust.is_user_level && proposals.code.is_relative,
        _ => false,
    }
}

/// Whether a stranger chose it, and the server could not see it otherwise. A binary may lie anywhere: it can be run, but
/// holds nobody's data.
fn is_foreign(part: &CodePart, settings: &Settings, proposals: &Proposals, grants: &[Grant]) -> bool {
    let (places, path) = (&proposals.places, &part.found.path);
    // Node also searches the folders above the project, and it is the user who has put the project there.
    let is_above_project = part.role == CodeRole::Dependencies
        && part.found.links.is_empty()
        && path.ends_with("node_modules")
        && path.parent().zip(places.project.as_ref()).is_some_and(|(folder, project)| project.starts_with(folder));
    !matches!(part.role, CodeRole::Runtime | CodeRole::Program | CodeRole::Bulkhead)
        && !is_above_project
        && is_a_strangers_choice(part, settings, proposals)
        && !places.is_in_project(path)
        && !places.is_in_system(path)
        && !grants.iter().any(|grant| grant.found.holds(path))
}

/// Whether the command runs one program from outside the project, and nothing else. Such a program may read its own code,
/// since no code of the stranger's runs beside it and could pass that on.
fn is_one_script_alone(settings: &Settings, proposals: &Proposals, variables: &Variables) -> bool {
    let code = &proposals.code;
    if code.takes_code || presets::variable_that_loads_code(settings, variables).is_some() {
        return false;
    }
    // A project can bring a binary of its own, and call it `node`.
    let is_binary = |part: &&CodePart| matches!(part.role, CodeRole::Runtime | CodeRole::Program);
    if code.parts.iter().filter(is_binary).any(|part| proposals.places.is_in_project(&part.found.path)) {
        return false;
    }
    let mut has_script = false;
    for part in code.parts.iter().filter(|part| matches!(part.role, CodeRole::Script { .. })) {
        // A program on the caller's PATH is the user's own choice.
        if part.source == Source::Caller {
            continue;
        }
        let is_strangers = proposals.places.is_in_project(&part.found.path);
        let is_beside_another_project = code.roots.iter().any(|root| !part.found.path.starts_with(root));
        if is_strangers || is_beside_another_project {
            return false;
        }
        has_script = true;
    }
    // A venv's Python with no script runs whatever it is told to.
    has_script || code.roots.is_empty()
}

fn foreign_refusal(part: &CodePart, settings: &Settings) -> Refusal {
    let path = &part.found.path;
    if let Source::ProjectFile(link) = &part.source {
        let message = format!("{} is a link to {}, which is outside this project", link.display(), path.display());
        let fix = format!("if the server should have that, {}", settings.advice().grant("read", path));
        return Refusal::new(RefusalCode::ForeignCode, message, fix);
    }
    // A second table of one name would stop every server, so pasting this twice must do no harm.
    let (table, policy) = (word(settings.table().as_ref()), word(&settings.policy.path));
    Refusal::new(
        RefusalCode::ForeignCode,
        format!(
            "{} is outside this project, and the entry, which is not trusted, runs other code beside it",
            path.display()
        ),
        format!("if you wrote it, run: grep -qsxF {table} {policy} || printf '\\n%s\\n' {table} >> {policy}"),
    )
}
