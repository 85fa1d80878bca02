//! Gathers the entries that Claude Code would start. Of two with one name: `--mcp-config` wins, then the user's own for
//! this project, then the nearest `.mcp.json`, then the user's for all projects.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::Launch;
use super::arguments::Arguments;
use super::json::{json_or_file, read_if_present};
use super::settings::Settings;
use crate::file;

pub struct Scopes {
    pub entries: Map<String, Value>,
    /// The names of those that come from the user's config for all projects.
    pub user_level: Vec<String>,
    /// Approved or not.
    pub on_disk: Map<String, Value>,
}

fn entries_in(holder: &Value) -> Map<String, Value> {
    holder["mcpServers"].as_object().cloned().unwrap_or_default()
}

impl Scopes {
    pub fn read(arguments: &Arguments, home: &Path, cwd: &Path, launch: &mut Launch) -> Result<Self> {
        let moved = std::env::var_os("CLAUDE_CONFIG_DIR").map(|folder| cwd.join(folder));
        let folder = moved.clone().unwrap_or_else(|| home.join(".claude"));
        let legacy = Some(folder.join(".config.json")).filter(|path| path.exists());
        let mut tolerated = |path: &Path| {
            let notice = |error| launch.notices.push(format!("the servers of one scope stay off, because {error:#}"));
            read_if_present(path).map_err(notice).unwrap_or_default()
        };
        let state = tolerated(&legacy.unwrap_or_else(|| moved.as_deref().unwrap_or(home).join(".claude.json")));
        let root = project_root(cwd);
        let own = &state["projects"][root.to_string_lossy().as_ref()];
        let of_scope = |scope, entries| if arguments.reads_settings_of(scope) { entries } else { Map::new() };
        let folders: Vec<&Path> = cwd.ancestors().collect();
        let shared = folders.iter().rev().flat_map(|folder| entries_in(&tolerated(&folder.join(".mcp.json"))));
        let [user, project, local] = [
            of_scope("user", entries_in(&state)),
            of_scope("project", shared.collect()),
            of_scope("local", entries_in(own)),
        ];

        let settings = Settings::read(arguments, &state, &folder, cwd, &root, launch);
        let on_disk = [&user, &project, &local].into_iter().flat_map(Map::clone).collect();
        let mut given = Map::new();
        for config in &arguments.configs {
            let config = json_or_file("--mcp-config", config)?;
            given.extend(
                config["mcpServers"].as_object().cloned().context("a value of --mcp-config has no `mcpServers`")?,
            );
        }
        let (mut entries, mut user_level) = (Map::new(), Vec::new());
        if arguments.reads_entries_on_disk() {
            let is_replaced = |name: &String| local.contains_key(name) || given.contains_key(name);
            let (approved, pending): (Vec<_>, Vec<_>) =
                project.into_iter().partition(|(name, _)| settings.approves(name));
            for (name, _) in pending.iter().filter(|(name, _)| !settings.rejects(name) && !is_replaced(name)) {
                launch.notices.push(format!(
                    "{name}: stays off, because this project's server has not been approved\n  to approve it, list it under `enabledMcpjsonServers` in {}",
                    folder.join("settings.json").display()
                ));
            }
            let is_shadowed = |name: &String| is_replaced(name) || approved.iter().any(|(own, _)| own == name);
            user_level.extend(user.keys().filter(|name| !is_shadowed(name)).cloned());
            entries.extend(user.into_iter().chain(approved).chain(local));
            launch.notices.extend(plugins_with_servers(&folder, arguments, &settings).map(|names| {
                format!("the servers of these plugins stay off, since they cannot be wrapped: {names}\n  add the ones that you need as entries of your own")
            }));
        }
        if settings.allows_by_command() {
            launch.notices.push(
                "`allowedMcpServers` lists commands, which no wrapped entry matches\n  list the servers by name".into(),
            );
        }
        entries.extend(given);
        entries.retain(|name, entry| !settings.denies(name, entry));
        Ok(Self { entries, user_level, on_disk })
    }
}

/// The root of the main repository, or else `cwd`.
fn project_root(cwd: &Path) -> PathBuf {
    let Some(root) = cwd.ancestors().find(|folder| folder.join(".git").exists()) else { return cwd.to_owned() };
    let main = || {
        let own =
            root.join(file::read(&root.join(".git")).ok()?.trim().strip_prefix("gitdir: ")?).canonicalize().ok()?;
        // Anybody can write such a file, so the repository has to name this worktree in turn.
        let is_known = Path::new(file::read(&own.join("gitdir")).ok()?.trim()) == root.join(".git");
        Some(own.ancestors().nth(3).filter(|_| is_known)?.to_owned())
    };
    main().unwrap_or_else(|| root.to_owned())
}

fn plugins_with_servers(folder: &Path, arguments: &Arguments, settings: &Settings) -> Option<String> {
    let installed = read_if_present(&folder.join("plugins/installed_plugins.json")).unwrap_or_default();
    let enabled =
        installed["plugins"].as_object().into_iter().flatten().filter(|(name, _)| settings.enables_plugin(name));
    let paths = enabled
        .filter_map(|(name, copies)| Some((name.as_str(), copies.get(0).unwrap_or(copies)["installPath"].as_str()?)));
    let has_servers = |path: &Path| {
        let manifest = read_if_present(&path.join(".claude-plugin/plugin.json")).unwrap_or_default();
        path.join(".mcp.json").exists() || manifest.get("mcpServers").is_some()
    };
    let all = paths.chain(arguments.values("--plugin-dir").into_iter().map(|path| (path, path)));
    let names: Vec<&str> = all
        .filter(|(_, path)| has_servers(path.as_ref()))
        .map(|(name, _)| name)
        .chain(arguments.values("--plugin-url").first().map(|_| "any from --plugin-url"))
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}
