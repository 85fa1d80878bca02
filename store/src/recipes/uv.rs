//! Installs with uv.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_settings::Url;

use super::failure::{NEEDS_BUILD, NO_SCRIPTS, OTHER_PYTHON};
use super::{Failure, Job, Phase, release_age, words};
use crate::package_dir::{NO_BYTECODE, UV_DOWNLOADS};
use crate::registry::{UV_CONFIG, compare_with_uv};
use crate::spec::python_name;
use crate::{PACKAGE, PackageRequest, Pin, Resolved, Runtime, Source, Spec, hostile};

const LOCK_FILE: &str = "requirements.txt";
/// It prints each byte of each certificate. Without `--color`, it asks each time whether stdout is a terminal.
const SHOW_SETTINGS: &str = "tool run --color never --show-settings --offline none";
const SETTINGS: [(&str, &str); 5] = [
    ("UV_NO_CONFIG", "1"),
    ("UV_NO_PROGRESS", "1"),
    ("UV_PYTHON_DOWNLOADS", "never"),
    ("UV_HTTP_RETRIES", "1"),
    ("NO_COLOR", "1"),
];

pub fn fetch(job: &mut Job, pin: Option<Pin>) -> Result<Pin> {
    if pin.is_none()
        && let Some(answer) = job.ask(SHOW_SETTINGS)
    {
        compare_with_uv(&job.want.registry, &answer)?;
    }
    if job.want.registry.files.contains_key(Path::new(UV_CONFIG)) {
        job.settings.insert("UV_CONFIG_FILE".into(), UV_CONFIG.into());
    }
    if let Some(version) = pin.as_ref().and_then(|pin| pin.python.as_ref()) {
        let fitting = job.tools.runtimes.iter().find(|runtime| runtime.abi == *version).cloned();
        job.runtime = fitting.with_context(|| {
            format!("it is pinned for Python {version}, which is not here\n  install that, or run `bulkhead update`")
        })?;
    }
    let rank = |runtime: &&Runtime| runtime.abi.split('.').map(|it| it.parse().unwrap_or(0)).collect::<Vec<u32>>();
    let newest =
        job.tools.runtimes.iter().rev().max_by_key(rank).filter(|newest| pin.is_none() && **newest != job.runtime);
    match (with_least_code(job, pin.as_ref()), newest) {
        (Err(error), Some(newest)) if Failure::mentions(&error, &OTHER_PYTHON) => {
            job.start_over()?;
            job.runtime = newest.clone();
            with_least_code(job, None)
        }
        (other, _) => other,
    }
}

/// Building is how uv learns what a source package needs, so only wheels can be had with credentials.
fn with_least_code(job: &mut Job, pin: Option<&Pin>) -> Result<Pin> {
    if job.want.registry.forbids_scripts {
        ensure!(!job.has_remote_source(), NO_SCRIPTS);
        return download(job, pin, Phase::Fetching);
    }
    if job.want.registry.has_credentials() && !job.has_remote_source() {
        match download(job, pin, Phase::Fetching) {
            Err(error) if Failure::mentions(&error, &NEEDS_BUILD) => job.start_over()?,
            other => return other,
        }
    }
    if pin.is_none() {
        job.want.registry.check_without_login("it has to be built from source, which is done with no login")?;
    }
    download(job, pin, Phase::Building)
}

fn download(job: &mut Job, pin: Option<&Pin>, phase: Phase) -> Result<Pin> {
    let (venv, python) = (format!("{PACKAGE}/venv"), job.runtime.program.display().to_string());
    let uv = |job: &mut Job, doing, line: &str, more: Vec<String>| run_uv(job, doing, phase, line, more);
    if phase == Phase::Building {
        let _ = std::fs::rename(job.package_dir.folder.join(UV_DOWNLOADS), job.content().join(UV_DOWNLOADS));
    }
    match pin {
        Some(pin) => job.write(LOCK_FILE, checked(&pin.lock)?)?,
        None => job.write("requirements.in", &job.want.order.packages.join("\n"))?,
    }
    uv(job, "preparing", &format!("venv --quiet --no-project {venv} --python"), vec![python])?;
    let (options, is_resolving) = (job.options_with_cutoff("--exclude-newer"), pin.is_none());
    let pin = match pin {
        Some(pin) => pin.clone(),
        None => {
            let line = format!("pip compile --quiet --python {venv} --generate-hashes --no-header --no-annotate");
            uv(job, "resolving", &format!("{line} requirements.in --output-file {LOCK_FILE}"), options.clone())?;
            read_pin(job)?
        }
    };
    // Before the download, since uv may start the venv's Python, and that would then run a package's code with the login.
    let newer = if is_resolving && job.prefers_older { Some(passed_over(job, &pin, phase)) } else { None };
    uv(job, "downloading", &format!("pip sync --python {venv} {LOCK_FILE}"), options)?;
    if let Some(newer) = newer {
        release_age::report_held_back(job, &pin, newer);
    }
    Ok(pin)
}

/// Resolves once more, with no regard to age. That builds nothing, so no code of a young version runs.
fn passed_over(job: &mut Job, pin: &Pin, phase: Phase) -> Vec<String> {
    const NEWEST: &str = "newest.txt";
    let mut line =
        format!("pip compile --quiet --python {PACKAGE}/venv --no-header --no-annotate requirements.in -o {NEWEST}");
    if phase != Phase::Fetching {
        line += " --no-build";
    }
    let resolved = run_uv(job, "looking for newer versions", phase, &line, job.want.order.options.clone());
    let newest = resolved.and_then(|_| hostile::read(&job.content(), NEWEST)).unwrap_or_default();
    let _ = std::fs::remove_file(job.content().join(NEWEST));
    let locked: Vec<&str> = pin.lock.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let versions = newest.lines().filter_map(|line| line.split_whitespace().next());
    versions.filter(|it| it.contains("==") && !locked.contains(it)).map(|it| it.replace("==", " ")).collect()
}

