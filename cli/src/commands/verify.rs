use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bulkhead_policy::advice::word;
use bulkhead_profiles::Dirs;
use bulkhead_settings::advisories::{Advisory, Release};
use bulkhead_settings::{Url, inert};
use bulkhead_store::{Ecosystem, PackageDir, Pin, Source, TreeState};
use bulkhead_supervisor::{OWN_FAILURE, stderr};
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Packages or servers [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The service to ask for advisories. It learns the names and versions of your packages
    #[arg(long, value_name = "URL", default_value = "https://api.osv.dev")]
    osv: Url,
    /// Check only the files, and ask nobody
    #[arg(long, conflicts_with = "osv")]
    offline: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

struct Report<'a> {
    pin: &'a Pin,
    package_dir: &'a PackageDir,
    /// That of its worst tree. `None` if it has none.
    files: Option<TreeState>,
    /// `None` if nobody has been asked.
    advisories: Option<Vec<(&'a Advisory, &'a Release)>>,
}

/// Returns 1 if files have changed, a pin is damaged, or an advisory applies.
pub fn execute(args: &Args) -> Result<u8> {
    let store = Dirs::find()?.store();
    let damaged: Vec<String> = store.damaged_pins()?.iter().map(|error| format!("{error:#}")).collect();
    let pins = store.pins(&args.names)?;
    let releases = pins.iter().map(|(_, pin)| pin.releases()).collect::<Result<Vec<_>>>()?;
    let asked = if args.offline { None } else { Some(ask(&args.osv, releases.iter().flatten().collect())) };
    let mut reports = Vec::new();
    for ((package_dir, pin), releases) in pins.iter().zip(&releases) {
        let files = package_dir.check_trees(pin).into_iter().max();
        let advisories = match &asked {
            Some(Ok(all)) if pin.order.ecosystem != Ecosystem::Oci => Some(those_for(releases, all)),
            _ => None,
        };
        reports.push(Report { pin, package_dir, files, advisories });
    }
    if args.json {
        output::print_json(
            &json!({ "version": 1, "pins": reports.iter().map(Report::json).collect::<Value>(), "damaged_pins": damaged }),
        )?;
    } else {
        let heading = ["SERVER", "PACKAGE", "FILES", "ADVISORIES"].map(str::to_owned);
        let rows: Vec<_> = [heading].into_iter().chain(reports.iter().map(Report::row)).collect();
        output::print(&(output::table(&rows) + &reports.iter().map(Report::details).collect::<String>()))?;
        for error in &damaged {
            stderr::say(error);
        }
    }
    if let Some(Err(error)) = asked {
        stderr::say(&format!("{error:#}\n  to check only the files, run: bulkhead verify --offline"));
        return Ok(OWN_FAILURE);
    }
    Ok((!damaged.is_empty() || reports.iter().any(Report::has_finding)).into())
}

fn ask(service: &Url, releases: BTreeSet<&Release>) -> Result<Vec<Advisory>> {
    let mut command = Command::new(bulkhead_profiles::bridge()?);
    command.args(["advisories", &service.to_string()]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("it has no stdin")?.write_all(&serde_json::to_vec(&releases)?)?;
    let output = child.wait_with_output()?;
    let cause = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} has given no advisories: {}", service.origin(), cause.trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Malware comes first.
fn those_for<'a>(releases: &BTreeSet<Release>, all: &'a [Advisory]) -> Vec<(&'a Advisory, &'a Release)> {
    let mut found = Vec::new();
    for advisory in all {
        found.extend(advisory.releases.iter().filter(|it| releases.contains(it)).map(|release| (advisory, release)));
    }
    found.sort_by_key(|(advisory, _)| !advisory.is_malware);
    found
}

impl Report<'_> {
    fn found(&self) -> &[(&Advisory, &Release)] {
        self.advisories.as_deref().unwrap_or_default()
    }

    fn has_finding(&self) -> bool {
        self.files == Some(TreeState::Changed) || !self.found().is_empty()
    }

    fn has_malware(&self) -> bool {
        self.found().iter().any(|(advisory, _)| advisory.is_malware)
    }

    fn files(&self) -> &'static str {
        match self.files {
            None => "not installed",
            Some(TreeState::Sound) => "as installed",
            Some(TreeState::Writable) => "changed by its server",
            Some(TreeState::WithoutChecksum) => "no checksum",
            Some(_) => "changed",
        }
    }

    fn row(&self) -> [String; 4] {
        let advisories = match &self.advisories {
            None => "not checked".into(),
            Some(found)
                if found.is_empty() && self.pin.order.specs().any(|it| matches!(it.source, Source::Remote(_))) =>
            {
                "none for its dependencies".into()
            }
            Some(found) if found.is_empty() => "none".into(),
            Some(found) if self.has_malware() => format!("{}, MALWARE", found.len()),
            Some(found) => found.len().to_string(),
        };
        let package = if self.pin.packages.len() > 3 { self.pin.order.label() } else { self.pin.versions() };
        [self.pin.server.clone(), package, self.files().into(), advisories]
    }

    fn details(&self) -> String {
        let (server, mut lines) = (word(self.pin.server.as_ref()), Vec::new());
        let reinstall = format!("bulkhead install --pins {}", word(&self.package_dir.pin_file()));
        match self.files {
            Some(TreeState::Changed) => {
                lines.push(format!(
                    "its files are not those that were installed\n    to install them anew, run: {reinstall}"
                ));
            }
            Some(TreeState::WithoutChecksum) => {
                lines.push(format!("an earlier release has installed it\n    to get a checksum, run: {reinstall}"));
            }
            _ => {}
        }
        for (advisory, Release { name, version, .. }) in self.found() {
            let weight =
                if advisory.is_malware { "MALWARE" } else { advisory.severity.as_deref().unwrap_or("unrated") };
            lines.push(inert::visible(&format!("{name} {version}: {} ({weight}) {}", advisory.id, advisory.summary)));
        }
        if self.has_malware() {
            lines.push(format!(
                "  end it, and see what it has reached: bulkhead stop {server}; bulkhead audit {server}"
            ));
        }
        if !self.found().is_empty() {
            lines.push(format!("  to move to the newest versions, run: bulkhead update {server}"));
        }
        if lines.is_empty() { String::new() } else { format!("\n{server}:\n  {}\n", lines.join("\n  ")) }
    }

    fn json(&self) -> Value {
        let advisory = |(advisory, release): &(&Advisory, &Release)| {
            json!({
                "id": advisory.id,
                "summary": advisory.summary,
                "severity": advisory.severity,
                "malware": advisory.is_malware,
                "package": release.name,
                "version": release.version,
            })
        };
        json!({
            "server": self.pin.server,
            "packages": self.pin.order.packages,
            "files": self.files(),
            "advisories": self.advisories.as_ref().map(|found| found.iter().map(advisory).collect::<Value>()),
        })
    }
}
