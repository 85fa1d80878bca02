//! Finds and reads what [`bulkhead_policy`] decides from: the policy, the ceilings and the caller's variables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_policy::advice::word;
pub use bulkhead_policy::{Age, Binding, Cpus, Disk, Layer, Limits, Memory, Port, ServerName, Tasks, VariableName};
use bulkhead_policy::{Approvals, CEILINGS_PATH, Ceilings, CeilingsFile, Environment, Policy, Refusal, RefusalCode};
use bulkhead_settings::secrets::FOLDER;
use tracing::debug;

pub use crate::deprecated::Entry;
use crate::dirs::Dirs;
use crate::paths::names_in;

/// For a user who has none.
const OPERATORS_POLICY: &str = "/etc/bulkhead/servers.toml";

/// The policy file in effect, by its real path, so that each spelling of it shares its bindings.
pub fn locate(chosen: Option<&Path>, dirs: &Dirs) -> Result<PathBuf> {
    let path = as_typed(chosen, dirs)?;
    Ok(path.canonicalize().unwrap_or(path))
}

fn as_typed(chosen: Option<&Path>, dirs: &Dirs) -> Result<PathBuf> {
    let is_there = |path: &Path| path.symlink_metadata().is_ok();
    let path = match chosen {
        Some(path) => dirs.expand(path),
        // A user who has had a policy must be told that it is gone.
        None if is_there(&dirs.default_policy()) || is_there(&dirs.last_policy()) => dirs.default_policy(),
        None if is_there(OPERATORS_POLICY.as_ref()) => OPERATORS_POLICY.into(),
        None => dirs.default_policy(),
    };
    std::path::absolute(path).context("--policy needs a file's path")
}

pub(crate) fn load(chosen: Option<&Path>, dirs: &Dirs) -> Result<Policy> {
    let path = locate(chosen, dirs)?;
    let stored = if chosen.is_some() {
        Some(bulkhead_settings::read(&path)?)
    } else {
        bulkhead_settings::read_if_present(&path)?
    };
    debug!(exists = stored.is_some(), "the policy is {}", path.display());
    if stored.is_none() {
        check_none_is_expected(&path, dirs)?;
    }
    let mut policy: Policy = stored.unwrap_or_default();
    check_defaults(&policy, &path)?;
    (policy.path, policy.as_typed) = (path, as_typed(chosen, dirs)?);
    Ok(policy)
}

fn check_defaults(policy: &Policy, path: &Path) -> Result<()> {
    ensure!(
        policy.defaults.sandbox != Some(false),
        "{}: `sandbox = false` is not allowed under [defaults]\n  put it under [servers.NAME], for one server",
        path.display()
    );
    Ok(())
}

/// Reads `folder` as a start would, if that were its `/etc/bulkhead`.
pub fn check_operators_files(folder: &Path) -> Result<()> {
    let ceilings = read_ceilings(&folder.join("policy.toml"))?;
    let path = folder.join("servers.toml");
    let policy: Policy = bulkhead_settings::read_if_present(&path)?.unwrap_or_default();
    check_defaults(&policy, &path)?;
    let tables = policy.servers.iter().map(|(name, layer)| (name.table(), layer));
    for (table, layer) in tables.chain([("[defaults]".into(), &policy.defaults)]) {
        ceilings.check_table(layer).with_context(|| format!("{table} in {}", path.display()))?;
    }
    crate::catalog::check(&folder.join("catalog.toml"))
}

/// Without its policy a server would lose its restrictions, and hold the tokens that the gate should inject.
fn check_none_is_expected(path: &Path, dirs: &Dirs) -> Result<(), Refusal> {
    let Ok(last) = dirs.last_policy().read_link() else { return Ok(()) };
    let without = format!("to go on with no policy, run: rm {}", word(&dirs.last_policy()));
    let (message, fix) = if last.exists() {
        let why = "since XDG_CONFIG_HOME differs here";
        let message = format!("your policy is {}, but this start looks for {}, {why}", last.display(), path.display());
        (message, format!("to use it here too, run: {}\n  or, {without}", link_command(&last, dirs)))
    } else {
        (format!("your policy {} is gone", last.display()), format!("restore it; or, {without}"))
    };
    Err(Refusal::new(RefusalCode::PolicyMissing, message, fix))
}

/// Links the whole folder if that loses nothing, since the approvals, the catalog and the profiles are there too.
fn link_command(policy: &Path, dirs: &Dirs) -> String {
    let config = word(&dirs.config);
    match policy.parent() {
        Some(folder) if dirs.config.read_dir().is_ok_and(|mut entries| entries.next().is_none()) => {
            format!("rmdir {config} && ln -sT {} {config}", word(folder))
        }
        _ => format!("mkdir -p {config} && ln -sT {} {}", word(policy), word(&dirs.default_policy())),
    }
}

/// The names of the policy's tables that no server has used.
pub fn unused_tables(dirs: &Dirs) -> Result<Vec<ServerName>> {
    let policy = load(None, dirs)?;
    Ok(policy.servers.keys().filter(|name| !dirs.binding(name, &policy.path).exists()).cloned().collect())
}

pub fn load_approvals(dirs: &Dirs) -> Result<Approvals> {
    Ok(bulkhead_settings::read_if_present(&dirs.approvals())?.unwrap_or_default())
}

pub fn load_ceilings() -> Result<Ceilings> {
    read_ceilings(Path::new(CEILINGS_PATH))
}

fn read_ceilings(path: &Path) -> Result<Ceilings> {
    let CeilingsFile { mut ceilings } = bulkhead_settings::read_if_present(path)?.unwrap_or_default();
    for folder in ceilings.folders() {
        if !folder.is_absolute() {
            bail!("{}: `{}` is not an absolute path\n  start it with /", path.display(), folder.display());
        }
        if let Ok(real) = folder.canonicalize() {
            *folder = real;
        }
    }
    Ok(ceilings)
}

pub(crate) fn environment() -> Environment {
    let variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    Environment { variables: variables.collect(), secret_files: names_in(Path::new(FOLDER)).collect() }
}
