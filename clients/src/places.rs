//! Where each client keeps its configs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bulkhead_policy::name_matches;

/// A name, its files for all projects, and those of one project or of the operator, which win.
/// A file may start with `$VARIABLE|DEFAULT`, and a `*` stands for a part of a name. An extension's file counts as a
/// project's, since a stranger wrote it.
const CLIENTS: [(&str, &[&str], &[&str]); 9] = [
    (
        "Claude Code",
        &["$CLAUDE_CONFIG_DIR|./.claude.json", "$CLAUDE_CONFIG_DIR|.claude/.config.json"],
        &[".mcp.json", "/etc/claude-code/managed-mcp.json", "$CLAUDE_CONFIG_DIR|.claude/plugins/cache/*/*/*/.mcp.json"],
    ),
    ("Claude Desktop", &["$XDG_CONFIG_HOME|.config/Claude/claude_desktop_config.json"], &[]),
    ("Cursor", &[".cursor/mcp.json"], &[".cursor/mcp.json"]),
    (
        "VS Code",
        &[
            "$XDG_CONFIG_HOME|.config/Code/User/mcp.json",
            "$XDG_CONFIG_HOME|.config/Code/User/settings.json",
            "$XDG_CONFIG_HOME|.config/Code/User/profiles/*/mcp.json",
            "$XDG_CONFIG_HOME|.config/Code - Insiders/User/mcp.json",
            ".vscode-server/data/User/mcp.json",
            "$COPILOT_HOME|.copilot/mcp-config.json",
        ],
        &[
            ".vscode/mcp.json",
            ".vscode/settings.json",
            ".mcp.json",
            "*.code-workspace",
            ".devcontainer.json",
            ".devcontainer/devcontainer.json",
            ".devcontainer/*/devcontainer.json",
        ],
    ),
    (
        "Windsurf",
        &[
            ".codeium/windsurf/mcp_config.json",
            ".codeium/mcp_config.json",
            "$XDG_CONFIG_HOME|.config/devin/mcp_config.json",
        ],
        &[".devin/mcp_config.json", ".devin/mcp_config.local.json"],
    ),
    (
        "Gemini CLI",
        &["$GEMINI_CLI_HOME|./.gemini/settings.json"],
        &[
            ".gemini/settings.json",
            "/etc/gemini-cli/settings.json",
            ".gemini/extensions/*/gemini-extension.json",
            "$GEMINI_CLI_HOME|./.gemini/extensions/*/gemini-extension.json",
        ],
    ),
    (
        "Codex",
        &["$CODEX_HOME|.codex/config.toml", "$CODEX_HOME|.codex/*.config.toml"],
        &[".codex/config.toml", "/etc/codex/config.toml"],
    ),
    ("Zed", &["$XDG_CONFIG_HOME|.config/zed/settings.json"], &[".zed/settings.json"]),
    (
        "opencode",
        &[
            "$XDG_CONFIG_HOME|.config/opencode/config.json",
            "$XDG_CONFIG_HOME|.config/opencode/opencode.json",
            "$XDG_CONFIG_HOME|.config/opencode/opencode.jsonc",
            ".opencode/opencode.json",
            ".opencode/opencode.jsonc",
            "$OPENCODE_CONFIG_DIR|.opencode/opencode.json",
            "$OPENCODE_CONFIG_DIR|.opencode/opencode.jsonc",
        ],
        &[
            ".opencode/opencode.json",
            ".opencode/opencode.jsonc",
            "opencode.json",
            "opencode.jsonc",
            "/etc/opencode/opencode.json",
            "/etc/opencode/opencode.jsonc",
        ],
    ),
];

/// These also read the projects around the working directory.
const LOOK_UPWARDS: [&str; 3] = ["Claude Code", "Codex", "opencode"];

pub struct Place {
    pub client: &'static str,
    pub path: PathBuf,
    pub is_for_project: bool,
}

/// The configs that exist: the user's, then those of the project in `cwd`.
pub fn find(home: &Path, cwd: &Path) -> Vec<Place> {
    let mut places = Vec::new();
    for (client, own, _) in CLIENTS {
        let mut paths: Vec<PathBuf> = own.iter().flat_map(|pattern| expand(pattern, home, home)).collect();
        if client == "opencode" {
            paths.extend(absolute_variable("OPENCODE_CONFIG"));
        }
        for path in paths {
            if !places.iter().any(|known: &Place| known.client == client && known.path == path) {
                places.push(Place { client, path, is_for_project: false });
            }
        }
    }
    for (client, _, within) in CLIENTS {
        let folders = cwd.ancestors().take(if LOOK_UPWARDS.contains(&client) { usize::MAX } else { 1 });
        let paths: BTreeSet<PathBuf> = folders
            .flat_map(|folder| within.iter().flat_map(|pattern| expand(pattern, folder, home)))
            .filter(|it| !places.iter().any(|own| own.client == client && own.path == *it))
            .collect();
        places.extend(paths.into_iter().map(|path| Place { client, path, is_for_project: true }));
    }
    places.retain(|place| place.path.is_file());
    places
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// A pattern with no variable is taken from `folder`.
fn expand(pattern: &str, folder: &Path, home: &Path) -> Vec<PathBuf> {
    let (base, rest) = match pattern.strip_prefix('$').and_then(|rest| rest.split_once('|')) {
        Some((variable, usual)) => match absolute_variable(variable).zip(usual.split_once('/')) {
            Some((moved, (_, rest))) => (moved, rest),
            None => (home.to_owned(), usual),
        },
        None => (folder.to_owned(), pattern),
    };
    let mut paths = vec![base];
    for part in Path::new(rest).iter().filter_map(|part| part.to_str()).filter(|part| *part != ".") {
        if !part.contains('*') {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let entries = paths.iter().flat_map(|path| path.read_dir().into_iter().flatten().flatten());
        paths =
            entries.filter(|it| name_matches(part, &it.file_name().to_string_lossy())).map(|it| it.path()).collect();
        paths.sort();
    }
    paths
}

/// The project that a config belongs to, by its name. HOME is none.
pub fn project_of(config: &Path, home: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(config).ok()?;
    let is_named = |pattern: &&&str| {
        let mut pairs = pattern.rsplit('/').zip(path.iter().rev());
        pairs.all(|(part, name)| name_matches(part, &name.to_string_lossy())) || path == Path::new(pattern)
    };
    let name = CLIENTS.iter().flat_map(|(_, _, within)| *within).find(is_named)?;
    let project = path.ancestors().nth(name.split('/').count())?;
    let is_users =
        CLIENTS.iter().flat_map(|(_, own, _)| *own).any(|pattern| expand(pattern, home, home).contains(&path));
    let is_extensions = [".gemini/extensions", ".claude/plugins"].iter().any(|it| path.starts_with(home.join(it)));
    (!is_users && !is_extensions).then(|| project.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that could write one would have the client start whatever it liked.
    #[test]
    fn no_grant_includes_a_config() {
        let home = Path::new("/home/me");
        for pattern in
            CLIENTS.iter().flat_map(|(_, own, within)| own.iter().chain(*within)).filter(|it| !it.starts_with('/'))
        {
            let path: PathBuf = home.join(pattern.rsplit('|').next().unwrap()).components().collect();
            assert!(
                path.ancestors().any(|it| bulkhead_profiles::is_protected(it, Path::new("/elsewhere"))),
                "{pattern}"
            );
        }
    }
}
