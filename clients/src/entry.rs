//! Finds the entries in any client's config, by their shape and not by the file's name.

use std::path::Path;

use crate::document::{Field, Kind, Node};

/// Where clients keep their entries.
const COLLECTIONS: [&[&str]; 8] = [
    &["mcpServers"],
    &["servers"],
    &["mcp_servers"],
    &["context_servers"],
    &["mcp"],
    &["mcp", "servers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
];
pub const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
pub const STDIO_TYPES: [&str; 2] = ["stdio", "local"];
pub const REMOTE_TYPES: [&str; 6] = ["http", "sse", "ws", "streamable-http", "streamableHttp", "remote"];

const MAX_WORDS: usize = 4096;

pub struct Entry<'a> {
    pub name: &'a str,
    /// For one of those that Claude Code keeps for a single project.
    pub project: Option<&'a str>,
    pub transport: Transport<'a>,
}

pub enum Transport<'a> {
    Stdio(Stdio<'a>),
    /// With the entry's table.
    Remote(&'a Node),
    /// It starts no command that could be wrapped, for this reason.
    Unknown(String),
    /// It may start a command, but cannot be read as one.
    Malformed(String),
}

pub struct Stdio<'a> {
    /// The table that has the command.
    pub table: &'a Node,
    /// A string, or for opencode a list.
    pub command: &'a Field,
    pub args: Option<&'a Field>,
    /// The program and its arguments.
    pub words: Vec<&'a Node>,
}

pub fn entries(root: &Node) -> Vec<Entry<'_>> {
    let global = COLLECTIONS
        .iter()
        .filter_map(|path| Some((None, path.iter().try_fold(root, |node, key| node.get(key))?, *path)));
    let projects = root.get("projects").map(Node::fields).unwrap_or_default().iter();
    let local = projects.filter_map(|it| Some((Some(it.key.as_str()), it.value.get("mcpServers")?, COLLECTIONS[0])));
    let mut entries = Vec::new();
    for (project, collection, path) in global.chain(local) {
        // Under `mcp`, other clients than opencode keep settings.
        let is_entry = |field: &&Field| {
            path != ["mcp"]
                || field.value.get("type").and_then(Node::text).is_some()
                || field.value.get("command").and_then(Node::items).is_some()
        };
        for field in
            collection.fields().iter().filter(|field| matches!(field.value.kind, Kind::Table(_))).filter(is_entry)
        {
            let transport = match transport(&field.value) {
                // Codex merges an entry key by key with another file's.
                Transport::Unknown(_)
                    if path == ["mcp_servers"]
                        && ["env", "env_vars", "cwd"].iter().any(|key| field.value.get(key).is_some()) =>
                {
                    Transport::Malformed("it gives variables or a folder to another file's command".into())
                }
                other => other,
            };
            entries.push(Entry { name: &field.key, project, transport });
        }
    }
    if root.get("mcp").and_then(|settings| settings.get("serverCommand")).and_then(Node::text).is_some() {
        let transport = Transport::Malformed("it is a bare line; make it an entry under `mcpServers`".into());
        entries.push(Entry { name: "mcp.serverCommand", project: None, transport });
    }
    // A plugin's file may have no key around its entries.
    let bare = root.fields().iter().filter(|field| field.value.get("command").and_then(Node::text).is_some());
    if entries.is_empty() && bare.clone().count() == root.fields().len() {
        entries.extend(bare.map(|field| Entry { name: &field.key, project: None, transport: transport(&field.value) }));
    }
    entries
}

fn transport(entry: &Node) -> Transport<'_> {
    let kind = entry.get("type").and_then(Node::text).filter(|kind| !kind.is_empty());
    let has_url = URL_KEYS.iter().any(|key| entry.get(key).is_some());
    // Zed used to nest it.
    let (table, command) = match entry.field("command").filter(|field| !matches!(field.value.kind, Kind::Null)) {
        Some(Field { value: nested @ Node { kind: Kind::Table(_), .. }, .. }) => (nested, nested.field("path")),
        other => (entry, other),
    };
    let command = match (kind, command) {
        (Some(kind), _) if REMOTE_TYPES.contains(&kind) => return Transport::Remote(entry),
        (Some(kind), command) if !STDIO_TYPES.iter().any(|known| kind.eq_ignore_ascii_case(known)) => {
            let reason = format!("its type `{kind}` is not known");
            return if command.is_some() { Transport::Malformed(reason) } else { Transport::Unknown(reason) };
        }
        (_, Some(command)) => command,
        _ if has_url => return Transport::Remote(entry),
        _ if table.get("args").is_some() => {
            return Transport::Malformed("it gives arguments to another file's command".into());
        }
        _ => return Transport::Unknown("it has no command here, so an extension or another file provides it".into()),
    };
    let args = table.field("args");
    let words: Vec<&Node> = match (&command.value.kind, args.map(|args| args.value.items())) {
        (Kind::List(words), None) => words.iter().collect(),
        (Kind::Text(_), None) => vec![&command.value],
        (Kind::Text(_), Some(Some(args))) => [&command.value].into_iter().chain(args).collect(),
        _ => return Transport::Malformed("its command is not a string with a list of arguments".into()),
    };
    let variables = ["env", "environment", "env_vars"].into_iter().filter_map(|key| table.get(key));
    let variables: usize = variables.map(|it| it.items().map_or(it.fields().len(), <[Node]>::len)).sum();
    match words.first().and_then(|program| program.text()) {
        _ if words.len().max(variables) > MAX_WORDS => {
            Transport::Malformed(format!("it has more than {MAX_WORDS} arguments or variables"))
        }
        Some(program) if !program.trim().is_empty() => Transport::Stdio(Stdio { table, command, args, words }),
        _ => Transport::Malformed("its command is empty".into()),
    }
}

impl Stdio<'_> {
    /// An argument that is not a string is empty here.
    pub fn texts(&self) -> Vec<&str> {
        self.words.iter().map(|word| word.text().unwrap_or_default()).collect()
    }
}

/// A relative path would lead to a project's own program of that name.
pub fn is_bulkhead(program: &str) -> bool {
    program == "bulkhead"
        || program.starts_with(['/', '~', '$'])
            && !program.starts_with("${workspace")
            && Path::new(program).ends_with("bulkhead")
}

/// The names of those of `bulkhead run`'s flags that do more than say which server it is and what its entry declares.
pub fn grants_among<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    let names = flags.iter().filter(|flag| flag.starts_with("--")).filter_map(|flag| flag.split('=').next());
    names
        .filter(|name| {
            ![
                "--mcp",
                "--name",
                "--env",
                "--split",
                "--untrusted",
                "--entry-env",
                "--uses",
                "--user-level",
                "--seen",
                "--was",
            ]
            .contains(name)
        })
        .collect()
}

/// Where the server's own command starts, if `words` start it through Bulkhead.
pub fn start_of_wrapped(words: &[&str]) -> Option<usize> {
    let start = words.iter().position(|word| *word == "--")? + 1;
    let has_program = words.get(start).is_some_and(|program| !program.trim().is_empty());
    (is_bulkhead(words[0]) && words[1] == "run" && has_program).then_some(start)
}
