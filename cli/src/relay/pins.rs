//! Where a server's approved definitions are kept, and what counts as another entry of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::{Grantee, ServerName, VARIABLES, Variable};
use bulkhead_profiles::{Dirs, Plan, Request, digest};
use bulkhead_relay::{PinPlace, ToolTerms};
use bulkhead_settings::Url;
use bulkhead_settings::remote::{RemoteCommand, URL_IN, is_remote};

fn root(is_trusted: bool, dirs: &Dirs) -> PathBuf {
    dirs.state_of_entries(is_trusted).join("definitions")
}

pub fn folder(grantee: &Grantee, dirs: &Dirs) -> PathBuf {
    root(grantee.is_trusted(), dirs).join(grantee.name.to_string())
}

pub fn terms(plan: &Plan) -> ToolTerms {
    let tools = &plan.relay.tools;
    ToolTerms {
        rules: tools.rules(),
        are_pinned: tools.are_pinned,
        may_unpin: tools.may_unpin,
        logs_content: tools.logs_content,
    }
}

pub fn place(plan: &Plan, request: &Request, salt: &[u8], dirs: &Dirs) -> Result<PinPlace> {
    let pin = plan.package.as_ref().and_then(|package| Some(&package.installed.as_ref()?.pin));
    let name = digest([plan.identity.digest.as_str(), pin.map_or("", |pin| &pin.lock)]);
    Ok(PinPlace {
        file: folder(&plan.grantee, dirs).join(format!("{name}.json")),
        server: pin.map_or(plan.identity.summary.clone(), |pin| pin.versions()),
        entry: digest([salt.to_vec()].into_iter().chain(entry(plan, request)?.into_iter().map(String::into_bytes))),
        working_folder: std::env::current_dir()?.to_string_lossy().into(),
    })
}

/// All by which the user chooses a server's tools. A new token is no such choice.
pub fn entry(plan: &Plan, request: &Request) -> Result<Vec<String>> {
    let (command, remote_secrets) = without_remote_secrets(&request.command)?;
    let is_secret = |name: &str| {
        VARIABLES.names_a_secret(&name.to_uppercase().replace('-', "_")) || remote_secrets.iter().any(|own| own == name)
    };
    let (mut parts, mut follows_secret_flag) = (vec![serde_json::to_string(&plan.relay.tools.rules())?], false);
    for word in command {
        match word.split_once('=') {
            _ if follows_secret_flag && !word.starts_with('-') => {}
            Some((name, _)) if is_secret(name) => parts.push(name.into()),
            _ => parts.push(Url::redact_all(word)),
        }
        follows_secret_flag = word.starts_with('-') && !word.contains('=') && is_secret(word);
    }
    for (name, variable) in plan.sandbox().iter().flat_map(|sandbox| &sandbox.decision.variables) {
        let value = match &variable.value {
            // These differ from client to client.
            _ if is_secret(name) || ["PATH", "HOME"].contains(&name.as_str()) => continue,
            Variable::Passed => std::env::var(name).ok(),
            Variable::Carried => std::env::var(format!("{}{name}", bulkhead_policy::ENTRY_PREFIX)).ok(),
            Variable::Set(text) | Variable::Inline(text) | Variable::Template(text) => Some(text.clone()),
            Variable::Moved(_) | Variable::InFile(_) => None,
        };
        parts.extend(value.map(|value| format!("{name}={}", Url::redact_all(&value))));
    }
    Ok(parts)
}

/// A remote server's URL may hold a token, and its identity has the rest of that. Also returns its variables for secrets.
fn without_remote_secrets(command: &[String]) -> Result<(&[String], Vec<String>)> {
    let Some((url, flags)) = command.split_first().filter(|(first, _)| is_remote(first)) else {
        return Ok((command, Vec::new()));
    };
    let parsed = RemoteCommand::parse(&[&["https://localhost".into()], flags].concat())?;
    let names = parsed.secret_variables().into_iter().map(ToString::to_string);
    Ok((flags, names.chain(url.strip_prefix(URL_IN).map(str::to_owned)).collect()))
}

pub fn is_of_trusted_entry(file: &Path, dirs: &Dirs) -> bool {
    file.starts_with(root(true, dirs))
}

/// Each with its server's name.
pub fn files(dirs: &Dirs) -> Vec<(ServerName, PathBuf)> {
    let paths_in = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let names = paths_in(root(true, dirs)).chain(paths_in(root(false, dirs)));
    let files = names.flat_map(paths_in).filter(|path| path.extension().is_some_and(|it| it == "json"));
    let mut named: Vec<_> =
        files.filter_map(|file| Some((file.parent()?.file_name()?.to_str()?.parse().ok()?, file))).collect();
    named.sort();
    named
}
