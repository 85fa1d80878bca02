//! How a new version differs from the pinned one in what it tells the model. Each is started with no network, no write to
//! the user's files and an empty home, since the user has yet to accept the new one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bulkhead_policy::ServerName;
use bulkhead_profiles::Dirs;
use bulkhead_relay::{Definition, Kind, diff};
use bulkhead_settings::inert;
use bulkhead_shim::program::own_path;
use bulkhead_store::{Ecosystem, Pin};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::configured;
use crate::mcp::Session;

const PATIENCE: Duration = Duration::from_secs(60);

/// How the server is started.
#[derive(Default)]
pub struct Entry {
    /// What follows `bulkhead run`.
    arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
    directory: Option<PathBuf>,
}

impl Entry {
    pub fn of_this_command() -> Self {
        Self { arguments: std::env::args_os().skip_while(|word| word != "update").skip(1).collect(), ..Self::default() }
    }

    /// That in the user's own config, since many servers need their arguments to start. Or else the bare package.
    pub fn for_pin(pin: &Pin, policy: Option<&Path>, dirs: &Dirs) -> Self {
        let name = ServerName::resembling(&pin.server);
        let mut arguments: Vec<OsString> = vec!["--name".into(), name.to_string().into()];
        if let Ok(Some((entry, configured))) = configured::find(&name, dirs)
            && !configured.is_projects
        {
            arguments.extend(entry.arguments.into_iter().map(OsString::from));
            return Self {
                arguments,
                variables: entry.variables,
                directory: entry.directory.map(|it| dirs.expand(&it)),
            };
        }
        if let Some(policy) = policy {
            arguments.extend(["--policy".into(), policy.into()]);
        }
        arguments.extend(bare_command(pin).into_iter().map(OsString::from));
        Self { arguments, ..Self::default() }
    }

    fn command(&self, words: &[&str]) -> Result<Command> {
        let mut command = Command::new(own_path()?);
        command.args(words).args(&self.arguments).envs(self.variables.iter().cloned());
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        Ok(command)
    }

    /// For people.
    pub fn compare_versions(&self) -> Vec<String> {
        let mut lines = match (self.definitions("pinned"), self.definitions("candidate")) {
            (Ok(old), Ok(new)) => differences(&old, &new),
            (Err(_), Ok(new)) => {
                [vec!["The pinned version does not list its tools, so all are shown.".into()], differences(&[], &new)]
                    .concat()
            }
            (_, Err(error)) => {
                vec![format!("Its tools cannot be compared. With no network and an empty home, {error:#}")]
            }
        };
        // The catalog has one entry for all versions of a package.
        lines.push(match self.catalogs_grants() {
            Ok(grants) if grants.is_empty() => "The catalog grants it nothing, before and after.".into(),
            Ok(grants) => format!("The catalog grants it the same before and after: {}", grants.join(", ")),
            Err(error) => format!("What the catalog grants it cannot be told: {error:#}"),
        });
        lines
    }

    fn definitions(&self, version: &str) -> Result<Vec<Definition>> {
        let mut command = self.command(&["run", "--preview", version])?;
        let mut log = tempfile::tempfile()?;
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
        let (requests, replies) = server.stdin.take().zip(server.stdout.take()).context("the server has no pipes")?;
        let listed = list(&mut Session::new(requests, replies, PATIENCE));
        kill_process(Pid::from_child(&server), Signal::TERM)?;
        server.wait()?;
        listed.map_err(|error| {
            let _ = std::io::Seek::rewind(&mut log);
            let said = std::io::read_to_string(log).unwrap_or_default();
            let mut last_lines: Vec<&str> = said.lines().rev().take(4).collect();
            last_lines.reverse();
            anyhow!("{}\n  {}", error.to_string().lines().next().unwrap_or_default(), last_lines.join("\n  "))
        })
    }

    fn catalogs_grants(&self) -> Result<Vec<String>> {
        let explained: Value = serde_json::from_slice(&self.command(&["explain", "--json"])?.output()?.stdout)?;
        let grants =
            explained["sandbox"]["grants"].as_array().with_context(|| explained["error"]["message"].to_string())?;
        let of_catalog = grants.iter().filter(|grant| grant["source"]["kind"] == "catalog" && grant["kind"] != "set");
        Ok(of_catalog
            .filter_map(|grant| Some(format!("{} {}", grant["kind"].as_str()?, grant["value"].as_str()?)))
            .collect())
    }
}

fn bare_command(Pin { order, .. }: &Pin) -> Vec<String> {
    let mut words = vec!["--mcp".to_owned()];
    words.extend(order.min_release_age_seconds.map(|seconds| format!("--min-release-age={seconds}s")));
    words.extend(order.registries.iter().map(|(name, url)| format!("--set={name}={url}")));
    let launcher = match order.ecosystem {
        Ecosystem::Npm if order.for_bun => "-- bunx",
        Ecosystem::Npm => "-- npx -y",
        Ecosystem::Pypi => "-- uvx",
        Ecosystem::Oci => "-- docker run -i --rm",
    };
    words.extend(launcher.split(' ').map(str::to_owned).chain(order.options.clone()));
    words.extend(order.python.iter().map(|version| format!("--python={version}")));
    words.extend(order.packages.iter().skip(1).map(|package| format!("--with={package}")));
    words.extend(order.packages.first().cloned());
    words
}

fn list(session: &mut Session) -> Result<Vec<Definition>> {
    let handshake = session.initialize()?;
    let instructions = handshake.get("instructions").filter(|it| !it.is_null()).cloned().into_iter().collect();
    let lists = [
        (Kind::Instructions, instructions),
        (Kind::Tool, session.list("tools", &handshake)?),
        (Kind::Prompt, session.list("prompts", &handshake).unwrap_or_default()),
    ];
    Ok(lists
        .into_iter()
        .flat_map(|(kind, items)| items.into_iter().map(move |item| Definition::new(kind, item, "")))
        .collect())
}

fn differences(old: &[Definition], new: &[Definition]) -> Vec<String> {
    let mut lines = Vec::new();
    for definition in new.iter().filter(|it| !old.iter().any(|own| own.says_same_as(it))) {
        lines.extend(diff(old.iter().find(|own| own.is_for_same_thing(definition)), Some(definition), inert::visible));
    }
    for definition in old.iter().filter(|it| !new.iter().any(|own| own.is_for_same_thing(it))) {
        lines.extend(diff(Some(definition), None, inert::visible));
    }
    if lines.is_empty() {
        lines.push("Its tools, prompts and instructions stay the same.".into());
    }
    lines
}
