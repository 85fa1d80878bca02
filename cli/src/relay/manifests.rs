//! Where a server's manifest is kept, and what tells one of its manifests from another.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_policy::{ENTRY_PREFIX, Grantee, SecretSource, Variable};
use bulkhead_profiles::{Confinement, Dirs, Plan, Request, Sandbox, digest};
use bulkhead_relay::Manifest;
use bulkhead_settings::{input, record};
use bulkhead_supervisor::create_private;

use super::pins;

/// Each project, token and version can have one. The oldest make room.
const MAX_FOR_A_NAME: usize = 50;

pub fn root(is_trusted: bool, dirs: &Dirs) -> PathBuf {
    dirs.state_of_entries(is_trusted).join("manifests")
}

pub fn folder(grantee: &Grantee, dirs: &Dirs) -> PathBuf {
    root(grantee.is_trusted(), dirs).join(grantee.name.to_string())
}

/// 128 bits from the kernel, in hex.
pub fn random_text() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// So that a manifest's name is no means to test guesses at a token.
fn salt(dirs: &Dirs) -> Result<Vec<u8>> {
    let folder = root(true, dirs);
    let path = folder.join(".salt");
    if !path.exists() {
        create_private(&folder)?;
        record::create_once(&path, random_text()?.as_bytes())?;
    }
    std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn of_variable(name: &str) -> Vec<u8> {
    std::env::var_os(name).unwrap_or_default().into_encoded_bytes()
}

fn of_file(path: &Path) -> Vec<u8> {
    input::file(path, input::SMALL).unwrap_or_default().into_bytes()
}

fn code_id(plan: &Plan) -> Option<String> {
    Some(plan.package.as_ref()?.installed.as_ref()?.id.clone())
}

/// A digest of all by which a server could list other tools: its code, arguments, variables and grants.
fn key(plan: &Plan, request: &Request, salt: &[u8]) -> String {
    let mut parts = vec![salt.to_vec(), plan.identity.digest.clone().into()];
    parts.extend(code_id(plan).map(Into::into));
    parts.extend(request.command.iter().map(|word| word.clone().into()));
    match &plan.confinement {
        Confinement::Sandbox(sandbox) => add_grants(sandbox, &mut parts),
        Confinement::None { set, carried, .. } => {
            parts.push(plan.grantee.folder.clone().into_os_string().into_encoded_bytes());
            parts.extend(set.iter().map(|(name, value)| format!("{name}={value}").into()));
            parts.extend(carried.iter().map(|name| of_variable(&format!("{ENTRY_PREFIX}{name}"))));
            parts.extend(request.flags.env.iter().map(|name| of_variable(&name.to_string())));
        }
    }
    digest(parts)
}

fn add_grants(sandbox: &Sandbox, parts: &mut Vec<Vec<u8>>) {
    let decision = &sandbox.decision;
    let grants = decision.list().into_iter().filter(|grant| grant.kind != "install_allow");
    parts.extend(grants.map(|grant| format!("{} {}", grant.kind, grant.value).into()));
    parts.extend(decision.usual_variables.iter().map(|name| of_variable(name)));
    for (name, variable) in &decision.variables {
        parts.push(match &variable.value {
            Variable::Passed => of_variable(name),
            Variable::Carried => of_variable(&format!("{ENTRY_PREFIX}{name}")),
            Variable::Moved(path) | Variable::InFile(path) => of_file(path),
            Variable::Set(text) | Variable::Inline(text) | Variable::Template(text) => text.clone().into(),
        });
    }
    // Another token may have other scopes. One from a command is not fetched for this, since that may prompt.
    for source in decision.secrets.iter().flat_map(|secrets| secrets.values.values()) {
        parts.push(match source {
            SecretSource::Variable(name) => of_variable(name),
            SecretSource::File(path) => of_file(path),
            SecretSource::Command(words) => words.join(" ").into(),
        });
    }
}

/// That of the server which `plan` starts. Its package must be installed.
pub fn of(plan: &Plan, request: &Request, dirs: &Dirs) -> Result<Manifest> {
    let salt = salt(dirs);
    // Without the salt no manifest is ever found, so the server is started. The pins must be found even then.
    let pins = pins::place(plan, request, salt.as_deref().unwrap_or_default(), dirs)?;
    let salt = salt.or_else(|_| random_text().map(String::into_bytes))?;
    let code = code_id(plan).into_iter();
    Ok(Manifest {
        pins,
        shared_name: digest(code.chain([plan.identity.digest.clone()]).chain(pins::entry(plan, request)?)),
        folder: folder(&plan.grantee, dirs).join(key(plan, request, &salt)),
        working_folder: std::env::current_dir()?.to_string_lossy().into(),
        has_fixed_resources: plan.relay.has_fixed_resources,
    })
}

pub fn remove_oldest_beside(manifest: &Manifest) {
    let Some(of_name) = manifest.folder.parent() else { return };
    let entries = of_name.read_dir().into_iter().flatten().flatten();
    let mut all: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    all.sort();
    for (_, old) in all.iter().rev().skip(MAX_FOR_A_NAME) {
        let _ = std::fs::remove_dir_all(old);
    }
}