fn run_uv(job: &mut Job, doing: &str, phase: Phase, line: &str, more: Vec<String>) -> Result<String> {
    let mut command: Vec<String> = [job.installer()].into_iter().chain(words(line)).chain(more).collect();
    if phase == Phase::Fetching && line.starts_with("pip") {
        command.push("--no-build".into());
    }
    // A link takes a fraction of the time of a copy, but cannot cross mounts. A cache that was filled with credentials must
    // stay out of the package's folder, where a build could read it.
    if phase == Phase::Building {
        command.insert(1, format!("--cache-dir={PACKAGE}/{UV_DOWNLOADS}"));
    }
    let link_mode = ("UV_LINK_MODE", if phase == Phase::Building { "hardlink" } else { "copy" });
    job.run(doing, phase, command, &[&SETTINGS[..], &[link_mode]].concat())
}

/// A requirements file could also hold flags, and name variables.
fn checked(lock: &str) -> Result<&str> {
    let is_flag = |word: &str| word.starts_with('-') && !word.starts_with("--hash=");
    ensure!(
        !lock.contains('$') && !lock.split_whitespace().any(is_flag),
        "the lock holds more than packages and hashes"
    );
    Ok(lock)
}

/// Each name and version.
pub fn releases_in(lock: &str) -> Vec<(String, String)> {
    let pairs = lock.lines().filter_map(|line| line.split_whitespace().next()?.split_once("=="));
    pairs.map(|(name, version)| (python_name(name), version.into())).collect()
}

pub fn packages_in(lock: &str, order: &PackageRequest) -> Result<Vec<Resolved>> {
    let entries = checked(lock)?.replace("\\\n", " ");
    Ok(order.specs().filter_map(|spec| entries.lines().find_map(|entry| resolved(entry, &spec))).collect())
}

fn read_pin(job: &Job) -> Result<Pin> {
    let lock = hostile::read(&job.content(), LOCK_FILE)?;
    Ok(Pin {
        server: job.want.server.clone(),
        order: job.want.order.clone(),
        packages: packages_in(&lock, &job.want.order)?,
        python: Some(job.runtime.abi.clone()),
        has_scripts: false,
        lock,
    })
}

/// `entry` is `NAME==VERSION` or `NAME @ URL`, and then hashes.
fn resolved(entry: &str, spec: &Spec) -> Option<Resolved> {
    let (name, rest) = entry.split_once("==").filter(|(name, _)| !name.contains(' ')).or(entry.split_once(" @ "))?;
    let version = rest.split_whitespace().next()?;
    let repository = |text: &str| {
        let url = Url::parse_lenient(text)?;
        Some(url.without_scheme().split(['@', '#']).next()?.trim_end_matches(".git").to_owned())
    };
    let is_it = match &spec.source {
        Source::Registry { name: wanted } => *wanted == python_name(name) && !entry.contains(" @ "),
        _ => repository(version).is_some() && repository(version) == repository(&spec.text),
    };
    let commit = version.rsplit_once('@').and_then(|(_, commit)| commit.split('#').next());
    let hashes = rest.split_whitespace().filter_map(|word| word.strip_prefix("--hash="));
    is_it.then(|| Resolved {
        name: name.to_owned(),
        version: commit.unwrap_or(version).to_owned(),
        integrity: commit.into_iter().chain(hashes).map(str::to_owned).collect(),
        program: Some(name.to_owned()),
    })
}

pub fn build(job: &mut Job) -> Result<()> {
    if let Some(project) = &job.want.project {
        job.want.registry.check_without_login("the project has to be built, which is done with no login")?;
        let mut more = vec![project.folder.display().to_string()];
        more.extend(job.want.order.options_with_cutoff("--exclude-newer"));
        job.readable.push(project.folder.clone());
        let line = format!("pip install --python {PACKAGE}/venv --no-deps --editable");
        run_uv(job, "building the project", Phase::Building, &line, more)?;
        job.readable.clear();
    }
    hostile::remove_tree(&job.content().join(UV_DOWNLOADS)).context("cannot remove uv's downloads")?;
    compile(job)
}

/// Compiling all takes several times as long as the rest, so it is left to the server's first start, which compiles only
/// what it imports. That is what uv does too, unless the user says otherwise. Starting Python runs the packages' `.pth` files.
fn compile(job: &mut Job) -> Result<()> {
    if !job.want.registry.compiles_bytecode {
        let marker = job.draft.join(NO_BYTECODE);
        return std::fs::write(&marker, "").with_context(|| format!("cannot write {}", marker.display()));
    }
    let command =
        words(&format!("{PACKAGE}/venv/bin/python -W ignore -m compileall -q -j 0 {PACKAGE}/venv/lib")).collect();
    match job.run("compiling", Phase::Finishing, command, &[]) {
        // Many packages ship a template or a test that is not valid Python.
        Err(error) if error.downcast_ref().is_some_and(|it: &Failure| !it.is_for_want_of_space) => Ok(()),
        other => other.map(drop),
    }
}
