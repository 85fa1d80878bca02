//! Installs with npm.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::NO_SCRIPTS;
use super::{Failure, Job, Phase, release_age, words};
use crate::registry::{ALLOW_SCRIPTS, allowed_scripts, compare_with_npm};
use crate::{Pin, Resolved, hostile};

const LOCK_FILE: &str = "package-lock.json";
/// Without the registry's address, a lock serves behind any mirror.
const FLAGS: &str = "--no-audit --no-fund --no-update-notifier --no-progress --loglevel=warn --lockfile-version=3 \
                     --omit-lockfile-registry-resolved --fetch-retries=1 --fetch-retry-mintimeout=200";
/// `--ignore-scripts` alone is not enough: npm builds a git dependency, and a linked folder, all the same.
const NO_CODE: &str = "--ignore-scripts --script-shell=/no-shell --git=/no-git --install-links=false";

#[derive(Deserialize)]
struct Lock {
    packages: BTreeMap<String, Locked>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Locked {
    name: Option<String>,
    version: String,
    integrity: Option<String>,
    resolved: Option<String>,
    bin: BTreeMap<String, String>,
    dependencies: BTreeMap<String, Value>,
    has_install_script: bool,
    optional: bool,
}

pub fn fetch(job: &mut Job, pin: Option<Pin>) -> Result<Pin> {
    // bun's own settings count before npm's, so npm cannot tell its source.
    let answer =
        if job.want.order.for_bun { None } else { job.ask("config list --json --logs-max=0 --no-update-notifier") };
    if let Some(answer) = answer {
        job.settings.extend(compare_with_npm(&job.want.registry, &answer)?);
    }
    let mut phase = if job.has_remote_source() { Phase::Building } else { Phase::Fetching };
    match download(job, pin.as_ref(), phase) {
        Err(error) if phase == Phase::Fetching && Failure::mentions(&error, &["/no-git", "/no-shell", "ENOGIT"]) => {
            job.start_over()?;
            phase = Phase::Building;
            download(job, pin.as_ref(), phase)?;
        }
        other => other?,
    }
    if let Some(pin) = pin {
        return Ok(pin);
    }
    let pin = read_pin(job)?;
    let folders = parse(&pin.lock)?.packages.into_keys();
    let names: Vec<String> = folders.filter_map(|it| Some(it.rsplit_once("node_modules/")?.1.to_owned())).collect();
    job.want.registry.check_dependencies(&names, job.want.order.for_bun)?;
    if job.prefers_older {
        release_age::report_for_npm(job, &pin, phase);
    }
    Ok(pin)
}

fn download(job: &mut Job, pin: Option<&Pin>, phase: Phase) -> Result<()> {
    ensure!(phase == Phase::Fetching || !job.want.registry.forbids_scripts, NO_SCRIPTS);
    let order = &job.want.order;
    let mut manifest = json!({ "name": "package", "private": true });
    let mut command = vec![job.installer(), if pin.is_some() { "ci" } else { "install" }.into()];
    command.extend(job.options_with_cutoff("--before").into_iter().chain(words(FLAGS)));
    // npm would read an underscore in a variable's scope as a dash.
    let scoped =
        job.want.registry.settings.iter().filter_map(|(name, url)| Some((name.strip_prefix("npm_config_@")?, url)));
    command.extend(scoped.map(|(key, url)| format!("--@{key}={url}")));
    if phase == Phase::Fetching {
        command.extend(words(NO_CODE));
    }
    match pin {
        Some(pin) => {
            manifest["dependencies"] = json!(parse(&pin.lock)?.packages.remove("").unwrap_or_default().dependencies);
            job.write(LOCK_FILE, &pin.lock)?;
        }
        None => command.extend(words("--save-exact --").chain(order.packages.iter().cloned())),
    }
    job.write("package.json", &manifest.to_string())?;
    if let Some(allowed) = job.settings.get(ALLOW_SCRIPTS).filter(|list| !list.is_empty()) {
        job.write(".npmrc", &format!("allow-scripts={}\n", Value::from(allowed.replace("\n\n", ","))))?;
    }
    let printed = job.run("downloading", phase, command, &[])?;
    report_blocked_scripts(job, &printed)
}

/// From version 12 on, npm runs only the install scripts that its settings allow.
fn report_blocked_scripts(job: &mut Job, printed: &str) -> Result<()> {
    if !printed.contains("install scripts blocked") {
        return Ok(());
    }
    let lock = parse(&hostile::read(&job.content(), LOCK_FILE)?)?;
    let mut names: BTreeSet<String> = allowed_scripts(&job.settings).map(str::to_owned).collect();
    for (folder, package) in lock.packages.iter().filter(|(_, package)| package.has_install_script) {
        // npm knows a package that is not the registry's by its address.
        let address = package.resolved.as_deref().and_then(|url| url.split('#').next());
        names.extend(address.or(package.name.as_deref()).or(folder.rsplit("node_modules/").next()).map(str::to_owned));
    }
    // A package chooses these names, and the line is for a shell.
    names.retain(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "@/._-+:".contains(c)));
    job.runner.notice(format!(
        "{}: npm has skipped install scripts that its `allow-scripts` does not name, as it does for npx\n  \
         to have the next start install with them, run: npm config set --location=user allow-scripts={}",
        job.want.server,
        Vec::from_iter(names).join(",")
    ));
    Ok(())
}

