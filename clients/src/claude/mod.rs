//! Prepares a launch of Claude Code in which every stdio server starts through Bulkhead.
//!
//! The entries of all scopes are gathered here and handed over as one config, with `--strict-mcp-config`, so that
//! Claude Code starts no other. That also switches off its own approval of a project's servers, which is redone here.

mod arguments;
mod json;
mod scopes;
mod settings;

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use self::arguments::Arguments;
use self::scopes::Scopes;
use crate::distrust::{self, Distrust};
use crate::entry::grants_among;
use crate::grants::USER_LEVEL;

const MANAGED_ENTRIES: &str = "/etc/claude-code/managed-mcp.json";

/// Each token, and the variable that tells Claude Code which descriptor to read it from.
pub const TOKENS: [(&str, &str); 2] = [
    ("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR"),
    ("ANTHROPIC_API_KEY", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"),
];

/// Has no `Debug`: the config may hold a secret.
#[derive(Default)]
pub struct Launch {
    /// The caller's arguments, without its own configs.
    pub args: Vec<String>,
    /// For `--mcp-config`. `None` where Claude Code would refuse that.
    pub config: Option<String>,
    /// Servers that stay off, and why.
    pub notices: Vec<String>,
    /// For each stdio entry that stays off: the arguments of `run` that tell which server it is.
    pub left_out: Vec<Vec<String>>,
    /// Ways in which a server may start without a sandbox.
    pub gaps: Vec<String>,
}

pub fn prepare(args: &[String], home: &Path, cwd: &Path, distrust: &Distrust) -> Result<Launch> {
    let arguments = Arguments::parse(args);
    ensure!(
        !arguments.has("--bg") && !arguments.has("--background"),
        "a background session cannot take a token or a config by pipe\n  leave out --bg"
    );
    let has_token = TOKENS.iter().any(|(name, _)| distrust.secrets.get(*name).is_some_and(Option::is_some));
    ensure!(
        !has_token || !arguments.has("--bare"),
        "with --bare, Claude Code ignores a token that comes by pipe\n  leave out --bare"
    );

    if let Some(gaps) = arguments.without_a_session() {
        return Ok(Launch { args: args.to_vec(), gaps, ..Launch::default() });
    }
    let mut launch = Launch::default();
    let scopes = Scopes::read(&arguments, home, cwd, &mut launch)?;
    if Path::new(MANAGED_ENTRIES).exists() {
        let managed = json::read_json(MANAGED_ENTRIES.as_ref())?;
        let exposed = stdio_names(
            managed["mcpServers"].as_object().into_iter().flatten().filter(|(_, it)| distrust::bare(it).is_none()),
        );
        launch.notices.clear();
        launch.gaps.extend(exposed.map(|names| {
            format!("{MANAGED_ENTRIES} rules out any other config, and starts these without a sandbox: {names}\n  run: bulkhead wrap {MANAGED_ENTRIES}")
        }));
        return Ok(Launch { args: args.to_vec(), ..launch });
    }
    if matches!(arguments.subcommand(), ["mcp", "list" | "get", ..]) {
        let as_written = scopes.on_disk.iter().filter(|(name, entry)| distrust.built_again(name, entry).is_none());
        launch.gaps.extend(stdio_names(as_written).map(|names| {
            format!("this command checks servers by starting them as they are written, unchecked: {names}\n  use /mcp in a session")
        }));
    }
    if matches!(arguments.subcommand(), ["mcp", verb, ..] if verb.starts_with("add")) {
        launch.notices.push("a server that is added now starts, in its sandbox, from the next launch on".into());
    }
    launch.gaps.extend(arguments.gaps());

    let mut entries = Map::new();
    for (name, entry) in scopes.entries {
        let (entry, flags) = distrust::bare(&entry).unwrap_or((entry, Vec::new()));
        if !grants_among(&flags.iter().map(String::as_str).collect::<Vec<_>>()).is_empty() {
            launch.notices.push(format!(
                "{name}: the flags that its entry gives Bulkhead do not count here\n  put its grants in the policy"
            ));
        }
        match distrust.rebuild(&name, &entry) {
            Ok(mut entry) => {
                if let Some(Value::Array(args)) = entry.get_mut("args")
                    && scopes.user_level.contains(&name)
                {
                    args.insert(1, USER_LEVEL.into());
                }
                entries.insert(name, entry);
            }
            Err(error) => {
                launch.notices.push(format!("{name}: stays off, because {error:#}"));
                if let Ok(mut arguments) = distrust.identifying_arguments(&name, &entry) {
                    if scopes.user_level.contains(&name) {
                        arguments.insert(0, USER_LEVEL.into());
                    }
                    launch.left_out.push(arguments);
                }
            }
        }
    }
    Ok(Launch { args: arguments.rest, config: Some(json!({ "mcpServers": entries }).to_string()), ..launch })
}

fn stdio_names<'a>(entries: impl Iterator<Item = (&'a String, &'a Value)>) -> Option<String> {
    let exposed = entries.filter(|(_, entry)| entry.get("command").is_some());
    Some(exposed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
}
