//! Finds the command behind one that only prepares the way for it: `env`, a simple line for a shell, a version manager.

mod shell;
#[cfg(test)]
mod tests;
mod words;

use std::path::Path;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];

#[derive(Debug, Default, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unwrapped {
    /// An argument that is deferred stands here as the shell will get it.
    pub command: Vec<String>,
    /// Of two with one name, the last counts.
    pub variables: Vec<(String, String)>,
    pub directory: Option<String>,
    /// The last comes first on PATH.
    pub tools: Vec<Tool>,
    pub deferred: Deferred,
}

/// What is left to a shell in the sandbox, because it uses a variable that may be a secret.
#[derive(Debug, Default, Clone, PartialEq)]
#[non_exhaustive]
pub struct Deferred {
    pub statements: Vec<String>,
    /// The command's last ones.
    pub arguments: Vec<String>,
}

/// What a version manager is asked to put on PATH.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Tool {
    pub manager: Manager,
    /// Node's version, or for mise `node@22`. With none, the manager's files choose.
    pub choice: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Manager {
    Fnm,
    Mise,
    Nvm,
    Volta,
}

pub struct Surroundings<'a> {
    /// The value of `HOME`, `PWD` or another variable that is no secret.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Whether a variable has a say in which code runs. It is never deferred.
    pub chooses_code: &'a dyn Fn(&str) -> bool,
}

pub fn is_shell(program: &Path) -> bool {
    SHELLS.iter().any(|shell| program.ends_with(shell))
}

impl Unwrapped {
    pub fn of(command: &[String]) -> Self {
        Self { command: command.to_vec(), ..Self::default() }
    }

    /// Takes one wrapper off. `None` if there is none, or it does more than is understood here.
    pub fn without_wrapper(&self, surroundings: &Surroundings) -> Option<Self> {
        let (program, args) = self.command.split_first()?;
        let inner = match Path::new(program).file_name()?.to_str()? {
            "env" | "cross-env" => after_env(args)?,
            "mise" => after_mise(args)?,
            "volta" => after_node_manager(Manager::Volta, ["run", "--node"], args)?,
            "fnm" => after_node_manager(Manager::Fnm, ["exec", "--using"], args)?,
            _ if is_shell(Path::new(program)) => {
                let is_known =
                    |flag: &&String| flag.strip_prefix('-').is_some_and(|it| it.chars().all(|c| "ceilu".contains(c)));
                let (flags, rest) = args.split_at(args.iter().take_while(is_known).count());
                let (line, arguments) = rest.split_first().filter(|_| flags.iter().any(|flag| flag.contains('c')))?;
                return self.with_text(line, arguments, false, surroundings);
            }
            _ => return None,
        };
        self.then(inner)
    }

    /// For a command that runs this script for a shell. `arguments` begin with the script's full path.
    pub fn with_script(&self, text: &str, arguments: &[String], surroundings: &Surroundings) -> Option<Self> {
        self.with_text(text, arguments, true, surroundings)
    }

    /// For a command that has a shell run `line`, with these further arguments, as `npm run` does.
    pub fn with_line(&self, line: &str, further: &[String], surroundings: &Surroundings) -> Option<Self> {
        self.with_text(&format!("{line} \"$@\""), &[&["sh".to_owned()], further].concat(), false, surroundings)
    }

    fn with_text(&self, text: &str, arguments: &[String], is_script: bool, outer: &Surroundings) -> Option<Self> {
        if !self.deferred.is_empty() {
            return None;
        }
        let variable = |name: &str| self.value_of(name, outer);
        self.then(shell::follow(text, arguments, is_script, &Surroundings { variable: &variable, ..*outer })?)
    }

    fn then(&self, inner: Self) -> Option<Self> {
        // What is deferred must not be a wrapper's own word, or the program.
        if inner.command.len() <= self.deferred.arguments.len() {
            return None;
        }
        let mut both = Self { command: inner.command, ..self.clone() };
        both.variables.extend(inner.variables);
        both.tools.extend(inner.tools);
        if let Some(folder) = &inner.directory {
            both.enter(folder);
        }
        if !inner.deferred.is_empty() {
            both.deferred = inner.deferred;
        }
        Some(both)
    }

    pub fn enter(&mut self, folder: &str) {
        let joined = Path::new(self.directory.as_deref().unwrap_or_default()).join(folder);
        self.directory = Some(joined.to_string_lossy().into_owned());
    }

    pub fn value_of(&self, name: &str, surroundings: &Surroundings) -> Option<String> {
        if let (Some(folder), "PWD") = (&self.directory, name) {
            return Some(Path::new(&(surroundings.variable)(name)?).join(folder).to_str()?.to_owned());
        }
        let assigned = self.variables.iter().rfind(|(own, _)| own == name);
        assigned.map(|(_, value)| value.clone()).or_else(|| (surroundings.variable)(name))
    }
}

fn after_env(mut args: &[String]) -> Option<Unwrapped> {
    let mut found = Unwrapped::default();
    loop {
        let (word, rest) = args.split_first()?;
        match word.split_once('=') {
            Some(("--chdir", folder)) => found.enter(folder),
            Some((name, value)) if words::is_name(name) => found.variables.push((name.into(), value.into())),
            None if word == "--" => {}
            None if ["-C", "--chdir"].contains(&word.as_str()) => {
                found.enter(rest.first()?);
                args = &rest[1..];
                continue;
            }
            None if !word.starts_with('-') => return Some(Unwrapped { command: args.to_vec(), ..found }),
            _ => return None,
        }
        args = rest;
    }
}

/// `mise exec [TOOL@VERSION]... -- COMMAND`
fn after_mise(args: &[String]) -> Option<Unwrapped> {
    let (own, command) = args.split_at(args.iter().position(|word| word == "--")?);
    let (verb, named) = own.split_first()?;
    if !["exec", "x"].contains(&verb.as_str()) || named.iter().any(|word| word.starts_with('-')) {
        return None;
    }
    let choices = [None].into_iter().chain(named.iter().cloned().map(Some));
    let tools = choices.map(|choice| Tool { manager: Manager::Mise, choice }).collect();
    Some(Unwrapped { tools, ..Unwrapped::of(&command[1..]) })
}

/// `volta run [--node VERSION] COMMAND`, and the like.
fn after_node_manager(manager: Manager, [verb, flag]: [&str; 2], args: &[String]) -> Option<Unwrapped> {
    let (choice, rest) = match args.split_first().filter(|(first, _)| *first == verb)?.1 {
        [own, version, rest @ ..] if own == flag => (Some(version.as_str()), rest),
        [own, rest @ ..] if own.starts_with(flag) => (Some(own[flag.len()..].strip_prefix('=')?), rest),
        rest => (None, rest),
    };
    let command = if rest.first()? == "--" { &rest[1..] } else { rest };
    let tools = vec![Tool { manager, choice: choice.map(str::to_owned) }];
    (!command.first()?.starts_with('-')).then(|| Unwrapped { tools, ..Unwrapped::of(command) })
}

/// By a word such as `token` in it, or a URL with a login.
pub fn may_hold_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    ["token", "key", "secret", "passw", "bearer"].iter().any(|word| text.contains(word))
        || text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}
