//! The texts in an entry that may name a host or a path, each with the flag or the variable that it is for.

use std::path::Path;

use bulkhead_profiles::{DockerRun, count_server_arguments};
use serde_json::Value as Json;

use super::label::Label;
use super::variables::Variable;

/// These have flags of their own before the server's script or program.
const LAUNCHERS: [&str; 16] = [
    "npm", "pnpm", "yarn", "bun", "deno", "node", "uv", "pipx", "poetry", "pdm", "java", "dotnet", "cargo", "go",
    "python", "python3",
];
const SHELLS: [&str; 3] = ["sh", "bash", "zsh"];

#[derive(Clone)]
pub struct Value {
    pub label: Label,
    pub text: String,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The first argument has the number 1.
    Argument {
        number: usize,
        role: Role,
    },
    Variable,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    ForLauncher,
    /// The launcher's first that is no flag, as a script or a package is.
    Launched,
    /// The same for a program that is no known launcher. It may be a script, or a server's own argument.
    First,
    ForServer,
    ShellLine,
}

impl Value {
    pub fn role(&self) -> Role {
        match self.place {
            Place::Argument { role, .. } => role,
            Place::Variable => Role::ForServer,
        }
    }
}

pub fn of_command(words: &[String], variables: &[Variable]) -> Vec<Value> {
    let server_start = start_of_server_arguments(words);
    let is_shell = SHELLS.iter().any(|shell| Path::new(&words[0]).ends_with(shell));
    let mut values = Vec::new();
    for number in 1..words.len() {
        let before = &words[number - 1];
        let (label, text) = labelled(before, &words[number]);
        let is_first = words[1..number].iter().all(|word| word.starts_with('-') || word == "run");
        let role = if is_shell && before.starts_with('-') && before.ends_with('c') {
            Role::ShellLine
        } else if number < server_start {
            if is_first { Role::Launched } else { Role::ForLauncher }
        } else if is_first && label.is_empty() {
            Role::First
        } else {
            Role::ForServer
        };
        add(&mut values, Label::new(label), text, Place::Argument { number, role });
    }
    for Variable { name, value } in variables {
        add(&mut values, Label::new(name), value.as_deref().unwrap_or_default(), Place::Variable);
    }
    values
}

/// The folder that the command changes to is the server's code, or else what it works on.
pub fn of_working_folder(folder: &str) -> Value {
    Value { label: Label::default(), text: folder.to_owned(), place: Place::Argument { number: 1, role: Role::First } }
}

/// What the server in the image gets.
pub fn of_engine_command(run: DockerRun, variables: &[Variable]) -> Vec<Value> {
    if run.has_no_network {
        return Vec::new();
    }
    let mut passed = Vec::new();
    for (name, own_value) in run.variables {
        let declared = || variables.iter().find(|variable| variable.name == name.to_string())?.value.clone();
        passed.push(Variable { value: own_value.or_else(declared), name: name.to_string() });
    }
    of_command(&[vec!["image".to_owned()], run.args].concat(), &passed)
}

/// The index of the first of `words` that is for the server, and not for its launcher.
pub fn start_of_server_arguments(words: &[String]) -> usize {
    if let Some(count) = count_server_arguments(words) {
        return words.len() - count;
    }
    if !LAUNCHERS.iter().any(|launcher| Path::new(&words[0]).ends_with(launcher)) {
        return 1;
    }
    let is_script = |pair: &[String]| {
        let takes_value = pair[0].starts_with('-') && !pair[0].contains('=');
        ["-jar", "-m"].contains(&pair[0].as_str()) || !takes_value && !pair[1].starts_with('-') && pair[1] != "run"
    };
    words.windows(2).position(is_script).map_or(words.len(), |at| at + 2)
}

fn labelled<'a>(before: &'a str, word: &'a str) -> (&'a str, &'a str) {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let is_word = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    match word.split_once('=') {
        Some((name, value)) if name.starts_with('-') || is_name(name) => (name, value),
        // As in `--vault notes=/home/me/notes`.
        Some((name, path))
            if before.starts_with("--") && !before.contains('=') && is_word(name) && path.starts_with(['/', '~']) =>
        {
            let may_be_secret = Label::new(name).is_for_a_secret();
            (if may_be_secret { name } else { before }, path)
        }
        _ if before.starts_with('-') && !before.contains('=') => (before, word),
        _ => ("", word),
    }
}

/// Some servers take all their settings as one JSON text.
fn add(values: &mut Vec<Value>, label: Label, text: &str, place: Place) {
    if text.is_empty() || label.grants_nothing() {
        return;
    }
    match serde_json::from_str(text) {
        Ok(json @ (Json::Object(_) | Json::Array(_))) if !label.is_for_a_secret() => {
            add_json(values, label, json, place)
        }
        _ => values.push(Value { label, text: text.to_owned(), place }),
    }
}

fn add_json(values: &mut Vec<Value>, label: Label, json: Json, place: Place) {
    match json {
        Json::Object(fields) => {
            for (key, value) in fields {
                let inner = Label::new(&format!("{} {key}", label.typed));
                if !inner.grants_nothing() && !inner.is_for_a_secret() {
                    add_json(values, inner, value, place);
                }
            }
        }
        Json::Array(items) => items.into_iter().for_each(|item| add_json(values, label.clone(), item, place)),
        Json::String(text) => values.push(Value { label, text, place }),
        Json::Number(number) => values.push(Value { label, text: number.to_string(), place }),
        Json::Bool(_) | Json::Null => {}
    }
}
