//! The hosts, paths and sockets that an entry names, each with the flags that grant it.

use std::path::PathBuf;

use bulkhead_egress::Rule;
use bulkhead_policy::ServerName;
use bulkhead_profiles::{EntryLimits, read_engine_command, unwrap_command};
use sha2::{Digest, Sha256};

use super::variables::Variable;
use super::{Site, engine_arguments, values};
use crate::entry::Stdio;

pub struct Named {
    /// A rule, or a path as the entry spells it.
    pub target: String,
    pub is_host: bool,
    pub flags: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
}

impl Named {
    pub fn host(rule: &Rule) -> Self {
        let flags = vec![("--allow", rule.to_string())];
        Self { target: rule.clone().public_only().to_string(), is_host: true, flags, warnings: Vec::new() }
    }

    pub fn path(typed: &str, flags: Vec<(&'static str, String)>) -> Self {
        Self { target: typed.to_owned(), is_host: false, flags, warnings: Vec::new() }
    }

    pub fn digest(&self) -> String {
        digest(&self.target)
    }
}

/// It is short, since it goes into the user's config. If a new thing has an old one's, it becomes a question.
pub fn digest(target: &str) -> String {
    let digest = Sha256::digest(target);
    format!("{:02x}{:02x}", digest[0], digest[1])
}

#[derive(Default)]
pub struct Findings {
    pub named: Vec<Named>,
    /// What it names and does not get, and why.
    pub refusals: Vec<String>,
}

impl Findings {
    pub fn add(&mut self, named: Named) {
        if !self.named.iter().any(|known| known.flags == named.flags) {
            self.named.push(named);
        }
    }
}

pub struct Reader<'a> {
    pub name: ServerName,
    pub site: &'a Site,
    pub limits: &'a EntryLimits,
    pub working_folder: Option<PathBuf>,
    pub projects: Vec<PathBuf>,
    pub is_image: bool,
    /// Whether `localhost` in the entry means a container, and not this machine.
    pub has_own_loopback: bool,
    /// The command without the server's arguments.
    pub launch: String,
}

/// `words` are the server's own command.
pub fn read(
    name: ServerName,
    stdio: &Stdio,
    words: &[String],
    variables: &[Variable],
    site: &Site,
    limits: &EntryLimits,
) -> Findings {
    let inner = unwrap_command(words, &site.home);
    let words = inner.command.as_slice();
    let assigned = inner.variables.into_iter().map(|(name, value)| Variable { name, value: Some(value) });
    let variables = &assigned.chain(variables.iter().cloned()).collect::<Vec<_>>();
    let mut working_folder = site.working_folder(stdio);
    if let Some(folder) = &inner.directory {
        working_folder = site.resolve(folder, working_folder.as_deref()).and_then(Result::ok);
    }
    let run = engine_arguments(words).map(|args| read_engine_command(args).unwrap_or_default());
    let launch = if run.is_some() { words } else { &words[..values::start_of_server_arguments(words)] };
    let reader = Reader {
        name,
        site,
        limits,
        working_folder,
        projects: site.real_projects(stdio),
        is_image: run.is_some(),
        has_own_loopback: run.as_ref().is_some_and(|run| !run.wants_callers_network),
        launch: launch.iter().filter(|word| !word.contains('=')).cloned().collect::<Vec<_>>().join(" "),
    };
    let mut found = Findings::default();
    match run {
        // Its paths are the image's, and it says itself what to mount.
        Some(run) => reader.read_hosts(&values::of_engine_command(run, variables), &mut found),
        None => {
            let mut values = values::of_command(words, variables);
            if let Some(folder) = &inner.directory {
                // A flag's relative path would not be taken from that folder.
                values.retain(|value| !value.text.starts_with('.'));
                values.extend(Some(folder).filter(|it| !it.starts_with('.')).map(|it| values::of_working_folder(it)));
            }
            reader.read_paths(&values, &mut found);
            reader.read_hosts(&values, &mut found);
        }
    }
    found
}
