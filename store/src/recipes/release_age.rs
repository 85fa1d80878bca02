//! A first install prefers versions that are a day old. Most hostile releases are found and withdrawn sooner than that.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bulkhead_settings::input;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::failure::Failure;
use super::{Job, Phase};
use crate::{Ecosystem, Pin, Spec, hostile};

pub const PREFERRED: Duration = Duration::from_secs(24 * 3600);
const MAX_NAMED: usize = 5;
/// The user's own settings for npm or uv that say the same.
const OWN_CUTOFFS: [&str; 4] = ["before", "min_release_age", "exclude_newer", "exclude-newer"];

pub fn applies(job: &Job) -> bool {
    let (order, registry) = (&job.want.order, &job.want.registry);
    let is_cutoff = |text: &String| OWN_CUTOFFS.iter().any(|name| text.to_lowercase().contains(name));
    let has_own = order.options.iter().chain(registry.settings.keys()).chain(registry.files.values()).any(is_cutoff);
    order.ecosystem != Ecosystem::Oci && order.min_release_age_seconds.is_none() && !job.has_remote_source() && !has_own
}

/// `fetch` resolves and downloads.
pub fn fetch_with(job: &mut Job, fetch: impl Fn(&mut Job) -> Result<Pin>) -> Result<Pin> {
    job.prefers_older = true;
    let outcome = fetch(job);
    job.prefers_older = false;
    let (server, label) = (&job.want.server, job.want.order.label());
    match outcome {
        Err(error) if Failure::is_for_want_of_version(&error) => {
            job.start_over()?;
            let pin = fetch(job)?;
            job.runner.notice(format!(
                "{server}: has installed {}, although that or a dependency may be less than a day old: \
                 no older version fits {label}, or the registry gives no dates\n  \
                 to have such an install refused, set min_release_age = \"1d\" in the policy",
                pin.versions()
            ));
            Ok(pin)
        }
        other => other,
    }
}

/// `newer` are those that an install with no regard to age would have taken, such as `x 2.0`.
pub fn report_held_back(job: &mut Job, pin: &Pin, mut newer: Vec<String>) {
    if newer.is_empty() {
        return;
    }
    if newer.len() > MAX_NAMED {
        let more = newer.split_off(MAX_NAMED).len();
        newer.push(format!("{more} more"));
    }
    let name = pin.packages.first().map_or(&pin.server, |package| &package.name);
    job.runner.notice(format!(
        "{}: has installed {}, and passed over what is less than a day old: {}\n  to take that now, run: bulkhead update {name}",
        job.want.server,
        pin.versions(),
        newer.join(", ").escape_debug()
    ));
}

#[derive(Deserialize)]
struct Packument {
    #[serde(rename = "dist-tags", default)]
    tags: BTreeMap<String, String>,
    #[serde(default)]
    time: BTreeMap<String, Value>,
    #[serde(rename = "versions")]
    _versions: IgnoredAny,
}

/// npm does not say what it has passed over, and asking it would take as long as a small install. So this reads the
/// registry's answer in npm's cache.
pub fn report_for_npm(job: &mut Job, pin: &Pin, phase: Phase) {
    let mut newer = Vec::new();
    for spec in job.want.order.specs() {
        let Some(package) = pin.packages.iter().find(|package| package.name == spec.real_name()) else { continue };
        match cached_packument(&job.cache(phase).join(".npm/_cacache"), &package.name) {
            Some(packument) if packument.time.contains_key(&package.version) => {
                let versions = too_young(&packument, &spec).into_iter().filter(|version| **version != package.version);
                newer.extend(versions.map(|version| format!("{} {version}", package.name)));
            }
            _ => job.runner.notice(format!(
                "{}: has installed {} {}, whose age is not known, since the registry gives no dates",
                job.want.server, package.name, package.version
            )),
        }
    }
    report_held_back(job, pin, newer);
}

/// The versions that `spec` would take, and that are younger than [`PREFERRED`].
fn too_young<'a>(packument: &'a Packument, spec: &Spec) -> Vec<&'a String> {
    let wanted = spec.text.rsplit_once(&format!("{}@", spec.real_name())).map_or("latest", |(_, wanted)| wanted);
    let fits = |version: &String| match packument.tags.get(wanted) {
        Some(tagged) => tagged == version,
        None => {
            nodejs_semver::Range::parse(wanted).is_ok_and(|range| version.parse().is_ok_and(|it| range.satisfies(&it)))
        }
    };
    let is_young = |time: &Value| {
        let published = time.as_str().and_then(|text| humantime::parse_rfc3339_weak(text).ok());
        published.is_some_and(|time| time + PREFERRED > SystemTime::now())
    };
    packument
        .time
        .iter()
        .filter(|(version, time)| fits(version) && is_young(time))
        .map(|(version, _)| version)
        .collect()
}

fn cached_packument(cache: &Path, name: &str) -> Option<Packument> {
    let read = |path: &Path| input::text(hostile::open(path).ok()?, 4 * hostile::MAX_FILE).ok();
    let paths_in = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let end_of_address = format!("/{}", name.replace('/', "%2f"));
    for file in paths_in(&cache.join("index-v5")).flat_map(|it| paths_in(&it)).flat_map(|it| paths_in(&it)) {
        // Each line is a hash, a tab, and an entry.
        let text = read(&file).unwrap_or_default();
        let entry: Value = text
            .lines()
            .last()
            .and_then(|line| serde_json::from_str(line.split_once('\t')?.1).ok())
            .unwrap_or_default();
        if entry["key"].as_str().is_some_and(|key| key.ends_with(&end_of_address)) {
            let hash = STANDARD.decode(entry["integrity"].as_str()?.strip_prefix("sha512-")?).ok()?;
            let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
            let content = cache.join("content-v2/sha512").join(hex.get(..2)?).join(hex.get(2..4)?).join(hex.get(4..)?);
            return serde_json::from_str(&read(&content)?).ok();
        }
    }
    None
}
