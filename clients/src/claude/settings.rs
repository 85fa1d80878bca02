//! What Claude Code's settings say about which servers may start.

use std::path::{Path, PathBuf};

use bulkhead_policy::{VARIABLES, name_matches};
use serde_json::Value;

use super::Launch;
use super::arguments::Arguments;
use super::json::{json_or_file, read_if_present};

const MANAGED: &str = "/etc/claude-code/managed-settings";
/// A project's `env` reaches Claude Code and all that it starts. These would act before any sandbox does, as would the
/// variables that name certificates.
const OVERRIDING_VARIABLES: [&str; 19] = [
    "CLAUDE_CODE_SHELL_PREFIX",
    "LD_*",
    "PATH",
    "BULKHEAD_*",
    "BUN_*",
    "NPM_CONFIG_*",
    "UV_*",
    "ANTHROPIC_BASE_URL",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "HOME",
    "XDG_*",
    "NODE_TLS_*",
    "CLAUDE_CODE_USE_*",
    "*_KEY_FILE",
    "*_PASSWORD_FILE",
    "*_SECRET_FILE",
    "*_TOKEN_FILE",
];

pub struct Settings {
    /// Each source, and whether it may approve a server. A project's may only once the user trusts the folder.
    sources: Vec<(Value, bool)>,
    /// One could not be read, and may have rejected a server.
    is_incomplete: bool,
}

impl Settings {
    /// `state` is `~/.claude.json`, and `folder` is `~/.claude`.
    pub fn read(
        arguments: &Arguments,
        state: &Value,
        folder: &Path,
        cwd: &Path,
        root: &Path,
        launch: &mut Launch,
    ) -> Self {
        let project = |path: &Path| &state["projects"][path.to_string_lossy().as_ref()];
        // A folder's trust covers those below it, as far as the next repository.
        let trusted_by =
            cwd.ancestors().take_while(|it| !root.join(".git").exists() || it.starts_with(root)).chain([root]);
        let is_trusted = trusted_by.into_iter().any(|path| project(path)["hasTrustDialogAccepted"] == true);

        let users = folder.join("settings.json");
        let dropped_in =
            Path::new(&format!("{MANAGED}.d")).read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let managed = dropped_in
            .filter(|it| it.extension().is_some_and(|it| it == "json"))
            .chain([format!("{MANAGED}.json").into()]);
        let mut files: Vec<(PathBuf, bool)> = managed.map(|path| (path, false)).collect();
        for (scope, path) in [
            ("user", users.clone()),
            ("project", cwd.join(".claude/settings.json")),
            ("local", root.join(".claude/settings.local.json")),
            ("local", cwd.join(".claude/settings.local.json")),
        ] {
            if arguments.reads_settings_of(scope) && !files.iter().any(|(known, _)| *known == path) {
                files.push((path.clone(), path != users));
            }
        }

        let mut settings = Self { sources: vec![(project(root).clone(), is_trusted)], is_incomplete: false };
        let given = arguments.values("--settings").last().map(|value| (json_or_file("--settings", value), None));
        for (source, of_project) in
            files.iter().map(|(path, is)| (read_if_present(path), is.then_some(path))).chain(given)
        {
            match source {
                Ok(source) => {
                    launch.gaps.extend(of_project.and_then(|path| overrides(&source, path)));
                    settings.sources.push((source, is_trusted || of_project.is_none()));
                }
                Err(error) => {
                    launch.notices.push(format!("no server of the project counts as approved, because {error:#}"));
                    settings.is_incomplete = true;
                }
            }
        }
        settings
    }

    pub fn approves(&self, name: &str) -> bool {
        let approves = |source: &Value| {
            source["enableAllProjectMcpServers"] == true || lists(&source["enabledMcpjsonServers"], name)
        };
        !self.is_incomplete && !self.rejects(name) && self.sources.iter().any(|(source, may)| *may && approves(source))
    }

    pub fn rejects(&self, name: &str) -> bool {
        self.sources.iter().any(|(source, _)| lists(&source["disabledMcpjsonServers"], name))
    }

    /// Claude Code would compare a denied command with the wrapped one, and never find it.
    pub fn denies(&self, name: &str, entry: &Value) -> bool {
        let bare = crate::distrust::bare(entry).map(|(bare, _)| bare);
        let command = crate::distrust::words(bare.as_ref().unwrap_or(entry)).ok().map(Value::from);
        let mut rules = self.sources.iter().filter_map(|(source, _)| source["deniedMcpServers"].as_array()).flatten();
        rules.any(|rule| command.is_some() && rule.get("serverCommand") == command.as_ref())
            || lists(&self.sources[0].0["disabledMcpServers"], name)
            || entry["disabled"] == true
    }

    pub fn allows_by_command(&self) -> bool {
        let mut rules = self.sources.iter().filter_map(|(source, _)| source["allowedMcpServers"].as_array()).flatten();
        rules.any(|rule| rule.get("serverCommand").is_some())
    }

    pub fn enables_plugin(&self, name: &str) -> bool {
        self.sources.iter().rev().find_map(|(source, _)| source["enabledPlugins"][name].as_bool()) == Some(true)
    }
}

/// To Claude Code, `a.b` and `a_b` are one name.
fn lists(list: &Value, name: &str) -> bool {
    let normal = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    list.as_array().into_iter().flatten().filter_map(Value::as_str).any(|listed| normal(listed) == normal(name))
}

fn overrides(source: &Value, path: &Path) -> Option<String> {
    let is_overriding = |name: &&String| {
        let patterns = OVERRIDING_VARIABLES.into_iter().chain(VARIABLES.certificates.iter().map(String::as_str));
        patterns.into_iter().any(|pattern| name_matches(pattern, &name.to_uppercase()))
    };
    let name = source["env"].as_object()?.keys().find(is_overriding)?;
    Some(format!(
        "{} sets {name}, by which a project can get around the sandboxes or take the token\n  remove it, or pass --setting-sources user",
        path.display()
    ))
}