fn parse(lock: &str) -> Result<Lock> {
    serde_json::from_str(lock).context("npm's lock file is not understood\n  use npm 9 or later")
}

/// Each name and version, at any depth.
pub fn releases_in(lock: &str) -> Result<Vec<(String, String)>> {
    let mut releases = Vec::new();
    for (folder, locked) in parse(lock)?.packages {
        let is_from_git = locked.resolved.is_some_and(|url| url.starts_with("git"));
        if let Some((_, installed_as)) = folder.rsplit_once("node_modules/")
            && !is_from_git
            && !locked.version.is_empty()
        {
            releases.push((locked.name.unwrap_or(installed_as.into()), locked.version));
        }
    }
    Ok(releases)
}

pub fn packages_in(lock: &str) -> Result<Vec<Resolved>> {
    let lock = parse(lock)?;
    let wanted = lock.packages.get("").into_iter().flat_map(|root| root.dependencies.keys());
    Ok(wanted.filter_map(|name| Some(resolved(name, lock.packages.get(&format!("node_modules/{name}"))?))).collect())
}

fn read_pin(job: &Job) -> Result<Pin> {
    let text = hostile::read(&job.content(), LOCK_FILE)?;
    Ok(Pin {
        server: job.want.server.clone(),
        order: job.want.order.clone(),
        packages: packages_in(&text)?,
        python: None,
        has_scripts: parse(&text)?.packages.values().any(|package| package.has_install_script),
        lock: serde_json::from_str::<Value>(&text)?.to_string(),
    })
}

/// npx runs a package's only program, or else the one that has the package's name.
fn resolved(installed_as: &str, locked: &Locked) -> Resolved {
    let name = locked.name.as_deref().unwrap_or(installed_as);
    let has_one = locked.bin.values().collect::<BTreeSet<_>>().len() == 1;
    let program = locked.bin.keys().find(|program| has_one || name.rsplit('/').next() == Some(program));
    let commit = locked.resolved.as_ref().and_then(|url| Some(url.rsplit_once('#')?.1.to_owned()));
    Resolved {
        name: name.to_owned(),
        version: locked.version.clone(),
        integrity: commit.into_iter().chain(locked.integrity.clone()).collect(),
        program: program.cloned(),
    }
}

pub fn build(job: &mut Job, pin: &Pin) -> Result<()> {
    if !pin.has_scripts || job.has_remote_source() {
        return Ok(());
    }
    if job.want.registry.forbids_scripts {
        let server = &job.want.server;
        job.runner.notice(format!(
            "{server}: its install scripts have not run, since the operator's ceilings say `install_scripts = false`\n  \
             if it fails without them, ask the operator"
        ));
        return Ok(());
    }
    // `npm rebuild` fails for an optional package too, where `npm install` leaves that one out.
    let mut scripted = parse(&pin.lock)?.packages;
    scripted.retain(|folder, package| package.has_install_script && job.content().join(folder).exists());
    let name = |folder: &String| folder.rsplit("node_modules/").next().unwrap_or_default().to_owned();
    let required: BTreeSet<String> = scripted.iter().filter(|(_, it)| !it.optional).map(|(it, _)| name(it)).collect();
    let optional: Vec<&String> = scripted.keys().filter(|folder| !required.contains(&name(folder))).collect();
    if optional.is_empty() {
        return rebuild(job, Vec::new());
    }
    if !required.is_empty() {
        rebuild(job, required.into_iter().collect())?;
    }
    for folder in optional {
        match rebuild(job, vec![name(folder)]) {
            Err(error) if error.downcast_ref().is_some_and(|it: &Failure| !it.is_for_want_of_space) => {
                // In the sandbox, since a script may have put a link there.
                let remove = ["rm", "-rf", "--", folder].map(str::to_owned).into();
                job.run("leaving a package out", Phase::Finishing, remove, &[])?;
                let (server, name) = (&job.want.server, name(folder));
                job.runner.notice(format!(
                    "{server}: the optional {} is left out, as npx would: {error:#}",
                    name.escape_debug()
                ));
            }
            other => other?,
        }
    }
    Ok(())
}

/// With no names, it runs the scripts of all packages.
fn rebuild(job: &mut Job, names: Vec<String>) -> Result<()> {
    let mut command = vec![job.installer(), "rebuild".into()];
    command.extend(job.want.order.options.iter().cloned().chain(words(FLAGS)));
    command.extend(words("--").chain(names));
    // Or node-gyp would download the headers.
    let prefix = job.runtime.program.ancestors().nth(2).filter(|prefix| prefix.join("include/node/node.h").exists());
    let prefix = prefix.map(|prefix| prefix.display().to_string());
    let headers = prefix.as_deref().map(|prefix| ("npm_config_nodedir", prefix));
    let printed = job.run("running install scripts", Phase::Finishing, command, headers.as_slice())?;
    report_blocked_scripts(job, &printed)
}
