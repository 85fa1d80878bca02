//! `wrap -`: a whole config of entries that are not trusted.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use crate::{Distrust, Format};

/// Wraps a whole config in Claude Code's format, or refuses it with every reason. Also returns the remote entries' names.
pub fn filter(text: &str, distrust: &Distrust) -> Result<(String, Vec<String>)> {
    let text = text.trim_start_matches('\u{feff}');
    Format::Json.parse(text)?;
    let config: Value = jsonc_parser::parse_to_serde_value(text, &crate::document::json_options())?;
    let entries = config["mcpServers"]
        .as_object()
        .context("it has no `mcpServers` object\n  the filter takes Claude Code's format")?;
    if let Some(key) = config
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .find(|key| !["mcpServers", "$schema"].contains(&key.as_str()))
    {
        bail!("it has the key `{key}`, under which a client may find further entries\n  pass `mcpServers` alone");
    }
    let (mut wrapped, mut refusals) = (Map::new(), Vec::new());
    for (name, entry) in entries {
        let rebuilt = match entry.get("cwd").or(entry.get("envFile")) {
            Some(_) => Err(anyhow!("Claude Code's format has no `cwd` and no `envFile`\n  remove it")),
            None => distrust.built_again(name, entry).map_or_else(|| distrust.rebuild(name, entry), Ok),
        };
        match rebuilt {
            Ok(entry) => {
                wrapped.insert(name.clone(), entry);
            }
            Err(error) => refusals.push(format!("the entry {name:?} is refused: {error:#}")),
        }
    }
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    let remote = wrapped.iter().filter(|(_, entry)| entry.get("url").is_some()).map(|(name, _)| name.clone()).collect();
    Ok((serde_json::to_string_pretty(&json!({ "mcpServers": wrapped }))? + "\n", remote))
}
