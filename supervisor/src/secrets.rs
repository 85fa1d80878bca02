//! Fetches the secrets that the gate injects, and makes what it gets in their place.
//!
//! Init is a copy of this process, so no value and no key may be in memory before the container has been cloned.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use bulkhead_egress::injection::{Authority, OwnCredentials, Roots, Secret, SecretInjector};
use bulkhead_profiles::{ENTRY_PREFIX, Exposure, InjectedSecrets, Sandbox, SecretSource, TRUST_FILES};
use bulkhead_settings::input;
use bulkhead_shim::Additions;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::orders::{Helper, Order};

const MAX_READ: u64 = 64 << 10;

/// Each secret's source, opened but not read.
pub struct SecretSources<'a> {
    borrowing: &'a InjectedSecrets,
    files: Vec<Option<File>>,
}

impl<'a> SecretSources<'a> {
    /// Runs each `secret_command`, which may prompt.
    pub fn open(borrowing: &'a InjectedSecrets) -> Result<Self> {
        let open = |(name, source): (&String, &SecretSource)| match source {
            SecretSource::Variable(_) => Ok(None),
            SecretSource::File(path) => {
                File::open(path).map(Some).with_context(|| format!("cannot read {name} from {}", path.display()))
            }
            SecretSource::Command(command) => {
                output_of(command).map(Some).with_context(|| format!("cannot get {name}"))
            }
        };
        Ok(Self { borrowing, files: borrowing.sources.iter().map(open).collect::<Result<_>>()? })
    }

    /// Reads the values. Returns what the gate needs to inject them, and what the server gets in their place.
    pub fn load(self, sandbox: &Sandbox, helper: &Helper) -> Result<(SecretInjector, Additions)> {
        let (mut secrets, mut additions, rotating) = (Vec::new(), Additions::default(), rotating_files(sandbox));
        for ((name, source), file) in self.borrowing.sources.iter().zip(self.files) {
            let mut text = String::new();
            match (source, file) {
                (_, Some(file)) => {
                    file.take(MAX_READ).read_to_string(&mut text).with_context(|| format!("cannot read {name}"))?;
                }
                (SecretSource::Variable(variable), _) => text = std::env::var(variable).unwrap_or_default(),
                _ => {}
            }
            // Password managers put notes on further lines.
            let has_notes = matches!(source, SecretSource::Command(_));
            let value = if has_notes { text.lines().next().unwrap_or_default() } else { &text };
            let value = value.trim_start_matches('\u{feff}').trim();
            ensure!(
                !value.is_empty(),
                "the secret {name} is unset or empty\n  set it, or {name}_FILE, or give it a `secret_command` in the policy"
            );
            let mut secret = Secret::new(value.to_owned()).with_context(|| format!("the secret {name}"))?;
            if rotating.contains_key(name.as_str()) {
                let (helper, order) = (helper.clone(), Order::ReadSecret(name.clone()));
                secret.follow(move || helper.ask(&order));
            }
            // The plan has checked one that is in a variable.
            ensure!(
                matches!(source, SecretSource::Variable(_)) || !given_texts(sandbox).any(|text| text.contains(value)),
                "the server would hold {name} after all, since an argument or another variable has its value\n  take it out there"
            );
            additions.variables.push(format!("{name}={}", secret.placeholder()));
            secrets.push((name.clone(), secret));
        }
        let (authority, (roots, texts)) =
            (Authority::new(&self.borrowing.terms)?, Roots::load(&self.borrowing.trust_files)?);
        let files = TRUST_FILES
            .iter()
            .zip(texts)
            .map(|((path, _), text)| (Path::new(path).to_owned(), authority.certificate() + &text));
        additions.files = files.collect();
        let mut given = Vec::new();
        if sandbox.decision.secrets.as_ref().is_some_and(|it| it.trusts_entry && !it.guarded.is_empty()) {
            given.extend(given_texts(sandbox));
        }
        let placeholders = secrets.iter().map(|(_, secret)| secret.placeholder().to_owned()).collect();
        let (terms, own_credentials) = (self.borrowing.terms.clone(), OwnCredentials::new(placeholders, given));
        Ok((SecretInjector { terms, secrets, authority, roots, own_credentials }, additions))
    }
}

/// The files of those secrets that may get a new token while the server runs, by their names.
pub fn rotating_files(sandbox: &Sandbox) -> BTreeMap<&str, &Path> {
    let mut files = BTreeMap::new();
    for (name, source) in sandbox.borrowing.iter().flat_map(|secrets| &secrets.sources) {
        if let SecretSource::File(path) = source
            && can_be_rotated(path, sandbox)
        {
            files.insert(name.as_str(), path.as_path());
        }
    }
    files
}

/// Empty if it has gone.
pub fn read_again(file: &Path) -> String {
    if file.is_file() { input::file(file, input::SMALL).unwrap_or_default() } else { String::new() }
}

/// A server that can write a folder on the way to the file could put a token of its own there, or a link to another secret.
fn can_be_rotated(file: &Path, sandbox: &Sandbox) -> bool {
    const MAX_STEPS: usize = 40;
    let is_writable =
        |path: &Path| sandbox.paths(Exposure::Write).chain([&sandbox.home]).any(|folder| path.starts_with(folder));
    if file.starts_with("/proc") || file.starts_with("/dev/fd") {
        return false;
    }
    // The file's path, and the target of each link on the way.
    let mut paths = vec![file.to_owned()];
    for _ in 0..MAX_STEPS {
        let Some(path) = paths.pop() else { return true };
        for part in path.ancestors() {
            if !part.canonicalize().is_ok_and(|real| !is_writable(&real)) {
                return false;
            }
            if let (Ok(target), Some(folder)) = (part.read_link(), part.parent()) {
                let Ok(folder) = folder.canonicalize() else { return false };
                paths.push(folder.join(target));
            }
        }
    }
    false
}

/// The server's arguments, and the values of its variables.
fn given_texts(sandbox: &Sandbox) -> impl Iterator<Item = String> {
    let stated = sandbox.spec.process().iter().flat_map(|it| it.args().iter().chain(it.env())).flatten().cloned();
    let names = sandbox.passed_variables.iter().flat_map(|name| [name.clone(), format!("{ENTRY_PREFIX}{name}")]);
    stated.chain(names.filter_map(|name| std::env::var(name).ok()))
}

/// It runs outside any sandbox, so not in a directory that a stranger may have filled.
fn output_of(command: &[String]) -> Result<File> {
    let mut output = File::from(memfd_create("secret", MemfdFlags::CLOEXEC)?);
    let (program, args) = command.split_first().context("its `secret_command` is empty")?;
    let status =
        Command::new(program).args(args).current_dir("/").stdin(Stdio::null()).stdout(output.try_clone()?).status();
    let status =
        status.map_err(|error| anyhow!("cannot run {program}: {error}\n  check `secret_command` in the policy"))?;
    ensure!(status.success(), "{program} ended with {status}\n  run its `secret_command` yourself, to see why");
    output.rewind()?;
    Ok(output)
}
